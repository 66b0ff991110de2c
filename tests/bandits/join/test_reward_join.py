from contextlib import suppress

import msgspec
import pytest

from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.join.pending_decision import PendingDecision
from evenhand.bandits.join.reward_join import FeedbackSignal, JoinConfig, JoinState, RewardJoin

DECIDED_AT, WAIT = 100, 10


def run(*signals, read_first=False, deferred=False, after_wait=False, arms=("a",)):
    """Return the rewards learned and the outcomes, for one decision and its signals."""
    join = RewardJoin(JoinConfig(WAIT, memory=WAIT, default_reward=0.25, after_wait=after_wait))
    settled = []
    for stage in ("signals", "decision") if read_first else ("decision", "signals"):
        if stage == "decision":
            round_ = PendingDecision("p", 0, b"", DECIDED_AT, not deferred, arms)
            settled += join.open([b"k"], [round_], DECIDED_AT)[0]
        for signal in signals if stage == "signals" else ():
            with suppress(InvalidInput):  # it does not fit
                settled.append(join.signal(b"k", FeedbackSignal(*signal)))
    settled += join.expire(1000)
    assert not join.rounds and not join.early and join.open_count == 0
    outcomes = {outcome: count for outcome, count in join.outcomes.items() if count}
    return [round_.rewards for round_ in settled if round_ and round_.active], outcomes


@pytest.mark.parametrize("read_first", [False, True])
@pytest.mark.parametrize(
    ("signals", "options", "learned", "outcomes"),
    [
        ([("reward", 110, 1.0)], {}, [(1.0,)], {"counted": 1}),
        ([("reward", 95, 1.0)], {}, [(1.0,)], {"counted": 1}),
        ([], {}, [(0.25,)], {"defaulted": 1}),
        ([("reward", 111, 1.0)], {}, [(0.25,)], {"defaulted": 1, "late": 1}),
        ([("reward", 101, 0.0), ("reward", 102, 1.0)], {}, [(0.0,)], {"counted": 1, "repeated": 1}),
        ([("cancel", 101), ("reward", 102, 1.0)], {}, [], {"cancelled": 1, "orphan": 1}),
        ([("reward", 101, 1.0), ("cancel", 102)], {}, [(1.0,)], {"counted": 1}),
        ([("reward", 101, 1.0), ("cancel", 102)], {"after_wait": True}, [], {"cancelled": 1}),
        ([("reward", 101, 1.0)], {"deferred": True}, [], {"cancelled": 1}),
        ([("reward", 101, 1.0), ("activate", 102)], {"deferred": True}, [(1.0,)], {"counted": 1}),
        ([("activate", 102)], {"deferred": True}, [(0.25,)], {"defaulted": 1}),
        ([("activate", 111)], {"deferred": True}, [], {"cancelled": 1}),
        ([("reward", 101, {"b": 1.0})], {"arms": ("a", "b")}, [(0.25, 1.0)], {"counted": 1}),
        ([("reward", 101, {"z": 1.0})], {}, [(0.25,)], {"defaulted": 1}),
    ],
)
def test_the_times_decide_whichever_is_read_first(signals, options, learned, outcomes, read_first):
    assert run(*signals, read_first=read_first, **options) == (learned, outcomes)


def test_a_reward_from_long_before_its_context_is_an_orphan():
    assert run(("reward", 89, 1.0), read_first=True) == ([(0.25,)], {"defaulted": 1, "orphan": 1})


def test_after_wait_holds_a_click_until_the_deadline():
    join = RewardJoin(JoinConfig(WAIT, WAIT, after_wait=True))
    join.open([b"k"], [PendingDecision("p", 0, b"", arms=("a",))], DECIDED_AT)
    join.signal(b"k", FeedbackSignal("reward", 101, 1.0))
    assert join.expire(110) == []
    assert [round_.rewards for round_ in join.expire(111)] == [(1.0,)]


def test_deltas_rebuild_the_join():
    live, copy = (
        RewardJoin(JoinConfig(WAIT, WAIT), track_changes=True),
        RewardJoin(JoinConfig(WAIT, WAIT)),
    )
    for time in range(1, 60):
        live.open([b"%d" % time], [PendingDecision("p", 0, b"", time, arms=("a",))], time)
        live.signal(b"%d" % (time * 7 % 70), FeedbackSignal("reward", time, 1.0))
        live.expire(time)
        stored = msgspec.msgpack.encode(live.dump(everything=time == 1))
        copy.load(msgspec.msgpack.decode(stored, type=JoinState))
        assert copy.dump(everything=True) == live.dump(everything=True)
        assert copy.open_count == live.open_count
