import numpy as np
import pytest

from evenhand import Recommender

ARMS = list("abcdef")


def serve(recommender, visits, pays):
    """Play each (user, features), and return the rewards."""
    rewards = []
    for user, features in visits:
        decision = recommender.decide(user, features)
        rewards.append(float(pays(user, features, decision.arms[0])))
        recommender.reward(decision.id, rewards[-1])
    return np.array(rewards)


def in_turn(users, visits):
    return [(user, None) for _ in range(visits) for user in range(users)]


def state_of(recommender):
    return recommender._policy_partition.bound_slots()[0].selector.state


def own_arm(user, _, arm):
    return arm == ARMS[user % len(ARMS)]


def test_serves_users_whom_no_feature_tells_apart():
    rewards = serve(Recommender("personal", ARMS, 0), in_turn(60, 20), own_arm)
    assert rewards.reshape(20, 60)[-5:].mean(axis=0).min() >= 0.8  # context alone would earn 1/6


def test_follows_a_user_whose_taste_changes():
    recommender = Recommender("personal", ARMS, 0)
    serve(recommender, in_turn(60, 100), own_arm)
    rewards = serve(recommender, [(0, None)] * 50, lambda _, __, arm: arm == "d")
    assert rewards[-10:].all()


def test_context_still_counts_for_a_regular():
    visits = [("regular", {"mood": ARMS[number % 3]}) for number in range(600)]
    pays = lambda _, features, arm: arm == features["mood"]  # noqa: E731
    assert serve(Recommender("personal", ARMS, 0), visits, pays)[-300:].mean() > 0.95


def test_first_visit_is_scored_like_an_anonymous_one():
    recommender = Recommender("personal", ARMS, 0)
    serve(recommender, in_turn(10, 5), own_arm)
    recommender.decide("new")  # known, with nothing settled
    assert recommender.scores("new") == recommender.scores() != recommender.scores(1)


def test_anonymous_traffic_teaches_the_shared_model_and_leaves_no_record():
    recommender = Recommender("personal", ARMS, 0)
    visits = [(None, {"likes": ARMS[number % 3]}) for number in range(300)]
    rewards = serve(recommender, visits, lambda _, features, arm: arm == features["likes"])
    assert rewards[-100:].mean() > 0.95
    assert state_of(recommender).history.used[0] == 0


def test_memory_grows_with_the_arms_tried():
    recommender = Recommender("personal", range(500), 0)
    for arm in (3, 4, 3, 3):
        recommender.reward(recommender.decide("u", eligible=[arm]).id, 1)
    assert state_of(recommender).history.used[0] == 2


@pytest.mark.parametrize("kappa", [1, 8])
def test_trust_finds_the_strength_of_the_prior_that_made_the_users(kappa):
    random, recommender = np.random.default_rng(0), Recommender("personal:memory=1e9", ["a"], 0)
    rates = random.beta(0.3 * kappa, 0.7 * kappa, 1500)
    serve(recommender, in_turn(1500, 8), lambda user, *_: random.random() < rates[user])
    assert state_of(recommender).trust() == pytest.approx(kappa, rel=0.3)  # 3 standard errors


def test_one_miss_barely_moves_an_index_where_clicks_are_rare():
    random, recommender = np.random.default_rng(0), Recommender("personal", ["a"], 0)
    serve(recommender, in_turn(500, 20), lambda *_: random.random() < 0.03)
    serve(recommender, [("u", None)], lambda *_: 0)
    assert 0.95 < recommender.scores("u")["a"] / recommender.scores()["a"] < 1


@pytest.mark.parametrize("rate", [0.03, 0.9])
def test_new_arm_that_starts_with_a_miss_still_takes_over(rate):
    random, recommender = np.random.default_rng(0), Recommender("personal", ["old"], 0)
    pays = lambda _, __, arm: arm == "new" or random.random() < rate  # noqa: E731
    serve(recommender, [(None, None)] * 500, pays)
    recommender.reward(recommender.decide(eligible=["new"]).id, 0)
    assert serve(recommender, [(None, None)] * 1000, pays)[-200:].all()
