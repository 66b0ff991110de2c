"""The servers that are compared, and the requests that each is sent."""

import json
import os
import random
import secrets
import socket
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.serving.wrk import Api
from benchmarks.system import Role, System, checkout_env, eventually
from evenhand import Client
from evenhand.replay.datasets import load_dataset
from evenhand.streams.kafka.embedded_broker import free_port

# The shape of RS-ASM: 11 of 55 indicators are set, and the intercept makes 56 features.
ARMS, INDICATORS, SET = [f"arm-{number}" for number in range(18)], 55, 11
_DRAWS = random.Random(0)
_ROWS = [sorted(_DRAWS.sample(range(INDICATORS), SET)) for _ in range(1000)]
FEATURES = [{f"f{column}": 1 for column in row} for row in _ROWS]

_CONTEXTS = [{"id": "$ID", "user": "$USER", "features": features} for features in FEATURES]
_DECISION = '"id":"(.-)","user":"(.-)".-"arms":%["(.-)".-"fallback":false'
_REWARD = {"id": "$1", "user": "$2", "reward": "$R"}
_EVENHAND = Api("/v1/decide", _CONTEXTS, _DECISION, "/v1/reward", _REWARD)


class Server(NamedTuple):
    name: str
    port: int
    api: Api


@contextmanager
def echo() -> Iterator[Server]:
    port = free_port()
    with _listening([sys.executable, "-m", "benchmarks.serving.echo", str(port)], port):
        yield Server("a bare aiohttp echo", port, Api("/v1/decide", _CONTEXTS, '"id"'))


@contextmanager
def banditdb(binary: str) -> Iterator[Server]:
    """It listens on every address, so it gets a key. Its rate limit is lifted."""
    port, key, campaign = free_port(), secrets.token_hex(8), {"campaign_id": "bench"}
    vectors = [[1, *(int(column in row) for column in range(INDICATORS))] for row in _ROWS]
    contexts = [campaign | {"context": vector} for vector in vectors]
    reward = {"interaction_id": "$1", "reward": "$R"}
    api = Api("/predict", contexts, '"interaction_id":"(.-)"', "/reward", reward, key)
    with tempfile.TemporaryDirectory() as folder:
        env = {"PORT": str(port), "DATA_DIR": folder, "BANDITDB_API_KEY": key}
        with _listening([binary], port, env | {"BANDITDB_RATE_LIMIT_PER_SEC": "1000000"}):
            body = json.dumps(campaign | {"arms": ARMS, "feature_dim": INDICATORS + 1}).encode()
            headers = {"Content-Type": "application/json", "X-Api-Key": key}
            request = urllib.request.Request(f"http://127.0.0.1:{port}/campaign", body, headers)
            urllib.request.urlopen(request, timeout=30).close()
            yield Server("BanditDB, which answers before a decision is in its log", port, api)


def serve(system: System) -> Server:
    _configure(system, policy="linucb", arms=" ".join(ARMS))
    return Server("`evenhand serve`", system.start("serve").ready().port, _EVENHAND)


def serve_rows(system: System) -> Server:
    """Serve rows of 5, with no repeats, from the 3,000 articles of `news` and their embeddings."""
    news = load_dataset("news")
    _configure(system, policy="collaborative", max_shows=1)
    role = system.start("serve").ready()
    with Client(system.broker, system.name, timeout=120) as client:
        articles = map(news.describe_arm, range(len(news.arms)))
        client.add_arms({article["id"]: article["features"] for article in articles})
    asking = {"id": "$ID", "user": "$USER", "slots": 5}
    contexts = [asking | {"features": news.context(row)} for row in range(1000)]
    api = _EVENHAND._replace(bodies=contexts, reward=_REWARD | {"arm": "$3"})
    return Server("`evenhand serve`, `collaborative`, a row of 5 from 3,000", role.port, api)


def separate(system: System, checkout: Path | None = None) -> Server:
    _, (gateway,) = start_separate(system, checkout)
    name = "a gateway and a worker" + (f" of {commit_of(checkout)}" if checkout else "")
    return Server(name, gateway.port, _EVENHAND)


def start_separate(
    system: System, checkout: Path | None = None, gateways: int = 1
) -> tuple[Role, list[Role]]:
    """Return a `linucb` worker and its gateways, from this checkout unless given another."""
    _configure(system, policy="linucb", arms=" ".join(ARMS))
    system.env |= checkout_env(checkout) if checkout else {}
    worker = system.start("worker").ready()
    return worker, [role.ready() for role in [system.start("gateway") for _ in range(gateways)]]


def commit_of(checkout: Path) -> str:
    command = ["git", "-C", checkout, "rev-parse", "--short", "HEAD"]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip() or checkout.name


def _configure(system: System, **settings: Any) -> None:
    system.set(snapshot_interval=1, api_key="", host="127.0.0.1", **settings)


@contextmanager
def _listening(command: list[str], port: int, env: dict[str, str] | None = None) -> Iterator[None]:
    def is_listening() -> bool:
        assert process.poll() is None, f"{command} exited with {process.returncode}"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(
        command, env=os.environ | (env or {}), stdout=subprocess.DEVNULL
    ) as process:
        try:
            eventually(is_listening)
            yield
        finally:
            process.kill()
