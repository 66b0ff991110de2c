"""No valid event, in any order or partition, stops a worker or makes its state unsavable.

For a longer run, from fresh seeds: `TEST_EXAMPLES=500 pytest
tests/agents/worker/test_extreme_traffic.py`.
"""

import asyncio
import os
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, event, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from evenhand.bandits.inputs.features import FeatureRules
from evenhand.streams.headers import EventOrigin, timeout_header
from evenhand.streams.settings import Settings
from tests.agents.worker.memory_log import MemoryLog, MemoryWorker

POLICIES = ("personal", "linucb", "hybrid-linucb", "sw-ucb")
ASSIGNMENTS = ([0, 1], [2])
LIMITS = (24, 48)  # MiB
WAIT_MS = 10_000
LONGEST = "\U0001f600" * 256


@dataclass(frozen=True)
class Repeated:
    """A long list that prints short when an example fails. A `{}` in a text item is its index."""

    item: object
    count: int

    def __iter__(self):
        is_text = isinstance(self.item, str)
        return (self.item.format(n) if is_text else self.item for n in range(self.count))


ids = st.integers(0, 30) | st.sampled_from([2**70, LONGEST])
users = st.sampled_from([None, "bob", "cy", "u0", 7, LONGEST])
partitions = st.none() | st.integers(0, 2)  # None is the right one
numbers = st.sampled_from([0, 1, -1, 1e6, -1e6, 999_999.5, 5e-324, 1e-160, True])
names = st.sampled_from(["", "x", "y", "x=1", "log(x)", "\0", "n" * 3000])
values = st.one_of(
    numbers,
    names,
    st.none(),
    st.builds(Repeated, numbers, st.sampled_from([1, 20, 384])),
    st.builds(Repeated, st.just("tag-{}"), st.sampled_from([3, 600])),
    st.just({"a": {"b": {"c": {"d": {"e": {"f": {"g": 1}}}}}}}),
)
features = st.dictionaries(names, values, max_size=3) | st.just({"ignored": Repeated(1e15, 10_000)})
arm_ids = st.sampled_from(["a", "b", "c", 1, LONGEST])
arms = arm_ids | st.fixed_dictionaries({"id": arm_ids, "features": features})
eligible = st.one_of(
    st.lists(arms, min_size=1, max_size=5),
    st.builds(range, st.sampled_from([40, 300, 1000, 10_001])),
)
rewards = st.one_of(
    st.fixed_dictionaries({"reward": st.sampled_from([0, 1, 0.5, 5e-324])}),
    st.fixed_dictionaries({"rewards": st.dictionaries(st.sampled_from("ab"), st.just(1))}),
)
logged_rows = st.fixed_dictionaries(
    {
        "log": st.sampled_from(["log", "l" * 70 + "1", "l" * 70 + "2"]),
        "row": st.sampled_from([-1, 0, 1, 2, 2**63 - 1, 2**64]),
        "policies": st.lists(st.sampled_from(POLICIES), min_size=1, max_size=3),
        "arms": st.lists(arm_ids, max_size=3),
        "features": features,
    },
    optional={"propensities": st.lists(st.sampled_from([None, 1, 5e-324]), max_size=2)},
)
false_origins = st.builds(
    EventOrigin, st.integers(0, 4), st.sampled_from([0, 10**17]), st.sampled_from([1, 10**14])
)
headers = st.lists(st.just(timeout_header(1)) | false_origins.map(EventOrigin.header), max_size=1)
addresses = st.fixed_dictionaries({"id": ids, "user": users, "partition": partitions})
contexts = st.fixed_dictionaries(
    {"features": features},
    optional={
        "headers": headers,
        "eligible": eligible,
        "slots": st.sampled_from([1, 2, 2, 3, 40, 256]),
        "deferred": st.booleans(),
        "policy": st.sampled_from(POLICIES),
    },
)
feedback = st.one_of(
    rewards,
    st.fixed_dictionaries({"type": st.sampled_from(["activate", "cancel", "forget"])}),
    st.fixed_dictionaries({"type": st.just("logged"), "logged": logged_rows, "reward": st.just(1)}),
)
requests = st.tuples(addresses, contexts, st.lists(feedback, max_size=2))
reads = st.tuples(st.sampled_from(["contexts", "rewards"]), st.sampled_from([100, 1]))
restarts = st.tuples(st.integers(0, 1), st.sampled_from(LIMITS))


def settings_with(limit):
    return Settings(
        name="t",
        policy=POLICIES,
        arms=("a", "b"),
        features=FeatureRules(ignore=("ignored",), log=("y",)),
        max_columns=64,
        model_memory=limit,
        wait=WAIT_MS / 1000,
        seed=0,
    )


class ExtremeTraffic(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.monkeypatch, self.runner = pytest.MonkeyPatch(), asyncio.Runner()
        self.log = MemoryLog(self.monkeypatch, partitions=3)
        self.workers = {}

    def together(self, step, *arguments):
        async def run():
            await asyncio.gather(*(step(each, *arguments) for each in self.workers.values()))

        self.runner.run(run())

    @initialize()
    def start(self):
        for worker, limit in enumerate(LIMITS):
            self.restart(worker, limit)

    # One rule, since Hypothesis would leave some out of most runs, and then little is decided.
    @rule(
        requests=st.lists(requests, min_size=2, max_size=5),
        reads=st.lists(reads, min_size=1, max_size=3),
        milliseconds=st.sampled_from([1, 2000]),
        saves=st.booleans(),
        restart=st.none() | restarts,
    )
    def send_read_merge_and_restart(self, requests, reads, milliseconds, saves, restart):
        for address, context, events in requests:
            self.log.send("contexts", **address, **context)
            for fields in events:
                self.log.send("rewards", **address, **fields)
        self.log.time += milliseconds
        for kind, count in reads:
            self.together(MemoryWorker.read, kind, count)
        if saves:
            self.save_and_merge()
        if restart:
            self.restart(*restart)

    def save_and_merge(self):
        self.together(MemoryWorker.save)
        self.together(MemoryWorker.merge)

    def restart(self, worker, limit):
        if worker in self.workers:
            self.workers[worker].kill()
        for topic in ("t.state", "t.shares"):
            self.log.compact(topic, ASSIGNMENTS[worker][0])
        heir = MemoryWorker(self.log, settings_with(limit), ASSIGNMENTS[worker])
        self.workers[worker] = self.runner.run(heir.start())

    @invariant()
    def the_models_are_finite_and_within_the_largest_limit(self):
        for worker in self.workers.values():
            models = worker.replica.registry.models.values()
            held = [
                a for m in models for each in (m.derived, *m.sums.values()) for a in each.values()
            ]
            assert sum(array.nbytes for array in held) <= max(LIMITS) * 2**20
            assert all(np.isfinite(array).all() for array in held)

    def settle(self):
        for _ in ("forwarded", "read at home"):
            self.together(MemoryWorker.drain, 0)
        self.log.time += 2 * WAIT_MS
        self.together(MemoryWorker.drain)
        self.save_and_merge()

    def teardown(self):
        try:
            self.settle()
            self.start()
            self.log.send("contexts", id="plain", user="u0", eligible=["a"])
            self.settle()
            self.the_models_are_finite_and_within_the_largest_limit()
            assert "plain" in [decision["id"] for decision in self.log.events("decisions")]
            for kind in ("decisions", "rejected"):
                event(f"{kind}, to the nearest 5", 5 * round(len(self.log.events(kind)) / 5))
            report = self.log.audit(settings_with(max(LIMITS)))
            assert (report.findings, report.unread, report.outcomes["open"]) == ([], 0, 0)
        finally:
            self.runner.close()
            self.monkeypatch.undo()


TestExtremeTraffic = ExtremeTraffic.TestCase
TestExtremeTraffic.settings = settings(
    max_examples=int(os.environ.get("TEST_EXAMPLES", 10)),
    stateful_step_count=10,
    derandomize="TEST_EXAMPLES" not in os.environ,
    deadline=None,
    phases=[Phase.generate],  # shrinking takes many minutes
    database=None,
    suppress_health_check=list(HealthCheck),
)
