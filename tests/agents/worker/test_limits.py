"""Limits that partitions and workers share, and the size of what a worker writes."""

import asyncio
import json

import msgspec
import numpy as np
import pytest

from evenhand.agents.worker.catalogue_checkpoints import CatalogueCheckpointer
from evenhand.bandits.catalogue.change import CatalogueChange
from evenhand.bandits.errors import InvalidInput, StateMismatch
from evenhand.streams.headers import EventOrigin
from evenhand.streams.settings import Settings
from tests.agents.worker.memory_log import MemoryLog, MemoryWorker

LIMIT = 16  # MiB
MANY_ARMS = {"eligible": [f"arm-{number}" for number in range(200)]}
MANY_COLUMNS = {"features": {f"f{number}": 0.5 for number in range(100)}}
LONG_LIST = {"slots": 3}
USERS = ["u0", "di"]  # by partition, of two


def settings_with(**changes):
    usual = {"policy": ("linucb",), "arms": ("a", "b", "c"), "model_memory": LIMIT}
    return Settings(name="t", **usual | changes)


def mib_held(worker):
    arrays = [
        array
        for model in worker.replica.registry.models.values()
        for held in (model.derived, *model.sums.values())
        for array in held.values()
    ]
    return sum(array.nbytes for array in arrays) / 2**20


async def two_workers(log, first=LIMIT, second=LIMIT):
    workers = [
        await MemoryWorker(log, settings_with(model_memory=limit), [number]).start()
        for number, limit in enumerate((first, second))
    ]
    for worker in workers:
        await worker.merge()
    return workers


async def run_together(workers):
    await asyncio.gather(*(worker.drain() for worker in workers))
    for step in (MemoryWorker.save, MemoryWorker.merge):
        for worker in workers:
            await step(worker)


def send_to(log, partition, id, **fields):
    log.send("contexts", id=id, user=USERS[partition], **fields)


@pytest.mark.parametrize(
    ("before", "first", "second"),
    [
        ({}, MANY_ARMS, MANY_COLUMNS),
        ({}, MANY_COLUMNS, MANY_ARMS),
        ({"features": {"x": [1] * 24, "y": [1] * 24, "z": [1, 1]}}, LONG_LIST, MANY_ARMS),
        ({"features": {"x": [1] * 24, "y": [1] * 24, "z": [1, 1]}}, MANY_ARMS, LONG_LIST),
    ],
    ids=["arms-columns", "columns-arms", "slots-arms", "arms-slots"],
)
def test_of_two_contexts_that_fit_only_apart_the_later_is_set_aside(
    monkeypatch, before, first, second
):
    async def scenario():
        workers = await two_workers(log)
        send_to(log, 0, "before", **before)
        await run_together(workers)
        send_to(log, 0, "first", **first)
        send_to(log, 1, "second", **second)
        await run_together(workers)
        restarted = await two_workers(log)
        send_to(log, 1, "after", features={"new": 1}, eligible=["a", "new"])
        await run_together(restarted)
        return workers + restarted

    log = MemoryLog(monkeypatch, partitions=2)
    assert max(map(mib_held, asyncio.run(scenario()))) <= LIMIT
    proposals = [change for change in log.events("catalogue") if "listed" not in change]
    assert len(proposals) == 3 + bool(before)  # both were proposed, so they did race
    assert [decision["id"] for decision in log.events("decisions")] == ["before", "first", "after"]
    [rejection] = log.events("rejected")
    assert (rejection["field"], json.loads(rejection["event"])["id"]) == ("memory", "second")
    assert log.audit(settings_with()).verdict == "agrees"


def test_two_changes_that_fit_together_are_both_made_and_the_shares_add_up(monkeypatch):
    async def scenario():
        workers = await two_workers(log)
        for partition, fields in enumerate([MANY_ARMS, {"features": {"x": [1] * 10}}]):
            send_to(log, partition, "e", **fields)
            log.send("rewards", id="e", user=USERS[partition], reward=1)
        await run_together(workers)
        return [worker.replica.registry.models["linucb"] for worker in workers]

    log = MemoryLog(monkeypatch, partitions=2)
    first, second = (model.derived["0.ridge.theta"] for model in asyncio.run(scenario()))
    np.testing.assert_allclose(first, second)
    # One reward of 1 gives θ = x/(1 + x·x), where x holds the intercept too.
    assert sorted(first[:, 0])[-2:] == pytest.approx([1 / 12, 1 / 2])


def test_growth_stops_at_the_smallest_workers_limit_and_names_it(monkeypatch):
    async def scenario():
        workers = await two_workers(log, first=2048)
        send_to(log, 0, "large", **MANY_ARMS, **MANY_COLUMNS)
        await run_together(workers)

    log = MemoryLog(monkeypatch, partitions=2)
    asyncio.run(scenario())
    [rejection] = log.events("rejected")
    assert f"({LIMIT} MiB on the worker worker-1)" in rejection["reason"]


def test_a_worker_with_a_lower_limit_serves_what_is_stored_and_says_so(monkeypatch, caplog):
    async def scenario():
        workers = await two_workers(log, 2048, 2048)
        send_to(log, 0, "large", **MANY_ARMS, **MANY_COLUMNS)
        await run_together(workers)
        workers = await two_workers(log)
        send_to(log, 0, "again", **MANY_ARMS, **MANY_COLUMNS)
        send_to(log, 0, "larger", features={"more": [1] * 20})
        await run_together(workers)

    log = MemoryLog(monkeypatch, partitions=2)
    asyncio.run(scenario())
    assert [decision["id"] for decision in log.events("decisions")] == ["large", "again"]
    assert [rejection["field"] for rejection in log.events("rejected")] == ["memory"]
    assert "it may not grow: 203 arms with 101 feature columns need" in caplog.text


def test_what_format_1_workers_added_beyond_their_limit_is_set_aside(monkeypatch, caplog):
    async def scenario():
        workers = await two_workers(log)
        send_to(log, 0, "before", features={"kept": 1})
        await run_together(workers)
        for record in log.records["t.catalogue", 0]:
            change = json.loads(record.value)
            record.value = json.dumps(change | {"within": None}).encode()
        columns = [f"embedding[{place}]" for place in range(100)]
        for change in (
            CatalogueChange(arms=MANY_ARMS["eligible"]),
            CatalogueChange(columns=columns),
        ):
            log.append("t.catalogue", 0, None, msgspec.json.encode(change))
        workers = await two_workers(log)
        send_to(log, 1, "after", features={"new": 1})
        await run_together(workers)
        return workers

    monkeypatch.setattr(CatalogueCheckpointer, "segments", lambda _: {})  # format 1 had none
    log = MemoryLog(monkeypatch, partitions=2)
    for worker in asyncio.run(scenario()):
        catalogue = worker.replica.registry.catalogue
        assert (len(catalogue.arms.ids), catalogue.columns.names) == (203, ["", "kept", "new"])
    assert [decision["id"] for decision in log.events("decisions")] == ["before", "after"]
    assert "setting aside the arms and columns" in caplog.text


def test_a_catalogue_that_callers_have_filled_does_not_stop_a_start(monkeypatch, caplog):
    async def start(*arms):
        return await MemoryWorker(log, settings_with(policy=("random",), arms=arms)).start()

    async def scenario():
        log.send("rewards", type="add_arms", arms=[*range(9_999)])
        await run_together([await start("a")])
        log.append("t.catalogue", 0, None, b"not a change")
        worker = await start("a", "b")
        with pytest.raises(InvalidInput, match="at most 10,000"):
            await start(*map(str, range(10_001)))
        return worker.replica.registry.catalogue

    log = MemoryLog(monkeypatch)
    catalogue = asyncio.run(scenario())
    assert (len(catalogue.arms.ids), catalogue.listed) == (10_000, ["a"])
    assert "leaving out 1 of `arms`, such as 'b'" in caplog.text


def test_a_catalogue_that_was_emptied_stops_the_start(monkeypatch):
    async def scenario():
        await MemoryWorker(log, settings_with()).start()
        del log.records["t.catalogue", 0], log.ends["t.catalogue", 0]
        await MemoryWorker(log, settings_with()).start()

    log = MemoryLog(monkeypatch)
    with pytest.raises(StateMismatch, match=r"t\.catalogue.* was deleted.*evenhand export"):
        asyncio.run(scenario())
    assert not log.records["t.catalogue", 0]


def test_the_largest_decision_fits_in_a_record(monkeypatch):
    arms = tuple(f"{number:\x01<256}" for number in range(256))  # six bytes a character, in JSON
    settings = settings_with(policy=("random",), arms=arms)
    settings = msgspec.structs.replace(settings, features=type(settings.features)(ignore=("big",)))
    context = b'{"id":"e","slots":256,"features":{"big":[%b]}}' % b",".join([b"1e15"] * 52_400)

    async def scenario():
        worker = await MemoryWorker(log, settings).start()
        log.append("t.contexts", 0, None, context)
        await worker.drain()

    log = MemoryLog(monkeypatch)
    asyncio.run(scenario())
    [decision] = log.events("decisions")
    assert (len(decision["arms"]), decision["features"]) == (256, {"big": [1e15] * 52_400})


def test_any_number_of_forgets_and_logs_can_be_saved_and_still_count(monkeypatch):
    def row(number, row=0):
        logged = {"log": f"{number:064}", "row": row, "policies": ["linucb"], "arms": ["a"]}
        log.send("rewards", id="row", type="logged", reward=1, logged=logged)

    async def scenario():
        worker = await MemoryWorker(log, settings_with()).start()
        log.send("contexts", id="unread", user="u7")
        for number in range(25_000):
            log.send("rewards", type="forget", user=f"u{number}")
        for number in range(15_000):
            row(number)
        row(0, 2**64)
        await worker.read("rewards")
        await worker.save()
        heir = await MemoryWorker(log, settings_with()).start()
        row(0)
        await heir.drain()
        return heir.processor.partition

    log = MemoryLog(monkeypatch)
    partition = asyncio.run(scenario())
    assert (partition.users, partition.join.open_count) == ({}, 1)
    assert partition.policies["linucb"].model.sums[0]["0.ridge.moment"][0, 0] == 15_000
    assert [rejection["field"] for rejection in log.events("rejected")] == ["logged"]


def test_a_false_origin_header_shuts_no_forwarder_out(monkeypatch):
    async def scenario():
        workers = await two_workers(log)
        for id, time in {"past": 1, "future": 10**14}.items():
            send_to(log, 0, id, headers=[EventOrigin(1, 10**17, time).header()])
        log.send("contexts", partition=1, id="misplaced", user=USERS[0])
        for _ in ("forwarded", "decided"):
            await run_together(workers)

    log = MemoryLog(monkeypatch, partitions=2)
    asyncio.run(scenario())
    times = {decision["id"]: decision["time"] for decision in log.events("decisions")}
    assert times == {"past": 1, "future": log.time, "misplaced": log.time}
    assert log.audit(settings_with()).verdict == "agrees"
