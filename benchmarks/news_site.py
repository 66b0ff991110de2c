"""Whether costs follow the live arms, and not all that there ever were.

    python -m benchmarks.news_site [--only year] [--only kafka]

A news site has 3,000 live articles, of which 300 a day arrive and 300 expire. Each day brings 1,000
requests from 20,000 readers, of whom a few come often. The policy is `personal`, with no repeats,
and every third request asks for one section.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import psutil

from benchmarks.system import System, cpu_seconds, kafka
from evenhand import Recommender
from evenhand.operations.topic_reader import open_topics

DAY, START = 86_400, 1_700_000_000
ARTICLES, LIFE_DAYS, REQUESTS, READERS, SECTIONS = 300, 10, 1000, 20_000, 12
KAFKA_DAY_SECONDS = 3.5  # so that ids, which are remembered for a minute, pile up for under 20 days
_WEIGHTS = 1 / (np.arange(READERS) + 50)

Costs = dict[str, float]


def articles(day: int) -> list[dict[str, Any]]:
    times = (START + DAY * (day + number / ARTICLES) for number in range(ARTICLES))
    return [
        {
            "id": f"article-{day + LIFE_DAYS:04}-{number:03}",
            "features": {"section": f"s{number % SECTIONS}"},
            "published": published,
            "expires": published + LIFE_DAYS * DAY,
        }
        for number, published in enumerate(times)
    ]


def requests(day: int) -> Iterator[tuple[dict[str, Any], int]]:
    """Yield each request with its click."""
    draws = np.random.default_rng(day)
    readers = draws.choice(READERS, REQUESTS, p=_WEIGHTS / _WEIGHTS.sum()).tolist()
    for number, reader in enumerate(readers):
        request = {
            "id": f"{day}-{number}",
            "user": f"reader-{reader}",
            "features": {"country": f"c{reader % 6}"},
            "time": START + DAY * (day + number / REQUESTS),
        }
        if number % 3 == 0:
            request["where"] = {"section": f"s{reader % SECTIONS}"}
        yield request, int(draws.random() < 0.03)


def serve_day(recommender: Recommender, day: int) -> None:
    recommender.add_arms(articles(day))
    for request, click in requests(day):
        recommender.reward(recommender.decide(**request).id, click)


def timed(work: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    began = time.process_time()
    result = work(*arguments)
    return time.process_time() - began, result


def year(days: int = 365) -> list[Costs]:
    recommender = Recommender("personal", seed=0, wait=REQUESTS, max_shows=1)
    recommender.add_arms([each for day in range(-LIFE_DAYS, 0) for each in articles(day)])
    costs: dict[int, Costs] = {60: {}, days: {}}
    with tempfile.TemporaryDirectory() as folder:
        for day in range(days):
            serve_day(recommender, day)
            if day + 1 in costs:
                costs[day + 1]["memory, MiB"] = psutil.Process().memory_info().rss / 2**20
                recommender.save(path := Path(folder, str(day + 1)))
                costs[day + 1]["saved file, kB"] = path.stat().st_size / 1000
        assert recommender.summary()["rounds"] == days * REQUESTS
        # The two states are timed in turn, so that a drifting machine affects both alike.
        times: dict[int, list[tuple[float, float]]] = {day: [] for day in costs}
        for day in [*costs] * 5:
            loading, loaded = timed(Recommender.load, Path(folder, str(day)))
            times[day].append((loading, timed(serve_day, loaded, day)[0]))
    for day, pairs in times.items():
        loading, serving = map(median, zip(*pairs, strict=True))
        costs[day] |= {"load, ms": 1000 * loading, "a round, µs": 1e6 * serving / REQUESTS}
    return list(costs.values())


def send_day(system: System, day: int) -> None:
    began = time.monotonic()
    system.send("rewards", {"type": "add_arms", "arms": articles(day)}, partition=0)
    contexts, clicks = zip(*requests(day), strict=True)
    system.send("contexts", *contexts)
    names = ({"id": each["id"], "user": each["user"]} for each in contexts)
    system.send("rewards", *(n | {"reward": r} for n, r in zip(names, clicks, strict=True)))
    system.covered()
    time.sleep(max(0.0, began + KAFKA_DAY_SECONDS - time.monotonic()))


def snapshot_kilobytes(system: System) -> float:
    with open_topics(system.settings) as topics:
        snapshots = [topics.snapshot(number) for number in range(topics.partitions)]
    return sum(len(chunk) for each in snapshots for chunk in each.records.values()) / 1000


def over_kafka(system: System) -> list[Costs]:
    system.set(policy="personal", max_shows=1, wait=5, snapshot_interval=1)
    workers = [system.start("worker") for _ in range(2)]
    workers[0].ready()
    for day in range(-LIFE_DAYS, 0):
        system.send("rewards", {"type": "add_arms", "arms": articles(day)}, partition=0)
    system.covered()
    costs = []
    for first, measured in ((0, range(20, 30)), (30, range(50, 60))):
        for day in range(first, measured.start):
            send_day(system, day)
        # One is killed with work in hand. Both are then replaced, to measure a start.
        system.send("contexts", *({**each, "id": f"x{each['id']}"} for each, _ in requests(day)))
        workers[0].kill()
        workers[1].terminate()
        workers = [system.start("worker") for _ in range(2)]
        for worker in workers:
            worker.ready()
        system.covered()
        started, sizes = sum(map(cpu_seconds, workers)), []
        for day in measured:
            send_day(system, day)
            sizes.append(snapshot_kilobytes(system))
        serving = sum(map(cpu_seconds, workers)) - started
        resident = sum(psutil.Process(worker.pid).memory_info().rss for worker in workers)
        costs.append(
            {
                "memory of both workers, MiB": resident / 2**20,
                "snapshots, kB": float(np.mean(sizes)),
                "start of both workers, CPU seconds": started,
                "a round, µs": 1e6 * serving / (len(measured) * REQUESTS),
            }
        )
    system.drained()
    print(system.run("audit", timeout=900).stdout)
    return costs


def report(early: str, late: str, costs: list[Costs]) -> None:
    print(f"| | {early} | {late} | ratio |\n|---|--:|--:|--:|")
    for name, before in costs[0].items():
        after = costs[1][name]
        print(f"| {name} | {before:,.1f} | {after:,.1f} | {after / before:.2f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=["year", "kafka"], action="append")
    parts = parser.parse_args().only or ["year", "kafka"]
    if "year" in parts:
        report("day 60", "day 365", year())
    if "kafka" in parts:
        with kafka() as new_system, new_system() as system:
            report("days 21 to 30", "days 51 to 60", over_kafka(system))
