from functools import partial

import numpy as np
import pytest

from evenhand import Recommender
from tests.bandits.policies.test_contract import cluster
from tests.bandits.policies.test_half_life import learn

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
    assert serve(recommender, [(None, None)] * 1500, pays)[-200:].mean() >= 0.98


def choices(recommender, rates, users, seed=0, price=1.0):
    """Pay each arm's price at its rate, and return the numbers of the arms chosen."""
    arms = []
    for user, luck in zip(users, np.random.default_rng(seed).random(len(users)), strict=True):
        decision = recommender.decide(user)
        arms.append(int(decision.arms[0]))
        recommender.reward(decision.id, price * (luck < rates[arms[-1]]))
    return np.array(arms)


@pytest.mark.parametrize(("policy", "share"), [("personal", 1), ("personal:adaptive=false", 0)])
def test_a_neglected_arm_that_has_become_the_best_is_found(policy, share):
    recommender = Recommender(policy, range(3), 0)
    choices(recommender, [0.1, 0.5, 0.7], [None] * 10_000)
    after = choices(recommender, [0.9, 0.5, 0.7], [None] * 4000, seed=1)
    assert np.mean(after[-500:] == 0) == pytest.approx(share, abs=0.15)


def test_forgetting_costs_little_where_nothing_changes():
    rates, recommender = np.linspace(0.2, 0.5, 5), Recommender("personal", range(5), 0)
    assert rates[choices(recommender, rates, [None] * 20_000)].mean() > 0.98 * rates.max()
    assert not state_of(recommender).ridge.level.any()  # no false alarm


def test_when_arms_trade_places_every_user_follows_within_a_few_visits():
    def last_visits(policy):
        recommender = Recommender(policy, ARMS, 0)
        visits = [(user, {"likes": ARMS[user % 6]}) for user, _ in in_turn(120, 30)]
        serve(recommender, visits, own_arm)
        return serve(recommender, visits[:720], lambda user, _, arm: own_arm(user + 1, _, arm))

    assert last_visits("personal")[-240:].mean() > 0.9
    assert last_visits("personal:adaptive=false")[-240:].mean() < 0.5


def test_a_change_that_one_partition_finds_is_forgotten_by_an_idle_one_too():
    idle, busy = cluster("personal", 2)
    learn(idle, "personal", [("a", 1.0)] * 1000)
    learn(busy, "personal", [("a", 0.0)] * 20)
    derived = busy.registry.models["personal"].derived
    assert derived["0.ridge.level"][0] >= 4
    assert derived["0.means.rewards.total"][0] == 1000 / 2 ** derived["0.ridge.level"][0]


def test_a_batch_raises_one_alarm_however_long_it_is():
    [partition] = cluster("personal", 1)
    learn(partition, "personal", [("a", 1.0)] * 1000)
    learn(partition, "personal", [("a", 0.0)] * 200, at_once=True)
    assert partition.registry.models["personal"].derived["0.ridge.level"][0] == 4


def test_the_scale_of_the_rewards_changes_no_choice():
    users, rates = [user for user, _ in in_turn(200, 15)], np.linspace(0.02, 0.2, 6)
    clicks, sales = (
        choices(Recommender("personal", range(6), 0, reward_range=(0, top)), rates, users, 0, 20)
        for top in (20, 20_000)
    )
    assert np.array_equal(clicks, sales)


@pytest.mark.parametrize("users", [300, 3000], ids=["regulars", "first visits"])
@pytest.mark.parametrize("top", [1, 500])
def test_one_user_cannot_move_the_shared_model(users, top):
    recommender = Recommender("personal", range(5), 0, reward_range=(0, top))
    choices(recommender, np.linspace(0.01, 0.05, 5), np.arange(3000) % users)
    before = state_of(recommender).means.rewards.total[0] * top
    for _ in range(1500):
        recommender.reward(recommender.decide("bot", eligible=[0]).id, 1)
    assert state_of(recommender).means.rewards.total[0] * top - before < 0.5  # of one click
    assert recommender.decide("bot").arms == ["0"]  # their own record still counts for them


def test_a_user_who_was_set_aside_is_learned_from_again_once_like_the_rest():
    recommender = Recommender("personal", [0], 0)
    play = partial(choices, recommender)
    play([0.05], range(2000))
    play([1], ["u"] * 1000)
    rounds = state_of(recommender).means.rounds.total
    before = rounds[0]
    play([1], ["u"] * 100)
    assert rounds[0] == before
    play([0.05], ["u"] * 300)
    assert rounds[0] > before


def test_one_id_that_stands_for_everybody_is_never_set_aside():
    recommender = Recommender("personal:adaptive=false", [0], 0)
    choices(recommender, [0.05], ["guest"] * 2000)
    choices(recommender, [1], ["guest"] * 2000)
    assert recommender.scores()["0"] > 0.3


def test_a_model_stored_before_there_was_forgetting_scores_as_if_all_were_recent():
    recommender = Recommender("personal:adaptive=false", range(3), 0)
    choices(recommender, [0.3, 0.4, 0.5], [None] * 2000)
    saved = recommender._saved()
    for label, blocks in saved.sums.items():
        saved.sums[label] = {
            p: b for p, b in blocks.items() if "recent" not in p and "times" not in p
        }
        saved.derived[label] = {}
    assert Recommender._from_saved(saved).scores() == pytest.approx(recommender.scores(), abs=0.02)
