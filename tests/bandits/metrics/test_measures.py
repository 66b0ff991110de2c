import numpy as np
import pytest

from evenhand import Recommender
from evenhand.bandits.catalogue.catalogue import Catalogue
from evenhand.bandits.catalogue.change import CatalogueChange
from evenhand.bandits.join.pending_decision import PendingDecision
from evenhand.bandits.metrics.measures import UnservedRule, measure
from evenhand.bandits.metrics.true_rates import PERCENTILES
from evenhand.bandits.policies.spec import parse_spec
from evenhand.bandits.state.model_registry import ModelRegistry
from evenhand.bandits.state.policy_partition import PolicyPartition

CITIES = ["Angers", "Nantes"]


def policy_partitions(count):
    registry = ModelRegistry(Catalogue(), count)
    model = registry.add_model(parse_spec("linucb"))
    registry.apply(
        [CatalogueChange(arms=["a", "b", "c"], columns=[f"city={city}" for city in CITIES])]
    )
    return registry, [PolicyPartition(model, number, 0) for number in range(count)]


def settle(registry, policy_partition, user, arm, reward, period=0):
    x = registry.encode_known({"city": CITIES[user % 2]})
    policy_partition.reserve(user + 1, observations=1, shows=1)
    picks = policy_partition.picks_for([arm], [None])
    policy_partition.learn(
        [PendingDecision("linucb", user, x, arms=(arm,), picks=picks, rewards=(reward,))], period
    )


def test_merged_partitions_give_the_figures_of_the_whole():
    generator, (registry, split) = np.random.default_rng(0), policy_partitions(3)
    users, arms = generator.integers(0, 300, 4000), generator.choice(3, 4000, p=[0.6, 0.3, 0.1])
    rewards = (generator.random(4000) < generator.beta(0.5, 0.5, 300)[users]).astype(float)
    for user, arm, reward in zip(users.tolist(), arms, rewards, strict=True):
        settle(registry, split[user % 3], user, "abc"[arm], reward)
    counts = []
    for number, policy_partition in enumerate(split):
        elsewhere = rewards[users % 3 != number]
        counts.append(
            policy_partition.counts(UnservedRule(), others=(len(elsewhere), elsewhere.sum()))
        )
    found = measure(counts, registry.catalogue, ["city"])

    visits, plays = np.bincount(users), np.bincount(arms)
    accuracies = np.bincount(users, rewards) / visits
    judged = accuracies[visits * rewards.mean() >= 3]
    assert found.accuracy == pytest.approx(rewards.mean())
    assert found.diversity == pytest.approx(1 - plays.std(ddof=1) / plays.mean() / np.sqrt(3))
    exact = np.percentile(accuracies, PERCENTILES, method="inverted_cdf")
    assert list(found.user_accuracy.values()) == pytest.approx(exact, abs=0.001)
    assert (found.users, found.judged_users) == (300, len(judged))
    assert 0 < found.unserved_share == pytest.approx(np.mean(judged <= rewards.mean() / 8))
    nantes = found.segments["city"]["Nantes"]
    assert nantes.accuracy == pytest.approx(rewards[users % 2 == 1].mean())


def test_a_collapse_shows_in_the_recent_figures_and_hardly_in_the_lifetime_ones():
    registry, [policy_partition] = policy_partitions(1)
    for round_ in range(900):
        settle(
            registry, policy_partition, round_ % 10, "abc"[round_ % 3], 1.0, period=round_ // 100
        )
    for round_ in range(40):
        settle(registry, policy_partition, round_ % 10, "a", 0.0, period=9 + round_ // 20)
    lifetime, recent, later = (
        measure([policy_partition.counts(UnservedRule(), *period)], registry.catalogue)
        for period in ((), (10,), (12,))
    )
    assert lifetime.accuracy > 0.95 and lifetime.diversity > 0.9
    assert (recent.rounds, recent.accuracy, recent.user_accuracy["p90"]) == (40, 0, 0)
    assert recent.diversity == pytest.approx(0)
    assert later.rounds == later.users == 0


def test_reward_per_round_sums_a_whole_list_in_the_callers_units():
    recommender = Recommender("random", arms=list("abcdefgh"), reward_range=(-10, 40), seed=1)
    row = recommender.decide("ann", slots=3)
    recommender.reward(row.id, dict(zip(row.arms, (30, 5, -10), strict=True)))
    single = recommender.decide("bob", eligible=[row.arms[0]])
    recommender.reward(single.id, 15)
    summary = recommender.summary()
    assert summary["reward_per_round"] == pytest.approx((25 + 15) / 2)
    assert summary["accuracy"] == pytest.approx((0.8 + 0.5) / 2)
    assert summary["coverage"] == 3 / 8
    recommender.retire_arms([row.arms[0]])
    assert recommender.summary()["coverage"] == 2 / 7
