"""Requests a second and latency through the gateway, beside a bare aiohttp echo.

    python -m benchmarks.gateway [--rate 100 --rate 1000] [--seconds 10]

Each request names 50 eligible arms out of 5,000. Requests leave on a fixed schedule whether or
not earlier ones have been answered, and latency counts from when each was due, so a stall is not
hidden. One decision in ten is rewarded, by its id alone. CPU is the server's, plus the
worker's. Last, the worker is killed, and then Kafka. The output is a Markdown table.
"""

import argparse
import asyncio
import multiprocessing
import os
import random
import secrets
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import aiohttp
import msgspec
import numpy as np
import psutil
from aiohttp import web

from benchmarks.system import System, cpu_seconds
from evenhand.streams.kafka.embedded_broker import EmbeddedBroker, free_port

ARMS = [f"item-{number}" for number in range(5000)]
ELIGIBLE = 50
HEADER = """\
| offered/s | server | decided/s | p50 ms | p90 ms | p99 ms | max ms | fallbacks | failed | CPU ms |
|---|---|---|---|---|---|---|---|---|---|"""


def serve_echo(port: int) -> None:
    from evenhand.agents.role_process import new_event_loop

    async def echo(request: web.Request) -> web.Response:
        return web.Response(body=await request.read(), content_type="application/json")

    app = web.Application()
    app.add_routes([web.route("*", "/{path:.*}", echo)])
    web.run_app(app, host="127.0.0.1", port=port, print=None, loop=new_event_loop())


async def load(
    session: aiohttp.ClientSession, port: int, processes: list[Any], rate: int, count: int
) -> str:
    """Send `count` contexts, and return the cells of a row."""
    draws, run, url = random.Random(0), secrets.token_hex(4), f"http://127.0.0.1:{port}/v1"
    answers: Counter[str] = Counter()
    latencies: list[float] = []

    async def post(route: str, event: object) -> str:
        body = msgspec.json.encode(event)
        try:
            async with session.post(f"{url}/{route}", data=body, raise_for_status=True) as response:
                return "fallback" if b'"fallback":true' in await response.read() else "decision"
        except aiohttp.ClientError:  # a 503, or a connection that an overloaded machine reset
            return "failed"

    async def visit(number: int, due: float) -> None:
        context = {
            "id": (id := f"{run}-{number}"),
            "user": draws.randrange(10_000),
            "features": {"hour": draws.random(), "device": draws.choice(["phone", "desk", "tv"])},
            "eligible": draws.sample(ARMS, ELIGIBLE),
        }
        answers[await post("decide", context)] += 1
        latencies.append(time.perf_counter() - due)
        if number % 10 == 0:
            await post("reward", {"id": id, "reward": 1})

    cpu, start = [*map(cpu_seconds, processes)], time.perf_counter()
    async with asyncio.TaskGroup() as visits:
        for number in range(count):
            due = start + number / rate
            await asyncio.sleep(due - time.perf_counter())
            visits.create_task(visit(number, due))
    seconds, cpu = time.perf_counter() - start, np.subtract([*map(cpu_seconds, processes)], cpu)
    cells = [
        f"{answers['decision'] / seconds:,.0f}",
        *(f"{1000 * each:,.1f}" for each in np.percentile(latencies, [50, 90, 99, 100])),
        f"{answers['fallback']:,}",
        f"{answers['failed']:,}",
        " + ".join(f"{1000 * each / count:.2f}" for each in cpu),
    ]
    return " | ".join(cells)


async def measure(
    servers: dict[str, tuple[int, list[Any]]],
    outages: dict[str, Callable[[], None]],
    rates: list[int],
    seconds: int,
) -> None:
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=1000)) as session:
        for port, processes in servers.values():
            await load(session, port, processes, 50, 150)  # these add the feature columns
        print(HEADER)
        for rate in rates:
            for name, (port, processes) in servers.items():
                cells = await load(session, port, processes, rate, rate * seconds)
                print(f"| {rate:,} | {name} | {cells} |", flush=True)
        (port, processes), rate = servers["gateway"], rates[0]
        for name, cause in outages.items():
            cause()
            cells = await load(session, port, processes[:1], rate, rate * seconds)
            print(f"| {rate:,} | gateway, {name} | {cells} |", flush=True)
    print(f"\nLoad average {psutil.getloadavg()[0]:.1f} on {os.cpu_count()} cores.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--policy", default="linucb")
    parser.add_argument("--rate", type=int, action="append", help="contexts a second; repeatable")
    parser.add_argument("--seconds", type=int, default=10)
    options = parser.parse_args()
    echo_port = free_port()
    echo = multiprocessing.Process(target=serve_echo, args=[echo_port], daemon=True)
    echo.start()
    with (
        tempfile.TemporaryDirectory() as folder,
        EmbeddedBroker(Path(folder, "kafka"), free_port(), durable=False) as kafka,
        System(kafka.address, Path(folder)) as system,
    ):
        system.set(policy=options.policy, arms=" ".join(ARMS), snapshot_interval=1)
        system.set(api_key="", host="127.0.0.1")
        worker, gateway = system.start("worker"), system.start("gateway")
        worker.ready()
        gateway.ready()
        servers = {"echo": (echo_port, [echo]), "gateway": (gateway.port, [gateway, worker])}
        outages = {"no worker": worker.kill, "no Kafka": kafka.stop}
        asyncio.run(measure(servers, outages, options.rate or [100, 1000], options.seconds))


if __name__ == "__main__":
    main()
