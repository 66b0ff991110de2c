"""A load against crashes, forgotten users and the audit, one write at a time."""

import asyncio

import numpy as np
import pytest

from evenhand import Recommender
from evenhand.bandits.catalogue.change import CatalogueChange, ModelLoad
from evenhand.bandits.state.transfer.partitions import take_model
from evenhand.streams.events import partition_of
from evenhand.streams.settings import Settings
from evenhand.streams.state.catalogue_records import encode_change
from evenhand.streams.state.model_records import ModelPart, encode_part
from tests.agents.worker.memory_log import Crash, MemoryLog, MemoryWorker

SETTINGS = Settings(name="t", policy=("linucb",), arms=("a", "b"), wait=10)
USERS = ["ann", "bob", "cy", "di"]


@pytest.fixture
def log(monkeypatch):
    return MemoryLog(monkeypatch, partitions=2)


def send_load(log, forgotten=(), is_lost=False):
    """Send a model of 40 rounds, as the command does."""
    trained = Recommender("linucb", ["a", "b"], seed=0)
    for user in USERS * 10:
        trained.reward(trained.decide(user).id, 1)
    homes = np.array([partition_of(user.encode(), 2) for user in USERS])
    model = take_model(trained._partition, "linucb")
    for number, part in enumerate(() if is_lost else model.split(homes, 2)):
        for chunk in encode_part(ModelPart(part, 1, dict(forgotten))):
            log.append("t.models", number, b"one", chunk)
    [record] = encode_change(CatalogueChange(load=ModelLoad("one", "linucb", [0, 0])))
    log.append("t.catalogue", 0, None, record)


def visit(log, id, is_rewarded=True):
    log.time += 1
    for user in USERS:
        log.send("contexts", id=id, user=user)
        if is_rewarded:
            log.send("rewards", id=id, user=user, reward=0.5)


async def start(log):
    return await MemoryWorker(log, SETTINGS, (0, 1)).start()


async def load(worker):
    await worker.merge()
    while not all(task.processor.progress.loads for task in worker.tasks.values()):
        await worker.drain()
        await asyncio.sleep(0.001)


def rounds_learned(worker):
    sums = worker.replica.registry.models["linucb"].sums.values()
    return sum(each["0.ridge.gram"][:, 0, 0].sum() for each in sums)


@pytest.mark.parametrize("write", range(10))
@pytest.mark.parametrize("share", [0, 1])
def test_after_a_crash_at_any_write_every_partition_has_the_model(log, write, share):
    async def play():
        worker = await start(log)
        visit(log, "learned before")
        visit(log, "open", is_rewarded=False)
        await worker.drain()
        send_load(log)
        log.crashes = {log.writes + write: share}
        with pytest.raises(Crash):
            await load(worker)
            visit(log, "meanwhile")
            await worker.drain()
            await worker.save()
        worker.kill()
        await load(worker := await start(log))
        loaded = rounds_learned(worker)
        for user in USERS:
            log.send("rewards", id="open", user=user, reward=1)
        visit(log, "after")
        await worker.drain()
        await worker.save()
        return loaded, rounds_learned(worker)

    loaded, in_the_end = asyncio.run(play())
    assert 40 <= loaded <= 44 and in_the_end == loaded + 4
    report = log.audit(SETTINGS)
    assert (report.verdict, report.policies["linucb"].rounds) == ("agrees", 16)
    assert report.policies["linucb"].sums_checked


def test_a_user_stays_forgotten_long_after_unless_they_came_back_before_the_save(log):
    async def play():
        worker = await start(log)
        for user in ("ann", "bob"):
            log.send("rewards", type="forget", user=user)
        forgotten_at = log.time
        log.time += 10**9
        for _ in range(2):
            await worker.drain()
            await worker.save()
        send_load(log, forgotten={"bob": forgotten_at})
        await load(worker := await start(log))
        return {user for task in worker.tasks.values() for user in task.processor.partition.users}

    assert asyncio.run(play()) == {"bob", "cy", "di"}


def test_the_audit_sees_a_sum_that_is_wrong_after_a_load(log):
    async def play():
        worker = await start(log)
        send_load(log)
        await load(worker)
        worker.replica.registry.models["linucb"].sums[0]["0.ridge.moment"][0, 0] += 1
        await worker.save()

    asyncio.run(play())
    assert [finding.check for finding in log.audit(SETTINGS).findings] == ["model"]


def test_a_model_that_is_gone_leaves_the_old_one_serving(log, caplog):
    async def play():
        worker = await start(log)
        send_load(log, is_lost=True)
        await worker.merge()
        while "run `evenhand model load` again" not in caplog.text:
            await worker.drain()
            await asyncio.sleep(0.001)
        visit(log, "after")
        await worker.drain()
        return rounds_learned(worker)

    assert asyncio.run(play()) == 4
