"""Orders of reading in which a rule, or a change of arms, could be lost."""

import asyncio

import pytest

from evenhand.streams.settings import Settings
from tests.agents.worker.memory_log import Crash, MemoryLog, MemoryWorker

SETTINGS = Settings(name="t", policy=("linucb",), arms=("a",), wait=10)


@pytest.fixture
def log(monkeypatch):
    return MemoryLog(monkeypatch)


def send(log, kind, **event):
    log.time += 1
    log.send(kind, user="u", **event)


def rows(log):
    return [decision["arms"] for decision in log.events("decisions")]


def test_a_show_after_a_forget_counts_though_the_forget_is_read_later(log):
    async def play():
        worker = await MemoryWorker(log, SETTINGS).start()
        send(log, "rewards", type="forget")
        for id in ("first", "second"):
            send(log, "contexts", id=id, max_shows=1)
            await worker.drain()

    asyncio.run(play())
    assert rows(log) == [["a"], []]


def test_a_reward_that_is_read_before_its_decision_is_adopted_rules_the_arm_out(log):
    async def play():
        worker = await MemoryWorker(log, SETTINGS).start()
        send(log, "contexts", id="first")
        await worker.drain()
        send(log, "rewards", id="first", reward=1)
        send(log, "contexts", id="second", skip_rewarded=True)
        heir = await MemoryWorker(log, SETTINGS).start()
        await heir.read("rewards")
        await heir.read("contexts")

    asyncio.run(play())
    assert rows(log) == [["a"], []]


@pytest.mark.parametrize("write", [0, 1])
@pytest.mark.parametrize("share", [0, 1])
def test_a_refused_change_of_arms_is_reported_though_a_later_one_was_made(log, write, share):
    async def play():
        worker = await MemoryWorker(log, SETTINGS).start()
        send(log, "rewards", type="retire_arms", arms=["unheard of"])
        send(log, "rewards", type="add_arms", arms=["b"])
        log.crashes = {log.writes + write: share}
        with pytest.raises(Crash):
            await worker.drain()
        await (await MemoryWorker(log, SETTINGS).start()).drain()

    asyncio.run(play())
    assert {rejection["offset"] for rejection in log.events("rejected")} == {0}
