"""Business rules, in a `Recommender`."""

from collections import Counter

import numpy as np
import pytest

from evenhand import InvalidInput, Recommender

SHOP = {
    "boots": {"shelf": "shoes", "price": 80, "sizes": [38, 39], "stock": {"paris": True}},
    "clogs": {"shelf": "shoes", "price": 120, "tags": ["wood", "sale"], "stock": {"paris": False}},
    "tote": {"shelf": "bags", "price": 0, "tags": ["sale"], "text": np.ones(64)},
    "gift": {},
}


def shop(policy="random", **options):
    return Recommender(policy, SHOP, seed=0, **options)


@pytest.mark.parametrize(
    ("where", "arms"),
    [
        ({"shelf": "shoes"}, "boots clogs"),
        ({"shelf": ["shoes", "bags"], "price": {"max": 80}}, "boots tote"),
        ({"price": {"min": 80, "max": 120}}, "boots clogs"),
        ({"price": 0}, "tote"),
        ({"tags": "sale"}, "clogs tote"),
        ({"sizes": {"min": 39}}, "boots"),
        ({"stock.paris": False}, "clogs"),
        ({"stock.paris": True}, "boots"),
        ({"tags": {"not": "wood"}}, "boots gift tote"),
        ({"price": {"not": {"min": 1}}}, "gift tote"),
        ({"shelf": []}, ""),
        ({"colour": "red"}, ""),
        ({}, "boots clogs gift tote"),
    ],
)
def test_where_keeps_the_arms_that_match(where, arms):
    assert sorted(shop().decide(slots=4, where=where).arms) == arms.split()


def test_where_follows_new_features_and_those_of_an_eligible_list():
    recommender, cheap = shop(), {"price": {"max": 50}}
    assert recommender.decide(where=cheap).arms == ["tote"]
    recommender.add_arms({"tote": {"price": 60}, "boots": {"price": 40}})
    assert recommender.decide(where=cheap).arms == ["boots"]
    eligible = ["tote", {"id": "hat", "features": {"price": 0, "text": [0.5] * 40}}]
    assert recommender.decide(slots=2, eligible=eligible, where=cheap).arms == ["hat"]


@pytest.mark.parametrize(
    ("rule", "problem"),
    [
        ({"where": {"price": {"mx": 1}}}, "did you mean 'max'"),
        ({"where": {"stock": {"paris": True}}}, "stock.paris"),
        ({"where": {"price": {"max": "1"}}}, "with numbers"),
        ({"where": {"price": {"not": 1, "max": 2}}}, "alone"),
        ({"where": {"price": None}}, "give a value"),
        ({"where": ["price"]}, "must be an object"),
        ({"exclude": "boots"}, "list of ids"),
        ({"pinned": [1.5]}, "pinned takes"),
        ({"max_shows": 0}, "max_shows must"),
        ({"skip_rewarded": "yes"}, "true or false"),
        ({"min_slots": 2}, "more than the 1 slots"),
        ({"eligible": ["boots"], "slots": 2, "exclude": []}, "the 1 eligible arms"),
        ({"eligible": ["boots"], "slots": 3, "min_slots": 2}, "the 1 eligible arms"),
    ],
)
def test_a_bad_rule_is_refused_by_name(rule, problem):
    with pytest.raises(InvalidInput, match=problem):
        shop().decide("u", **rule)


def test_pinned_arms_lead_in_order_and_only_exclusion_and_retirement_stop_them():
    recommender = shop("linucb:list=independent,alpha=0", max_shows=1)
    recommender.retire_arms(["gift"])
    request = {"eligible": ["boots", "tote"], "where": {"shelf": "bags"}, "exclude": ["boots"]}
    pinned = ["offer", "gift", "boots", "clogs"]
    first, second = (recommender.decide("u", slots=3, pinned=pinned, **request) for _ in range(2))
    assert (first.arms, first.propensities) == (["offer", "clogs", "tote"], [1, 1, 1])
    assert second.arms == ["offer", "clogs"]
    recommender.reward(first.id, {"offer": 1})
    assert recommender.scores()["offer"] == pytest.approx(0.5)


def test_max_shows_counts_at_once_every_show_and_survives_a_save(tmp_path):
    recommender = shop(max_shows=2)
    shown = Counter(arm for _ in range(3) for arm in recommender.decide("u", slots=2).arms)
    recommender.save(tmp_path / "saved")
    recommender = Recommender.load(tmp_path / "saved")
    shown.update(arm for _ in range(9) for arm in recommender.decide("u", slots=2).arms)
    assert shown == dict.fromkeys(SHOP, 2)
    assert len(recommender.decide("u", slots=4, max_shows=3).arms) == 4
    assert len(recommender.decide("other", slots=4).arms) == 4

    recommender = shop()
    seen = recommender.decide("u", slots=3).arms  # before any rule was asked for
    assert recommender.decide("u", slots=3, max_shows=1).arms == [*SHOP.keys() - seen]


@pytest.mark.parametrize("aggregate", ["first", "sum"])
def test_skip_rewarded_drops_what_earned_more_than_the_default(aggregate):
    recommender = shop(aggregate=aggregate, default_reward=0.25, skip_rewarded=True)
    decision = recommender.decide("u", slots=4)
    recommender.reward(decision.id, {"boots": 1, "clogs": 0.25, "tote": 0})
    assert sorted(recommender.decide("u", slots=4).arms) == ["clogs", "gift", "tote"]
    assert len(recommender.decide("u", slots=4, skip_rewarded=False).arms) == 4
    assert len(recommender.decide("other", slots=4).arms) == 4


def test_a_row_may_be_short_and_an_empty_one_is_no_round():
    recommender = shop(wait=1)
    assert recommender.decide(eligible=["boots"], slots=3, min_slots=1).arms == ["boots"]
    assert recommender.decide(slots=3, min_slots=2, where={"shelf": "bags"}).arms == []
    empty = recommender.decide(exclude=SHOP)
    assert (empty.arms, empty.propensities, recommender.reward(empty.id, 1)) == ([], [], False)
    for _ in range(5):
        recommender.decide(exclude=SHOP)
    assert recommender.summary()["rounds"] == 1


@pytest.mark.parametrize("kind", ["ranked", "independent"])
def test_propensities_under_rules_are_the_frequencies_and_ips_recovers_a_known_value(kind):
    arms = {arm: {"even": arm % 2 == 0} for arm in range(12)}
    recommender = Recommender(f"epsilon-greedy:epsilon=0.6,list={kind}", arms, seed=0, wait=10**6)
    for arm in range(12):  # so that each slot has one best arm; nothing is learned after this
        for slot in range(3):
            row = [str((arm + step) % 12) for step in range(slot, -1, -1)]
            recommender.warm_start([{"arms": row, "rewards": {str(arm): arm / 12}}])
    rules = {"where": {"even": True}, "exclude": [0], "pinned": [5], "skip_rewarded": True}
    recommender.reward(recommender.decide("u", pinned=[8]).id, 1)
    draws = 20_000
    rows = [recommender.decide("u", slots=3, **rules) for _ in range(draws)]
    chances = {tuple(row.arms): np.prod(row.propensities) for row in rows}
    assert {arm for row in chances for arm in row[1:]} == {"2", "4", "6", "10"}
    assert sum(chances.values()) == pytest.approx(1)
    for row, count in Counter(tuple(row.arms) for row in rows).items():
        assert count / draws == pytest.approx(chances[row], abs=0.013)  # four standard errors
    # A uniform choice among the four, where arm n pays n/10, is worth 0.55.
    weighted = [int(row.arms[1]) / 10 * 0.25 / row.propensities[1] for row in rows]
    assert np.mean(weighted) == pytest.approx(0.55, abs=0.01)
