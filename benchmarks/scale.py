"""How a worker's cost grows: with arms, features, users, partitions, workers and open decisions."""

import argparse
import time
import tracemalloc
from contextlib import closing
from functools import partial
from statistics import median

import numpy as np

from benchmarks import pipeline
from benchmarks.pipeline import Event
from benchmarks.system import NewSystem, cpu_seconds, eventually, kafka, resident_mib
from evenhand.agents.worker.processing.partition_processor import round_key
from evenhand.bandits.join.pending_decision import PendingDecision
from evenhand.bandits.join.reward_join import FeedbackSignal, JoinConfig, RewardJoin
from evenhand.streams.kafka import connections

BASE = {"arms": 18, "features": 12, "users": 10_000, "partitions": 4}


def contexts(run: str, rounds: int, users: int, features: int = 12) -> list[Event]:
    """Each context sets half of its features, and the users come in turn."""
    generator = np.random.default_rng(0)
    kinds = [
        {f"f{column}": 1 for column in generator.choice(2 * features, features, replace=False)}
        for _ in range(1000)
    ]
    return [
        {"id": f"{run}{n}", "user": f"u{n % users}", "features": kinds[n % 997]}
        for n in range(rounds)
    ]


def arms(count: int) -> list[str]:
    return [f"a{number}" for number in range(count)]


def tenfold(new_system: NewSystem) -> None:
    """Print the CPU time of a round, draining a backlog with `linucb`."""
    for name in (None, *BASE):
        sizes = BASE | ({name: 10 * BASE[name]} if name else {})
        rounds = 10_000 if name == "features" else 40_000
        with new_system() as system:
            worker = pipeline.start_worker(
                system, arms(sizes["arms"]), "linucb", sizes["partitions"]
            )
            shape = sizes["users"], sizes["features"]
            pipeline.drain_worker(system, worker, contexts("warm", max(shape[0], 1000), *shape))
            rates = [
                pipeline.drain_worker(
                    system, worker, contexts(f"r{run}-", rounds, *shape)
                ).per_cpu_second
                for run in range(3)
            ]
        print(f"{sizes}: {1e6 / median(rates):.0f} µs a round", flush=True)


def shares(new_system: NewSystem, seconds: int = 10) -> None:
    """Print what workers spend at 2,000 rounds a second, as more of them split 8 partitions."""
    with new_system() as system, closing(connections.consumer(system.settings)) as reader:
        system.set(policy="linucb", partitions=8, snapshot_interval=1)
        workers = [system.start("worker")]
        system.start("oracle", "rsasm")
        replay = system.start("replay", "rsasm", "--endless", "--rate", 2000)
        eventually(lambda: "rounds; accuracy" in replay.said())
        for count in (1, 2, 4):
            workers.extend(system.start("worker") for _ in range(count - len(workers)))
            eventually(lambda: all(worker.is_ready() for worker in workers))
            time.sleep(3)
            before = connections.bounds(reader, system.topics.shares)
            cpu = sum(map(cpu_seconds, workers))
            time.sleep(seconds)
            cores = (sum(map(cpu_seconds, workers)) - cpu) / seconds
            after = connections.bounds(reader, system.topics.shares)
            written = {place: range(before[place].stop, span.stop) for place, span in after.items()}
            size = sum(len(record.value or b"") for record in connections.read(reader, written))
            print(f"{count} workers: {cores:.2f} cores, {size / seconds / 1000:.0f} kB/s of shares")


def crowd(new_system: NewSystem) -> None:
    """Print memory, speed and restore time, with as many open decisions as users."""
    for users in (100_000, 1_000_000):
        with new_system() as system:
            system.set(wait=3600)
            worker = pipeline.start_worker(system, arms(18), "linucb")
            drain = partial(pipeline.drain_worker, system, worker)
            print(f"empty: {drain(contexts('warm', 1000, 1000)).resident_mib:.0f} MiB")
            held = drain(contexts("open", users, users), rewarded=False)
            print(f"{users:,} users and open decisions: {held.resident_mib:.0f} MiB")
            busy = drain(contexts("more", 200_000, users))
            print(f"  then {busy.per_cpu_second:,.0f} a CPU second, in {busy.resident_mib:.0f} MiB")
            worker.terminate()
            worker.wait()
            heir = system.start("worker")
            eventually(lambda heir=heir: "assigned" in heir.said())
            start = time.monotonic()
            size = resident_mib(heir.ready())
            print(f"  restored in {time.monotonic() - start:.1f} s, in {size:.0f} MiB", flush=True)


def backlog(new_system: NewSystem, rounds: int = 500_000) -> None:
    """Print what a million waiting events leave behind: a remembered id for each round."""
    with new_system() as system:
        worker = pipeline.start_worker(system, arms(18), "linucb")
        empty = pipeline.drain_worker(system, worker, contexts("warm", 1000, 1000)).resident_mib
        after = pipeline.drain_worker(system, worker, contexts("e", rounds, 1000)).resident_mib
    print(f"{2 * rounds:,} events: {after:.0f} MiB, from {empty:.0f}")
    print(f"a remembered id: {id_bytes(rounds):.0f} bytes")


def id_bytes(rounds: int, batch: int = 100) -> float:
    """Return what the join holds for each settled round, apart from any peak."""
    tracemalloc.start()
    join = RewardJoin(JoinConfig(wait=600_000, memory=600_000))
    for start in range(0, rounds, batch):
        keys = [round_key("user", n) for n in range(start, start + batch)]
        join.open(
            keys, [PendingDecision("linucb", 0, b"", arms=("a",)) for _ in keys], start // batch
        )
        for key in keys:
            join.signal(key, FeedbackSignal("reward", start // batch, 1.0))
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return held / rounds


if __name__ == "__main__":
    parts = {part.__name__: part for part in (tenfold, shares, crowd, backlog)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, action="append")
    with kafka() as new_system:
        for name in parser.parse_args().only or parts:
            parts[name](new_system)
