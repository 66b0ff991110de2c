"""Load at a fixed rate.

Requests leave on schedule whether or not earlier ones have been answered, and a delay counts from
when its request was due, so a stall is not hidden. One decision in ten is rewarded, by id alone.
"""

import asyncio
import random
import secrets
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import aiohttp
import msgspec
import numpy as np

from benchmarks.serving.servers import FEATURES
from benchmarks.system import cpu_seconds
from evenhand.agents.role_process import new_event_loop


class FixedRateResult(NamedTuple):
    decided: int
    fallbacks: int
    failed: int
    p50_ms: float
    p99_ms: float
    slowest_ms: float
    cpu_ms: list[float]  # of each process, for a request


def fixed_rate(
    ports: Sequence[int], rate: int, seconds: float, processes: Sequence[Any] = ()
) -> FixedRateResult:
    """Send `rate` contexts a second to each port."""
    before, total = [*map(cpu_seconds, processes)], rate * len(ports)
    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        answers, delays = runner.run(_send(ports, total, round(total * seconds)))
    cpu = np.subtract([*map(cpu_seconds, processes)], before) / len(delays)
    counts = (answers[kind] for kind in ("decision", "fallback", "failed"))
    return FixedRateResult(*counts, *1000 * np.percentile(delays, [50, 99, 100]), [*1000 * cpu])


async def _send(ports: Sequence[int], rate: int, count: int) -> tuple[Counter[str], list[float]]:
    draws, run = random.Random(0), secrets.token_hex(4)
    answers: Counter[str] = Counter()
    delays: list[float] = []

    async def post(port: int, route: str, event: object) -> str:
        url, body = f"http://127.0.0.1:{port}/v1/{route}", msgspec.json.encode(event)
        try:
            async with session.post(url, data=body, raise_for_status=True) as response:
                return "fallback" if b'"fallback":true' in await response.read() else "decision"
        except aiohttp.ClientError:  # a 503, or a connection that an overloaded machine reset
            return "failed"

    async def visit(number: int, due: float) -> None:
        id, port = f"{run}-{number}", ports[number % len(ports)]
        context = {"id": id, "user": draws.randrange(10_000), "features": draws.choice(FEATURES)}
        answers[await post(port, "decide", context)] += 1
        delays.append(time.perf_counter() - due)
        if number // len(ports) % 10 == 0:
            await post(port, "reward", {"id": id, "reward": 1})

    async with (
        aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=1000)) as session,
        asyncio.TaskGroup() as visits,
    ):
        start = time.perf_counter()
        for number in range(count):
            due = start + number / rate
            await asyncio.sleep(due - time.perf_counter())
            visits.create_task(visit(number, due))
    return answers, delays
