"""What a million live arms cost `collaborative`, and how many of the best its shortlists hold.

    python -m benchmarks.large_catalogue [--arms 1000000] [--no-worker]

The items and readers are generated as those of the dataset `news` are, but all the items are live,
their ages are spread over 10 days, and each has one of 12 shelves and one of 1,000 brands. A
request comes each second, for a row of 5 with no repeats.
"""

import argparse
import json
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import mean, median
from typing import Any

import numpy as np
import psutil

from benchmarks.system import Role, System, cpu_seconds, kafka
from evenhand import Recommender
from evenhand.bandits.catalogue.change import offering
from evenhand.bandits.state.policy_partition import PolicyPartition
from evenhand.streams.state.catalogue_records import encode_change

DAY, START = 86_400, 1_700_000_000
TOPICS, READERS, COUNTRIES, SLOTS = 12, 20_000, 6, 5
SMALL, BATCH, TRAINING = 10_000, 20_000, 5000
FILTERS = {
    "no filter": None,
    "one shelf of 12": {"shelf": "s3"},
    "one brand of 1,000": {"brand": "b7"},
}


class World:
    def __init__(self, arms: int) -> None:
        self.arms, self.requests = arms, 0
        self._draws = draws = np.random.default_rng(0)
        centres = draws.normal(0, 1 / 8, (TOPICS, 64)).astype(np.float32)
        self._topics = draws.integers(TOPICS, size=arms)
        self._embeddings = centres[self._topics] + draws.standard_normal((arms, 64), "f4") / 16
        self._embeddings /= np.linalg.norm(self._embeddings, axis=1, keepdims=True)
        self._quality = draws.normal(0, 0.5, arms)
        self._published = START - 10 * DAY * draws.random(arms)
        countries = draws.normal(0, 0.6, (COUNTRIES, TOPICS))[np.arange(READERS) % COUNTRIES]
        self._tastes = (countries + draws.normal(0, 0.6, (READERS, TOPICS))) @ centres
        self._visits = np.cumsum(1 / (np.arange(READERS) + 50))

    def batches(self) -> Iterator[list[dict[str, Any]]]:
        for start in range(0, self.arms, BATCH):
            yield [self.arm(row) for row in range(start, min(self.arms, start + BATCH))]

    def arm(self, row: int) -> dict[str, Any]:
        features = {"shelf": f"s{self._topics[row]}", "brand": f"b{row % 1000}"}
        return {
            "id": f"item-{row}",
            "features": features | {"embedding": self._embeddings[row].tolist()},
            "published": self._published[row],
            "expires": self._published[row] + 20 * DAY,
        }

    def history(self, each: int = 50) -> Iterator[tuple[str, str]]:
        """Readers meet the good items far more often, and take those that suit them."""
        fame = np.cumsum(1 / (np.arange(self.arms) + 10))
        by_quality = np.argsort(-self._quality)
        for reader, taste in enumerate(self._tastes):
            met = np.unique(by_quality[fame.searchsorted(fame[-1] * self._draws.random(8 * each))])
            liking = 2 * self._embeddings[met] @ taste + self._draws.gumbel(size=len(met))
            yield from (
                (f"reader-{reader}", f"item-{row}") for row in met[liking.argsort()[-each:]]
            )

    def request(self, where: Any = None) -> dict[str, Any]:
        self.requests += 1
        reader = int(self._visits.searchsorted(self._visits[-1] * self._draws.random()))
        return {
            "id": str(self.requests),
            "user": f"reader-{reader}",
            "features": {"country": f"c{reader % COUNTRIES}"},
            "slots": SLOTS,
            "time": START + self.requests,
            "where": where,
        }

    def clicks(self, user: str, arms: list[str]) -> dict[str, float]:
        rows = [int(arm.partition("-")[2]) for arm in arms]
        liking = self._embeddings[rows] @ self._tastes[int(user.partition("-")[2])]
        age = (START + self.requests - self._published[rows]) / DAY
        chances = 1 / (1 + np.exp(5 - self._quality[rows] - liking + 0.1 * age))
        is_clicked = self._draws.random(len(rows)) < chances / np.sqrt(1 + np.arange(len(rows)))
        return dict(zip(arms, is_clicked.astype(float).tolist(), strict=True))


class Site:
    """A world, and a `Recommender` that serves it."""

    def __init__(self, arms: int, also: System | None = None) -> None:
        self.world, self.slowest = World(arms), 0.0
        options = {"max_arms": 2 * arms, "max_shows": 1, "model_memory": 4096}
        self.recommender = Recommender("collaborative", seed=0, **options)
        for batch in self.world.batches():
            self.recommender._change(change := offering(batch))
            if also:
                also.send("catalogue", *encode_change(change))

    def serve(self, requests: int, where: Any = None) -> float:
        """Return the mean CPU time of a decision, which includes all the upkeep of the index."""
        spent = 0.0
        for _ in range(requests):
            request, began = self.world.request(where), time.process_time()
            decision = self.recommender.decide(**request)
            spent += (took := time.process_time() - began)
            self.slowest = max(self.slowest, took)
            assert len(decision.arms) == SLOTS or self.world.arms < 100 * SMALL
            self.recommender.reward(decision.id, self.world.clicks(request["user"], decision.arms))
        return spent / requests

    def recall(self, where: Any, requests: int = 100) -> float:
        """Return the share of the exact top 10 that the candidates held."""
        shares = []

        def compared(policy: PolicyPartition, round_: Any, slots: int, is_allowed: Any) -> Any:
            found, rows = shortlist(policy, round_, slots, is_allowed), np.flatnonzero(is_allowed)
            scores, _ = policy.consider(round_.x, round_.user, rows, time=round_.request_time)
            best = rows[np.argpartition(-scores, 10)[:10]]
            shares.append(1.0 if found is None else float(np.isin(best, found).mean()))
            return found

        shortlist, slowest = PolicyPartition.shortlist, self.slowest
        PolicyPartition.shortlist = compared
        self.serve(requests, where)
        PolicyPartition.shortlist, self.slowest = shortlist, slowest
        return mean(shares)

    def add_one(self) -> float:
        """Return the CPU time of replacing an arm and then making a decision."""
        arm, began = self.world.arm(self.world.requests), time.process_time()
        self.recommender.delete_arms([arm["id"]])
        self.recommender.add_arms([arm])
        self.serve(1, FILTERS["one shelf of 12"])
        return time.process_time() - began


def compare(small: Site, large: Site, model: str) -> None:
    for name, where in FILTERS.items():
        recall = large.recall(where)
        # The two are timed in turn, so that a drifting machine affects both alike.
        times = [(small.serve(100), large.serve(100, where)) for _ in range(6)][1:]
        before, after = (1e6 * mean(each) for each in zip(*times, strict=True))
        figures = f"{before:,.0f} | {after:,.0f} | {after / before:.1f} | {recall:.1%}"
        print(f"| {model} | {name} | {figures} |", flush=True)


def in_process(large: Site) -> None:
    small, arms = Site(SMALL), large.world.arms
    print(
        f"| model | filter | µs, {SMALL:,} arms unfiltered | µs, {arms:,} | ratio | top 10 found |"
    )
    print("|---|---|--:|--:|--:|--:|")
    for site in (small, large):
        site.serve(TRAINING)
    compare(small, large, "learned from clicks")
    for site in (small, large):
        site.recommender.import_interactions(site.world.history())
        site.serve(50)
    compare(small, large, "with a history too")
    print(f"\nThe slowest decision, which built the index, took {large.slowest:.1f} s.")
    replacing = 1000 * median(large.add_one() for _ in range(9))
    print(f"Deleting an arm, adding one and then deciding took {replacing:.0f} ms.\n", flush=True)


def memory_of(worker: Any) -> str:
    status = Path(f"/proc/{worker.pid}/status").read_text()
    peak = int(status.partition("VmHWM:")[2].split()[0]) / 2**20
    now = psutil.Process(worker.pid).memory_info().rss / 2**30
    return f"{now:.2f} | {peak:.2f} | {cpu_seconds(worker):.0f}"


def wait_for_decisions(system: System, count: int) -> list[dict[str, Any]]:
    """`System.covered` would read the whole catalogue each time."""
    deadline = time.monotonic() + 900
    while len(records := system.records("decisions")) < count:
        assert time.monotonic() < deadline, system.roles[-1].said()
        time.sleep(5)
    return [json.loads(record.value) for record in records]


def send_traffic(system: System, world: World, requests: int) -> None:
    for _ in range(requests // 1000):
        wheres = list(FILTERS.values())
        contexts = [world.request(wheres[n % 3] if n % 10 == 0 else None) for n in range(1000)]
        system.send("contexts", *contexts)
        ids = {context["id"] for context in contexts}
        decisions = wait_for_decisions(system, world.requests)
        rewards = [
            {"id": d["id"], "user": d["user"], "rewards": world.clicks(d["user"], d["arms"])}
            for d in decisions
            if d["id"] in ids and len(d["arms"]) == SLOTS
        ]
        assert len(rewards) == len(contexts) or world.arms < 100 * SMALL
        system.send("rewards", *rewards)
    time.sleep(5)  # for the rewards to be learned, and the snapshots written


def in_workers(system: System, world: World, worker: Role) -> None:
    print("| one worker with all 4 partitions | GiB now | GiB at most | CPU seconds so far |")
    print("|---|--:|--:|--:|")
    send_traffic(system, world, TRAINING)
    print(f"| after taking in the arms and {TRAINING:,} rounds | {memory_of(worker)} |", flush=True)
    worker.kill()
    worker = system.start("worker").ready()
    send_traffic(system, world, 1000)
    print(f"| another, after a `kill -9` and 1,000 more | {memory_of(worker)} |", flush=True)
    worker.terminate()


def main(arms: int) -> None:
    with kafka() as new_system, new_system() as system:
        system.set(policy="collaborative", max_arms=arms, max_shows=1, model_memory=4096)
        system.set(snapshot_interval=1, wait=3600)
        worker = system.start("worker").ready()
        in_process(Site(arms, also=system))
        in_workers(system, World(arms), worker)
        print(system.run("audit", timeout=1800).stdout)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--arms", type=int, default=1_000_000)
    parser.add_argument("--no-worker", action="store_true")
    options = parser.parse_args()
    if options.no_worker:
        in_process(Site(options.arms))
    else:
        main(options.arms)
