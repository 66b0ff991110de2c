import json
from types import SimpleNamespace

import pytest

from evenhand.streams.events import Feedback
from evenhand.streams.recent.cache import DecisionCache
from evenhand.streams.recent.reward_config import RewardConfig
from evenhand.streams.replies import Lookup
from evenhand.streams.settings import Settings

WAIT = 600
REWARD = Feedback("e", "ann", 1)


@pytest.fixture
def cache():
    return DecisionCache(Settings(name="n", wait=WAIT))


def record(kind, time, event):
    value = json.dumps(event).encode() if isinstance(event, dict) else event
    return (f"n.{kind}", 0), SimpleNamespace(timestamp=1000 * time, value=value)


def decision(id, user, offset, time=0, arm="a", asked=None):
    event = {"id": id, "user": user, "policy": "p", "arms": [arm], "propensities": [None]}
    asked = time if asked is None else asked
    return record("decisions", time, event | {"time": 1000 * asked, "offset": offset})


def test_the_first_decision_for_a_context_stands(cache):
    cache.on_record(*decision("e", "u", 5, arm="first"))
    cache.on_record(*decision("e", "u", 5, arm="second"))
    assert cache.get(("e", "u")).arms == ["first"]


@pytest.mark.parametrize("apart", [0, WAIT / 2])
def test_users_who_share_an_id_keep_their_own_decisions(cache, apart):
    users = ["ann", None, "bob"]
    for n, user in enumerate(users):
        cache.on_record(*decision("e", user, n, time=n * int(apart), arm=str(user)))
    assert [cache.get(("e", user)).arms for user in users] == [[str(u)] for u in users]
    assert cache.get(("e", "cy")) is None
    assert len({*cache.users("e")} & {*users}) == 2


def test_an_id_is_known_for_the_wait_and_then_forgotten(cache):
    cache.on_record(*decision("e", "ann", 0))
    cache.expire(WAIT)
    assert cache.users("e") == ["ann"]
    assert cache.would_count(REWARD, WAIT) and not cache.would_count(REWARD, WAIT + 1)
    cache.expire(1.5 * WAIT)
    assert cache.users("e") == []
    assert not cache.would_count(REWARD, 1.5 * WAIT)


def test_the_workers_longer_wait_keeps_what_is_already_held(cache):
    cache.on_record(*decision("e", "ann", 0))
    cache.configure(RewardConfig(10 * WAIT, (0, 1), 0))
    cache.expire(10 * WAIT)
    assert cache.users("e") == ["ann"] and cache.would_count(REWARD, 10 * WAIT)


def test_a_decision_is_not_given_once_its_cancel_may_be_forgotten(cache):
    cache.on_record(*record("rewards", 1, {"id": "e", "user": "u", "type": "cancel"}))
    assert cache.is_cancelled(("e", "u")) and cache.users("e") == ["u"]
    cache.expire(3600)
    cache.on_record(*decision("e", "u", 0, time=3600, asked=0))  # after an hour's outage
    assert not cache.is_cancelled(("e", "u"))
    assert cache.get(("e", "u")) is None


@pytest.mark.parametrize("aggregate", ["first", "sum"])
def test_a_reward_that_was_read_before_its_decision_makes_a_repeat(cache, aggregate):
    cache.configure(RewardConfig(WAIT, (0, 1), 0, aggregate, {"click": 0.25, "buy": 0.5}))
    cache.on_record(*record("rewards", 0, {"id": "e", "user": "ann", "event": "click"}))
    cache.on_record(*decision("e", "ann", 0))
    assert not cache.would_count(Feedback("e", "ann", event="click", arm="a"), 1)
    assert cache.would_count(Feedback("e", "ann", event="buy"), 1) == (aggregate == "sum")


def test_a_reward_that_the_workers_reject_makes_no_repeat(cache):
    cache.on_record(*decision("e", "ann", 0))
    for bad in ({"event": "clik"}, {"reward": 2}, {"reward": 1, "arm": "unshown"}):
        cache.on_record(*record("rewards", 0, {"id": "e", "user": "ann"} | bad))
    assert cache.would_count(REWARD, 1)


@pytest.mark.parametrize("kind", ["decisions", "rewards"])
@pytest.mark.parametrize("value", [None, b"\xff", b"[]", b'{"type": "cancel"}'])
def test_what_is_not_an_event_is_passed_over(cache, kind, value):
    cache.on_record(*record(kind, 0, value))
    cache.on_record(*decision("e", "ann", 0))
    assert cache.would_count(REWARD, 1)


@pytest.mark.parametrize("partition", [0, None])
def test_another_cache_that_is_given_an_ids_history_answers_alike(cache, partition):
    other = DecisionCache(Settings(name="n"))
    for each in (cache, other):
        each.configure(RewardConfig(WAIT, (0, 1), 0, "sum", {"click": 0.25, "buy": 0.5}))
    cache.on_record(*decision("e", "ann", 0))
    cache.on_record(*record("rewards", 1, {"id": "e", "user": "ann", "event": "click"}))
    cache.on_record(*record("rewards", 1, {"id": "gone", "user": "ann", "type": "cancel"}))
    for id in ("e", "gone", "unknown"):
        for history in cache.histories(Lookup(id, "ann", partition)):
            other.add_history(id, history)
    assert other.get(("e", "ann")) == cache.get(("e", "ann"))
    assert not other.would_count(Feedback("e", "ann", event="click"), 2)
    assert other.would_count(Feedback("e", "ann", event="buy"), 2)
    assert other.is_cancelled(("gone", "ann")) and other.users("unknown") == []
