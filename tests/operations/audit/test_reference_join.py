"""The rules of the join, one case each. The context came at 100, and it is due at 115."""

import json
from types import SimpleNamespace

import msgspec
import pytest

from evenhand.bandits.join.reward_join import MAX_EVENTS, JoinConfig
from evenhand.operations.audit.reference_join import Outcome, ReferenceJoin
from evenhand.streams.events import partition_of
from evenhand.streams.headers import EventOrigin
from evenhand.streams.state.manifest import Manifest, Progress, WorkerConfig

HOME = partition_of(b"u", 2)
JOIN_CONFIG = JoinConfig(wait=10, memory=10, default_reward=0.25)
AFTER_WAIT = {"terms": [(0, JoinConfig(10, 10, 0.25, after_wait=True))]}
SUM, MAX = ({"terms": [(0, JoinConfig(10, 10, 0.25, aggregate=how))]} for how in ("sum", "max"))
CLICK, BUY = {"event": "click", "reward": 0.125}, {"event": "buy", "reward": 0.5}
CANCEL, ACTIVATE = {"type": "cancel"}, {"type": "activate"}
OPEN, DROPPED, DEFAULTED = (Outcome.OPEN, ()), (Outcome.CANCELLED, ()), (Outcome.DEFAULTED, (0.25,))


def record(offset, time, event, origin=None):
    value = json.dumps({"id": "e", "user": "u"} | event).encode()
    headers = [EventOrigin(*origin).header()] if origin else []
    return SimpleNamespace(offset=offset, timestamp=time, value=value, headers=headers)


def decision(**fields):
    plain = {"policy": "p", "arms": ["a"], "propensities": [1], "time": 100, "features": {}}
    return record(0, 105, plain | {"offset": 0} | fields)


def reference_join_of(feedback, number=HOME, rejected=(), **progress):
    plain = {"contexts": 9, "rewards": 9, "horizon": 116, "terms": [(0, JOIN_CONFIG)]}
    groups = [msgspec.convert(plain | progress, kind) for kind in (Progress, WorkerConfig)]
    reference = ReferenceJoin(Manifest(progress=groups[0], config=groups[1]), number, 2)
    reference.read_feedback(
        [record(offset, *each) for offset, each in enumerate(feedback)], rejected
    )
    return reference


def counted(*rewards):
    return Outcome.COUNTED, rewards


@pytest.mark.parametrize(
    ("feedback", "fields", "progress", "expected"),
    [
        ([], {}, {"horizon": 115}, OPEN),
        ([], {}, {}, DEFAULTED),
        ([(115, {"reward": 1})], {}, {"horizon": 0}, counted(1)),
        ([(116, {"reward": 1})], {}, {}, DEFAULTED),
        ([(90, {"reward": 1})], {}, {}, counted(1)),
        ([(89, {"reward": 1})], {}, {}, DEFAULTED),
        ([(106, {"reward": 0}), (107, {"reward": 1})], {}, {}, counted(0)),
        ([(106, {"reward": 2}), (107, {"reward": "x"}), (108, {"reward": 1})], {}, {}, counted(1)),
        ([(106, {"reward": 3})], {}, {"reward_range": (1, 5)}, counted(0.5)),
        ([(106, {"reward": 1})], {}, {"rewards": 0}, DEFAULTED),
        ([(106, {"reward": 1, "user": "v"})], {}, {}, DEFAULTED),
        ([(106, CANCEL), (107, {"reward": 1})], {}, {}, DROPPED),
        ([(106, {"reward": 1}), (107, CANCEL)], {}, {}, counted(1)),
        ([(106, {"reward": 1}), (107, CANCEL)], {}, AFTER_WAIT, DROPPED),
        ([(106, {"reward": 1})], {}, AFTER_WAIT | {"horizon": 115}, OPEN),
        ([(106, {"reward": 1})], {}, AFTER_WAIT, counted(1)),
        ([(106, {"reward": 1})], {"deferred": True}, {}, DROPPED),
        ([(106, {"reward": 1}), (107, ACTIVATE)], {"deferred": True}, {"horizon": 0}, counted(1)),
        ([(107, ACTIVATE)], {"deferred": True}, {}, DEFAULTED),
        (
            [(106, {"reward": 1}), (107, {"rewards": {"z": 1}}), (108, {"rewards": {"b": 1}})],
            {"arms": ["a", "b"]},
            {},
            counted(0.25, 1),
        ),
        ([(200, {"reward": 1}, (1 - HOME, 7, 110))], {}, {}, counted(1)),
        (
            [(106, {"id": "f"} | CANCEL, (1 - HOME, 7, 106)), (107, CANCEL, (1 - HOME, 7, 106))],
            {},
            {},
            DEFAULTED,
        ),
        ([], {"offset": 5}, {"terms": [(0, JOIN_CONFIG), (5, JoinConfig(99, 99))]}, OPEN),
        ([], {"offset": 4}, {"terms": [(0, JOIN_CONFIG), (5, JoinConfig(99, 99))]}, DEFAULTED),
        ([(106, CLICK), (107, BUY)], {}, {}, counted(0.125)),
        ([(106, CLICK), (107, BUY), (108, CLICK), (116, {"reward": 1})], {}, SUM, counted(0.625)),
        ([(106, CLICK), (107, BUY)], {}, MAX, counted(0.5)),
        ([(106, BUY), (107, {"reward": 1})], {}, SUM, counted(1)),
        ([(106, CLICK), (107, BUY)], {}, SUM | {"reward_range": (-1, 1)}, counted(0.8125)),
        ([(106, CLICK)], {}, SUM | {"horizon": 115}, OPEN),
        ([(106, CLICK), (107, CANCEL)], {}, SUM, DROPPED),
        (
            [(106, BUY), (107, CLICK | {"arm": "b"}), (108, BUY | {"arm": "z"})],
            {"arms": ["a", "b"]},
            SUM,
            counted(0.25, 0.125),
        ),
        ([(106, {"event": []}), (107, {"rewards": {"a": 1}, "arm": "own"})], {}, {}, counted(1)),
        (
            [(106, {"event": "buy"}), (107, {"event": "click"}), (108, {"event": "buy"})],
            {},
            SUM | {"reward_events": [(0, {"click": 0.125}), (2, {"click": 1, "buy": 0.5})]},
            counted(0.625),
        ),
        (
            [(106, {"event": n, "reward": 2**-11}) for n in range(MAX_EVENTS + 1)],
            {},
            SUM | {"rewards": 9999},
            counted(MAX_EVENTS * 2**-11),
        ),
        ([(106, {"reward": 0.25})], {"arms": []}, {"horizon": 0}, DROPPED),
    ],
)
def test_what_becomes_of_a_decision(feedback, fields, progress, expected):
    [entry] = reference_join_of(feedback, **progress).entries([decision(**fields)])
    assert (entry.outcome, entry.rewards) == expected


def test_only_effective_and_covered_decisions_are_entries():
    entries = reference_join_of([]).entries(
        [decision(offset=offset) for offset in (0, 2, 1, 2, 8, 9)]
    )
    assert [entry.decision.offset for entry in entries] == [0, 2, 8]


def test_forgetting_reaches_the_decisions_up_to_its_time():
    decisions = [decision(offset=0, time=100), decision(offset=1, time=101)]
    entries = reference_join_of([(100, {"type": "forget"})]).entries(decisions)
    assert [entry.is_forgotten for entry in entries] == [True, False]


def test_a_later_round_whose_reward_came_before_the_forget_may_have_been_erased():
    def may_be_erased(*events):
        [entry] = reference_join_of(events).entries([decision(offset=0, time=101)])
        return entry.may_be_erased

    forget = (100, {"type": "forget"})
    assert may_be_erased((99, {"reward": 1}), forget)
    assert not may_be_erased(forget, (106, {"reward": 1}))


def test_a_change_of_arms_is_at_home_in_any_partition():
    reference = reference_join_of([(100, {"type": "add_arms", "arms": ["a"]})], number=1 - HOME)
    assert (reference.arm_events, reference.forwarding.misplaced) == ([0], {})


def test_a_logs_row_teaches_once_and_only_at_home():
    def row(number, log="old"):
        logged = {"log": log, "row": number, "policies": ["p"], "arms": ["a"]}
        return 100, {"type": "logged", "reward": 1, "logged": logged}

    rows = [row(0), row(5), row(2), row(2), row(1), row(0, "other")]
    assert [
        taken.logged.row for taken in reference_join_of(rows, rejected={1}).warm_start_rows
    ] == [0, 2, 0]
    assert reference_join_of(rows, number=1 - HOME).warm_start_rows == []
