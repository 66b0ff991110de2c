"""In any order of reading, and with any crashes, the state is what the log implies."""

import asyncio
import json
import random
from collections import Counter, defaultdict

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from evenhand.streams.events import partition_of
from evenhand.streams.kafka import batch_io
from evenhand.streams.settings import Settings
from tests.agents.worker.memory_log import Crash, MemoryLog, MemoryWorker

WAIT_MS = 10_000
ARMS = ("a", "b", "c")


def settings_for(settle="on-reward"):
    return Settings(name="t", policy=("linucb",), arms=ARMS, wait=WAIT_MS / 1000, settle=settle)


SETTINGS = settings_for()


async def play(log, seed, settle, steps=70):
    """Send duplicates, and early, late, repeated and orphan rewards, while reading by fits."""
    draw, owner = random.Random(seed), None

    async def surely(action):
        nonlocal owner
        while True:
            try:
                owner = owner or await MemoryWorker(log, settings_for(settle)).start()
                return await action(owner)
            except Crash:
                owner = None
                log.compact("t.state")

    for _ in range(steps):
        log.time += draw.choice([1, 1, 100, 2500])  # in all, less than ids are remembered for
        number = draw.randrange(16)
        names = {"id": f"e{number // 2}", "user": f"u{number % 2 + number // 6}"}
        step = draw.choice("cccrrrCCRRDSS")
        if step == "c":
            log.send("contexts", **names, features={f"f{number % 3}": 1, "x": number / 4})
        elif step == "r":
            log.send("rewards", **names, reward=draw.choice([0, 0.5, 1]))
        elif step in "CR":
            kind, count = {"C": "contexts", "R": "rewards"}[step], draw.randint(1, 4)
            await surely(lambda owner, kind=kind, count=count: owner.read(kind, count))
        else:
            await surely(MemoryWorker.drain if step == "D" else MemoryWorker.save)

    async def finish(owner):
        await owner.drain()
        log.time += 2 * WAIT_MS
        await owner.drain()
        await owner.save()

    await surely(finish)
    log.crashes = {}
    log.compact("t.state")
    return await MemoryWorker(log, settings_for(settle)).start()


def check_against_log(log, owner):
    def events(kind):
        return [(r.timestamp, json.loads(r.value)) for r in log.records[f"t.{kind}", 0]]

    def key(event):
        return event["user"], event["id"]

    decisions = events("decisions")
    assert Counter(key(d) for _, d in decisions) == Counter({key(c) for _, c in events("contexts")})

    columns = owner.replica.registry.catalogue.columns.names
    gram, moment = np.zeros((3, 8, 8)), np.zeros((3, 8))
    users = defaultdict(lambda: np.zeros(2))
    for made_at, decision in decisions:
        in_time = [
            reward["reward"]
            for time, reward in events("rewards")
            if key(reward) == key(decision)
            and decision["time"] - WAIT_MS <= time <= made_at + WAIT_MS
        ]
        earned, x = in_time[0] if in_time else 0, np.eye(8)[0]
        for name, value in decision["features"].items():
            x[columns.index(name)] = value
        gram[ARMS.index(decision["arms"][0])] += np.outer(x, x)
        moment[ARMS.index(decision["arms"][0])] += earned * x
        users[decision["user"]] += 1, earned

    partition = owner.processor.partition
    policy_partition = partition.policies["linucb"]
    np.testing.assert_allclose(policy_partition.model.sums[0]["0.ridge.gram"], gram)
    np.testing.assert_allclose(policy_partition.model.sums[0]["0.ridge.moment"], moment)
    theta = np.linalg.solve(gram + np.eye(8), moment[..., None])[..., 0]
    np.testing.assert_allclose(policy_partition.model.derived["0.ridge.theta"], theta, atol=1e-9)
    held = {
        user: policy_partition.tallies.users[row, :2].tolist()
        for user, row in partition.users.items()
    }
    assert held == {user: tally.tolist() for user, tally in users.items()}
    assert partition.join.open_count == 0
    accounted = sum(partition.join.outcomes[o] for o in ("counted", "late", "repeated", "orphan"))
    assert accounted == len(events("rewards"))


@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_a_crash_at_any_one_write_loses_and_doubles_nothing(monkeypatch, share):
    asyncio.run(play(calm := MemoryLog(monkeypatch), 1, "on-reward"))
    assert calm.writes > 30
    for write in range(calm.writes):
        log = MemoryLog(monkeypatch, {write: share})
        check_against_log(log, asyncio.run(play(log, 1, "on-reward")))


@settings(
    max_examples=60,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(
    seed=st.integers(0, 10**6),
    settle=st.sampled_from(["on-reward", "after-wait"]),
    crashes=st.dictionaries(st.integers(0, 90), st.sampled_from([0, 0.5, 1]), max_size=20),
)
def test_any_traffic_with_any_crashes_ends_as_the_log_implies(monkeypatch, seed, settle, crashes):
    log = MemoryLog(monkeypatch, crashes)
    check_against_log(log, asyncio.run(play(log, seed, settle)))


def test_a_frozen_owner_that_wakes_spoils_no_snapshot(monkeypatch):
    async def scenario(log):
        frozen = await MemoryWorker(log, SETTINGS).start()
        log.send("contexts", id="e1", user="u", features={})
        await frozen.drain()
        await frozen.save()
        await MemoryWorker(log, SETTINGS).start()
        log.send("rewards", id="e1", user="u", reward=1)
        await frozen.drain()
        with pytest.raises(batch_io.Fenced):
            await frozen.save()
        log.compact("t.state")
        heir = await MemoryWorker(log, SETTINGS).start()
        await heir.drain()
        return heir

    log = MemoryLog(monkeypatch)
    check_against_log(log, asyncio.run(scenario(log)))


def test_the_first_decision_in_the_log_gets_the_reward_when_two_owners_race(monkeypatch):
    async def scenario(log):
        frozen = await MemoryWorker(log, SETTINGS).start()
        heir = await MemoryWorker(log, SETTINGS).start()
        for number in range(20):
            log.send("contexts", id=number, user="u", features={})
            log.send("rewards", id=number, user="u", reward=1)
        # So that the frozen worker chooses differently.
        frozen.processor.partition.policies["linucb"].bound_slots()[0].selector.draws.word[:] += 1
        await frozen.read("contexts")
        with pytest.raises(batch_io.Fenced):
            await heir.drain()
        heir = await MemoryWorker(log, SETTINGS).start()
        await heir.drain()
        return heir

    log = MemoryLog(monkeypatch)
    heir = asyncio.run(scenario(log))
    arms = [json.loads(record.value)["arms"][0] for record in log.records["t.decisions", 0]]
    assert arms[:20] != arms[20:]
    learned = heir.processor.partition.policies["linucb"].model.sums[0]["0.ridge.moment"][:, 0]
    assert learned.tolist() == [arms[:20].count(arm) for arm in ARMS]


def test_a_misplaced_reward_that_is_forwarded_twice_counts_once_at_its_first_time(monkeypatch):
    async def scenario(log):
        home = await MemoryWorker(log, SETTINGS, [0]).start()
        log.send("contexts", id="e", user=user)
        await home.drain()
        log.append(
            "t.rewards", 1, None, json.dumps({"id": "e", "user": user, "reward": 1}).encode()
        )
        log.time += 100 * WAIT_MS
        for _ in ("crashes before its snapshot", "takes over"):
            await (await MemoryWorker(log, SETTINGS, [1]).start()).read("rewards")
        await home.drain()
        return home.processor.partition.join.outcomes

    user = next(name for name in "abcdefgh" if partition_of(name.encode(), 2) == 0)
    log = MemoryLog(monkeypatch, partitions=2)
    assert asyncio.run(scenario(log)) == {"counted": 1}
    assert log.ends["t.rewards", 0] == 2


def test_a_snapshot_costs_what_changed_and_storage_stays_bounded(monkeypatch):
    def stored(log, start=0):
        return sum(len(r.value or b"") for r in log.records["t.state", 0] if r.offset >= start)

    async def scenario(log):
        owner = await MemoryWorker(log, SETTINGS).start()
        for number in range(30_000):
            log.send("contexts", id=number, user=f"u{number}", features={"x": number % 97})
        await owner.drain()
        await owner.save()
        assert max(len(r.value or b"") for r in log.records["t.state", 0]) < 1_000_000
        log.send("rewards", id=0, user="u0", reward=1)
        await owner.drain()
        await owner.save()  # a new base, since the last delta outweighed the empty one
        log.compact("t.state")
        held, start = stored(log), log.ends["t.state", 0]
        log.send("rewards", id=1, user="u1", reward=1)
        await owner.drain()
        await owner.save()
        assert stored(log, start) < held / 100
        for wave in range(8):
            log.time += 100 * WAIT_MS
            for number in range(5_000):
                log.send("contexts", id=f"{wave}-{number}", user=f"u{number}")
            await owner.drain()
            await owner.save()
        log.compact("t.state")
        assert stored(log) < 3 * held

    asyncio.run(scenario(MemoryLog(monkeypatch)))
