import math

import pytest

from evenhand import Recommender
from evenhand.bandits.explanation import explain
from evenhand.bandits.policies.base import NO_USER
from tests.bandits.example_policy import EXAMPLE_NAME, WITH_EXAMPLE

pytestmark = pytest.mark.usefixtures("register_example")

ARMS = {"concert": {"loud": 1}, "museum": {}, "stadium": {"loud": 1}}
JAZZ = {"likes": "jazz", "age": 0.1}


def trained(policy, **options):
    """Jazz lovers take the concert, the others the museum."""
    recommender = Recommender(policy, ARMS, 0, **options)
    for user in range(150):
        decision = recommender.decide(user, JAZZ if user % 2 else {"likes": "art"})
        recommender.reward(decision.id, decision.arms == ["concert" if user % 2 else "museum"])
    return recommender


def explained(recommender, features=JAZZ, user=None):
    row = recommender._partition.users.get(user, NO_USER)
    return explain(recommender._policy_partition, recommender._registry.encode_known(features), row)


@pytest.mark.parametrize("policy", WITH_EXAMPLE)
def test_every_policy_is_explained_best_first_and_left_unchanged(policy):
    recommender = trained(policy)
    arms = explained(recommender, user="1")
    assert {arm.arm: arm.index for arm in arms} == recommender.scores(1, JAZZ)
    assert [arm.index for arm in arms] == sorted((arm.index for arm in arms), reverse=True)
    assert sum(arm.chance for arm in arms) == pytest.approx(1)
    assert (arms[0].estimate is None) == (policy in ("random", "newest", "exp3"))
    assert (arms[0].plays is not None) == (policy in ("personal", "collaborative", "portfolio"))


@pytest.mark.parametrize(
    "policy",
    ["linucb:alpha=0", "hybrid-linucb:alpha=0", "personal:alpha=0", "tsrc:v=0,budget=1", "neural"],
)
def test_estimate_is_the_index_without_exploration(policy):
    for arm in explained(trained(policy), user="1"):
        assert arm.estimate == pytest.approx(arm.index)


@pytest.mark.parametrize(
    "policy", ["epsilon-greedy", "ucb", "kl-ucb", "thompson", "sw-ucb", EXAMPLE_NAME]
)
def test_without_context_the_estimate_is_the_mean(policy):
    recommender = Recommender(policy, ARMS, 0)
    rounds = [("concert", 1), ("concert", 0.5), ("museum", 0.25)]
    recommender.warm_start({"arms": [arm], "reward": reward} for arm, reward in rounds)
    estimates = {arm.arm: arm.estimate for arm in explained(recommender)}
    assert estimates == {"concert": 0.75, "museum": 0.25, "stadium": None}


@pytest.mark.parametrize("policy", ["linucb", "sw-linucb", "lin-thompson", "tsrc"])
def test_a_regression_is_explained_by_its_terms(policy):
    recommender, features = Recommender(policy, ["a"], 0), {"x": 2, "y": -1}
    recommender.warm_start([{"features": features, "arms": ["a"], "reward": 1}])
    [arm] = explained(recommender, features)  # θ = x/(1 + xᵀx), and xᵀx = 1 + 4 + 1
    assert arm.estimate == pytest.approx(6 / 7)
    assert arm.features == pytest.approx({"x": 4 / 7, "y": 1 / 7})


def test_a_portfolio_is_explained_by_the_member_that_plays_and_shows_the_users_record():
    recommender = Recommender("portfolio", ["a"], 0)
    recommender.warm_start([{"user": "u", "arms": ["a"], "reward": 1}] * 3)
    [arm] = explained(recommender, {}, "u")  # linucb plays first
    assert (arm.estimate, arm.plays, arm.reward) == pytest.approx((3 / 4, 3, 3))
    alone = Recommender("personal", ["a"], 0)
    alone.warm_start([{"user": "u", "arms": ["a"], "reward": 1}] * 3)
    for each in (recommender, alone) * 2:  # so that both have as many plays pending
        each.decide()
    assert explained(recommender, {}, "u") == explained(alone, {}, "u")


@pytest.mark.parametrize("policy", ["linucb", "hybrid-linucb", "personal"])
def test_strongest_feature_is_the_one_that_decides(policy):
    best = explained(trained(policy))[0]
    assert (best.arm, list(best.features)) == ("concert", ["likes=jazz", "age"])
    assert best.features["likes=jazz"] > 0.3
    assert best.bonus > 0


def test_user_record_is_plain_counts_and_lowers_the_estimate():
    recommender = trained("personal")
    for reward in (0, 0, 0.5):
        recommender.reward(recommender.decide("u", JAZZ, eligible=["concert"]).id, reward)
    own = {arm.arm: arm for arm in explained(recommender, user="u")}
    assert (own["concert"].plays, own["concert"].reward, own["museum"].plays) == (3, 0.5, 0)
    assert own["concert"].estimate < explained(recommender)[0].estimate - 0.2


def test_untried_arm_has_no_estimate_and_a_retired_one_is_left_out():
    recommender = trained("ucb")
    recommender.add_arms(["zoo"])
    recommender.retire_arms(["museum"])
    arms = explained(recommender)
    assert (len(arms), arms[0].arm, arms[0].index, arms[0].estimate) == (3, "zoo", math.inf, None)


def test_features_past_the_column_limit_are_shown_as_hashed():
    assert "(hashed)" in explained(trained("linucb", max_columns=1))[0].features


def test_empty_catalogue_has_nothing_to_explain():
    assert explained(Recommender("linucb")) == []
