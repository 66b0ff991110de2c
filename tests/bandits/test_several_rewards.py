"""Several rewards for one decision, in a `Recommender`."""

from itertools import permutations

import pytest

from evenhand import InvalidInput, Recommender

EVENTS = {"click": 0.2, "dwell": 0.1, "buy": 0.5}


def learned(*rewards, slots=1, **options):
    """Return each call's answer, and the round's reward on the scale of 0 to 1."""
    recommender = Recommender("random", wait=1, **{"reward_events": EVENTS} | options)
    decision = recommender.decide(pinned=["a", "b"], slots=slots)
    answers = [recommender.reward(decision.id, **reward) for reward in rewards]
    for _ in range(2):
        recommender.decide(exclude=["a", "b"])
    assert recommender.summary()["rounds"] == 1
    return answers, pytest.approx(recommender.summary()["accuracy"])


def test_click_dwell_and_purchase_twice_in_any_order_give_one_sum():
    for order in set(permutations([*EVENTS] * 2)):
        answers, reward = learned(*({"event": event} for event in order), aggregate="sum")
        assert (sum(answers), reward) == (3, 0.8)


@pytest.mark.parametrize(
    ("rewards", "options", "expected"),
    [
        ([{"event": "click"}, {"event": "buy"}], {}, ([True, False], 0.2)),
        ([{"event": "buy"}, {"event": "click"}], {"aggregate": "max"}, ([True, True], 0.5)),
        ([{"event": "buy", "reward": 0.9}, {"event": "click"}], {"aggregate": "sum"}, ([1, 1], 1)),
        ([{"reward": 0.25}, {"reward": 0.5}], {"aggregate": "sum"}, ([True, False], 0.25)),
        ([], {"aggregate": "sum", "default_reward": 0.4}, ([], 0.4)),
        ([{"event": "click"}], {"aggregate": "sum", "default_reward": 0.4}, ([True], 0.2)),
        (
            [{"event": "refund", "reward": -1}, {"event": "buy"}],
            {"aggregate": "sum", "reward_range": (-1, 1)},
            ([True, True], 0.25),
        ),
        (
            [{"event": "click", "arm": arm} for arm in "abb"] + [{"event": "buy", "arm": "b"}],
            {"aggregate": "sum", "slots": 2},
            ([True, True, False, True], 0.7),
        ),
    ],
)
def test_rewards_combine_in_the_callers_units(rewards, options, expected):
    assert learned(*rewards, **options) == expected


def test_each_arm_of_a_row_learns_its_own_sum_and_an_open_sum_survives_a_save(tmp_path):
    policy = "epsilon-greedy:list=independent"
    recommender = Recommender(policy, wait=1, aggregate="sum", reward_events=EVENTS)
    decision = recommender.decide(pinned=["a", "b"], slots=2)
    for arm in "ab":
        recommender.reward(decision.id, event="click", arm=arm)
    recommender.save(tmp_path / "saved")
    recommender = Recommender.load(tmp_path / "saved")
    assert [recommender.reward(decision.id, event=e, arm="b") for e in ("click", "buy")] == [0, 1]
    for _ in range(2):
        recommender.decide(exclude=["a", "b"])
    sums = recommender._model.sums[0]
    assert [sums[f"{slot}.means.rewards.own"][slot] for slot in (0, 1)] == [0.2, 0.7]


@pytest.mark.parametrize(
    ("reward", "problem"),
    [
        ({"event": "clik", "arm": "a"}, "did you mean 'click'"),
        ({"event": "click"}, 'give "arm"'),
        ({"event": "click", "arm": "z"}, "not shown"),
        ({"reward": {"a": 1}, "arm": "a"}, "either arm"),
        ({}, "give a reward"),
    ],
)
def test_a_reward_that_cannot_be_placed_is_refused(reward, problem):
    with pytest.raises(InvalidInput, match=problem):
        learned(reward, slots=2, aggregate="sum")


def test_an_events_value_must_lie_in_the_range():
    with pytest.raises(InvalidInput, match="'buy' 20"):
        Recommender(reward_events={"buy": 20})
