"""A `Client` and the gateway follow a request's rules as a `Recommender` does."""

import json
from datetime import UTC, datetime

import numpy as np
import pytest

from evenhand import InvalidInput, Recommender
from tests.agents.gateway.callers import decide, reward

ARMS = {
    "loafers": {"aisle": "shoes", "price": 80},
    "wellies": {"aisle": "shoes", "price": 120},
    "satchel": {"aisle": "bags", "price": 40},
}
NOON = datetime(2100, 1, 1, 12, tzinfo=UTC)


@pytest.fixture(scope="module")
def recommender(store):
    recommender = Recommender("random")
    for each in (recommender, store.client):
        each.add_arms(ARMS)
        each.add_arms({"hamper": {"aisle": "gifts"}}, published=NOON)
    return recommender


def as_json(value):
    if isinstance(value, datetime):
        return value.isoformat()
    return value.item() if isinstance(value, np.generic) else list(value)


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ({"where": {"aisle": {"shoes", "hats"}, "price": {"max": np.int64(100)}}}, ["loafers"]),
        ({"where": {"aisle": "shoes"}, "exclude": {"loafers"}, "slots": 2}, ["wellies"]),
        ({"where": {"aisle": "bags"}, "pinned": ("wellies",), "slots": 2}, ["wellies", "satchel"]),
        ({"eligible": ["satchel"], "slots": 3, "min_slots": np.int64(1)}, ["satchel"]),
        ({"where": {"aisle": "gifts"}}, []),
        ({"where": {"aisle": "gifts"}, "time": NOON}, ["hamper"]),
    ],
)
def test_all_three_give_the_same_row(store, recommender, request, rules, expected):
    sent = json.loads(json.dumps(rules, default=as_json))
    choice = decide(store.gateway, id=request.node.name, **sent).body
    assert (choice["arms"], choice["fallback"]) == (expected, False)
    assert recommender.decide(**rules).arms == store.client.decide(**rules).arms == expected


def test_a_users_history_narrows_the_row_until_they_are_forgotten(store, recommender):
    for each in (recommender, store.client):
        rows = [each.decide("ann", where={"aisle": "shoes"}, max_shows=1).arms for _ in range(3)]
        assert sorted(rows) == [[], ["loafers"], ["wellies"]]
        each.forget("ann")
    store.covered()
    assert store.client.decide("ann", where={"aisle": "shoes"}, max_shows=1).arms


def test_a_reward_for_an_empty_row_is_taken_and_does_not_count(store, recommender):
    for each in (recommender, store.client):
        empty = each.decide(where={"aisle": "none"})
        assert each.reward(empty.id, 1) is False
    assert reward(store.gateway, id=empty.id, reward=1).status == 202


@pytest.mark.parametrize(
    "bad", [{"time": datetime(2100, 1, 1)}, {"exclude": "one"}, {"where": {"a": {"mx": 1}}}]
)
def test_a_bad_rule_is_refused_in_the_same_words(store, recommender, bad):
    with pytest.raises(InvalidInput) as theirs:
        recommender.decide(**bad)
    with pytest.raises(InvalidInput) as ours:
        store.client.decide(**bad)
    assert str(ours.value) == str(theirs.value)
