"""Load from `wrk`, whose connections each send a request as soon as their last is answered."""

import json
import secrets
import subprocess
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

SCRIPT = Path(__file__).with_suffix(".lua")


class Api(NamedTuple):
    """How to ask a server for decisions. `wrk.lua` explains the `$` fields."""

    path: str
    bodies: list[Any]
    answer: str
    reward_path: str = ""
    reward: Any = None
    key: str = ""


class WrkResult(NamedTuple):
    seconds: float
    decided: int
    rewarded: int
    unanswered: int  # fallbacks, errors and timeouts
    p50_ms: float
    p99_ms: float


def wrk(port: int, api: Api, connections: int, seconds: int, rewards: bool = False) -> WrkResult:
    with tempfile.NamedTemporaryFile("w") as bodies:
        print(*map(_compact, api.bodies), sep="\n", file=bodies, flush=True)
        command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=5s", "-s", SCRIPT]
        command += ["-H", f"X-Api-Key: {api.key}"] if api.key else []
        command += [f"http://127.0.0.1:{port}{api.path}", "--", secrets.token_hex(4), bodies.name]
        command += [api.answer]
        if rewards:
            command += [api.reward_path, _compact(api.reward).replace('"$R"', "$R")]
        output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return WrkResult(**json.loads(output.splitlines()[-1]))


def _compact(body: Any) -> str:
    return json.dumps(body, separators=(",", ":"))
