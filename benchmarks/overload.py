"""What callers get when a worker is offered more than it can decide.

    python -m benchmarks.overload [--times 3] [--seconds 60]

Each decision scores 3,000 arms on 48 dense features, so that the worker is the bottleneck and not
the gateway or this script. The best rate is the highest that a few callers reach by each asking
again at once. Requests then leave on a fixed schedule, at a multiple of that rate and then at half.
"""

import argparse
import asyncio
import random
import time
from itertools import count

import aiohttp

from benchmarks.system import kafka

ARMS, FEATURES = 3000, 48
BEST_SECONDS, CALM_SECONDS = 8, 15
_IDS = count()


async def is_decided(session: aiohttp.ClientSession) -> bool:
    draws = random.Random(id := next(_IDS))
    features = {f"x{number}": round(draws.random(), 2) for number in range(FEATURES)}
    context = {"id": id, "user": draws.randrange(10_000), "features": features}
    async with session.post("/v1/decide", json=context) as response:
        return response.status == 200 and not (await response.json())["fallback"]


async def closed_loop_rate(session: aiohttp.ClientSession, callers: int, seconds: float) -> float:
    async def call() -> int:
        decided = 0
        while time.perf_counter() < start + seconds:
            decided += await is_decided(session)
        return decided

    start = time.perf_counter()
    decided = sum(await asyncio.gather(*(call() for _ in range(callers))))
    return decided / (time.perf_counter() - start)


async def offer(session: aiohttp.ClientSession, times: list[float]) -> list[bool]:
    """Send a request at each of these seconds from now, and say which got a real decision."""
    start, tasks = time.perf_counter(), []
    for due in times:
        await asyncio.sleep(start + due - time.perf_counter())
        tasks.append(asyncio.create_task(is_decided(session)))
    return await asyncio.gather(*tasks)


async def measure(url: str, times: float, seconds: int) -> None:
    async with aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0)) as session:
        await closed_loop_rate(session, 1, 5)  # this adds the feature columns
        best = max([await closed_loop_rate(session, n, BEST_SECONDS) for n in (4, 8, 16, 32)])
        storm = [n / (times * best) for n in range(int(times * best * seconds))]
        calm = [seconds + 2 * n / best for n in range(int(best / 2 * CALM_SECONDS))]
        decided = await offer(session, storm + calm)
    rate = sum(decided[: len(storm)]) / seconds
    missed = [due for due, real in zip(calm, decided[len(storm) :], strict=True) if not real]
    print(f"best rate: {best:,.0f} decisions a second")
    print(f"offered {times * best:,.0f} for {seconds} s: {rate:,.0f}, {rate / best:.0%} of that")
    print(f"the last fallback: {max(missed, default=seconds) - seconds:.1f} s after that ended")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--times", type=float, default=3, help="the load, over the best rate")
    parser.add_argument("--seconds", type=int, default=60)
    options = parser.parse_args()
    with kafka() as new_system, new_system() as system:
        system.set(policy="linucb", arms=" ".join(map(str, range(ARMS))), snapshot_interval=1)
        system.set(api_key="", host="127.0.0.1")
        worker, gateway = system.start("worker"), system.start("gateway")
        worker.ready()
        asyncio.run(measure(gateway.ready().url, options.times, options.seconds))
        system.covered()
        print(system.run("audit", timeout=600).stdout)


if __name__ == "__main__":
    main()
