"""Interactions in a worker: across crashes, forgetting and changes of arms, and in the audit."""

import asyncio
import json
from contextlib import suppress

import pytest
from msgspec.structs import replace

from evenhand.streams.events import MAX_EVENT_BYTES, encode, partition_of
from evenhand.streams.interaction_events import interaction_events
from evenhand.streams.settings import Settings
from tests.agents.worker.memory_log import Crash, MemoryLog, MemoryWorker

SETTINGS = Settings(name="t", policy=("popular",), arms=("a", "b", "c"), wait=10)
OPEN = replace(SETTINGS, arms=())


@pytest.fixture
def log(monkeypatch):
    return MemoryLog(monkeypatch)


def send(log, kind, user="u", **event):
    log.time += 1
    log.send(kind, user=user, **event)


def took(log, user="u", **event):
    send(log, "rewards", user, type="interaction", **event)


def play(log, *steps, settings=SETTINGS):
    """Run each step, and let one worker read and save after it. Return the arms' scores."""

    async def run():
        log.appended = asyncio.Event()  # the last one belongs to the last run's loop
        worker = await MemoryWorker(log, settings, range(log.partitions)).start()
        for step in steps:
            step()
            await worker.drain()
            await worker.save()
        return scores(worker)

    return asyncio.run(run())


def scores(worker):
    """Under `popular`, with no rewards, these count each arm's interactions."""
    registry = worker.replica.registry
    worker.replica.merge(worker.tasks)
    model = registry.models["popular"]
    x = registry.encode_known({})
    found, _ = worker.processor.partition.policies["popular"].consider(x, -1, model.offered)
    return {
        registry.catalogue.arms.ids[row]: n for row, n in zip(model.offered, found, strict=True)
    }


def ask(log, id="ask", **rules):
    send(log, "contexts", id=id, slots=3, min_slots=0, **rules)


def rows(log):
    return [set(decision["arms"]) for decision in log.events("decisions")]


def reasons(log):
    return [rejection["reason"] for rejection in log.events("rejected")]


def test_an_interaction_is_one_show_however_often_it_comes_and_however_many_policies_serve(log):
    settings = replace(SETTINGS, policy=("popular", "other=popular"))
    counts = play(
        log,
        lambda: (took(log, arm="a"), took(log, arms=["a", "a"])),
        lambda: ask(log, "skip", skip_rewarded=True),
        lambda: ask(log, "second", max_shows=2),
        lambda: ask(log, "third", max_shows=2),
        settings=settings,
    )
    assert counts == {"a": 1, "b": 0, "c": 0}
    assert rows(log) == [{"b", "c"}, {"a", "b", "c"}, set()]
    assert log.audit(settings).verdict == "agrees"


def test_a_forget_erases_the_interactions_before_it_even_in_one_batch(log):
    def events():
        took(log, arm="a")
        send(log, "rewards", type="forget")
        took(log, arm="b")
        took(log, "gone", arm="a")
        send(log, "rewards", "gone", type="forget")

    play(log, events, lambda: ask(log, max_shows=1))
    assert rows(log) == [{"a", "c"}]
    report = log.audit(SETTINGS)
    assert (report.verdict, report.users) == ("agrees", 1)


def test_an_interaction_that_is_forwarded_past_a_forget_does_not_bring_the_user_back(monkeypatch):
    log = MemoryLog(monkeypatch, partitions=2)

    def events():
        took(log, arm="a", partition=1 - partition_of(b"u", 2))
        send(log, "rewards", type="forget")

    assert play(log, events, lambda: None) == {"a": 0, "b": 0, "c": 0}
    report = log.audit(SETTINGS)
    assert (report.verdict, report.users) == ("agrees", 0)


def test_arms_that_a_catalogue_lacks_are_rejected_and_the_others_count(log):
    counts = play(log, lambda: (took(log, "v", arm="old"), took(log, arms=["a", "old"])))
    assert counts == {"a": 1, "b": 0, "c": 0}
    assert reasons(log) == [
        "the catalogue has no arm 'old'",
        "the catalogue has no arm 'old'; 1 of the 2 arms did count",
    ]
    assert log.audit(SETTINGS).verdict == "agrees"


def test_an_arm_that_takes_a_deleted_ones_row_does_not_take_its_interactions(log):
    def events():
        took(log, arm="a")
        send(log, "rewards", type="delete_arms", arms=["a"])
        send(log, "rewards", type="add_arms", arms=["d"])

    assert play(log, events, lambda: ask(log, max_shows=1)) == {"b": 0, "c": 0, "d": 0}
    assert rows(log) == [{"b", "c", "d"}]
    assert log.audit(SETTINGS).verdict == "agrees"


@pytest.mark.parametrize(
    ("event", "reason"),
    [
        ({"user": None, "arm": "a"}, "needs a user"),
        ({}, "either arm"),
        ({"arm": "a", "arms": ["b"]}, "either arm"),
        ({"arms": "a"}, "must be a list"),
        ({"arms": ["a", 1.5]}, "got 1.5"),
    ],
)
def test_a_malformed_interaction_is_rejected_whole(log, event, reason):
    assert not any(play(log, lambda: took(log, **event)).values())
    assert [reason in each for each in reasons(log)] == [True]


@pytest.mark.parametrize("write", range(7))
@pytest.mark.parametrize("share", [0, 1])
def test_each_interaction_counts_once_wherever_the_worker_crashes(log, write, share):
    def events():
        log.crashes = {log.writes + write: share}
        took(log, arms=["a", "b"])
        took(log, "v", arms=["b", "c"])

    with suppress(Crash):
        play(log, events, lambda: took(log, arms=["b", "d"]), settings=OPEN)
    log.crashes = {}
    counts = play(log, lambda: took(log, arms=["b", "d"]), settings=OPEN)
    assert counts == {"a": 1, "b": 2, "c": 1, "d": 1}
    assert log.audit(OPEN).verdict == "agrees"


def test_the_audit_finds_an_interaction_that_was_lost_invented_or_shown_again(log):
    play(log, lambda: took(log, arm="a"), lambda: ask(log, max_shows=1, skip_rewarded=True))
    [record] = log.records["t.rewards", 0]
    record.value = encode(json.loads(record.value) | {"arm": "b"})
    found = {each.check: each.examples for each in log.audit(SETTINGS).findings}
    assert found["interactions"] == [
        "'u' took 'b' at offset 0, which the state does not know",
        "'u' took 'a' in the state, and not in the log",
    ]
    assert ["max_shows" in each for each in found["rules"]] == [True, False]


def test_a_long_history_of_the_longest_ids_is_cut_into_events_that_fit():
    arms = [f"{number:\x01>256}" for number in range(500)]
    events = list(interaction_events([("\x01" * 256, arms)]))
    assert [arm for event in events for arm in event.arms] == arms
    assert max(len(encode(event)) for event in events) <= MAX_EVENT_BYTES
