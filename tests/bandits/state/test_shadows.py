import numpy as np
import pytest

from benchmarks.intervals import shadow_run
from evenhand.bandits.catalogue.catalogue import Catalogue
from evenhand.bandits.catalogue.change import CatalogueChange
from evenhand.bandits.join.pending_decision import PendingDecision
from evenhand.bandits.join.reward_join import JoinConfig, RewardJoin
from evenhand.bandits.metrics.off_policy.shadow_estimate import ShadowEstimate
from evenhand.bandits.metrics.off_policy.weighted_sums import WeightedSums
from evenhand.bandits.policies.spec import parse_spec
from evenhand.bandits.state.model_registry import ModelRegistry
from evenhand.bandits.state.partition import Partition
from evenhand.bandits.state.shadows import ShadowPolicies


def test_the_interval_holds_what_a_learning_shadow_would_have_earned():
    runs = [shadow_run(seed, "linucb:explore=0.4", "personal", 0.2, 1500) for seed in range(30)]
    assert not any(estimate.doubt for estimate, _ in runs)
    assert (
        sum(estimate.reward.low <= truth <= estimate.reward.high for estimate, truth in runs) >= 26
    )
    errors = [estimate.reward.value - truth for estimate, truth in runs]
    assert abs(np.mean(errors)) < 3 * np.std(errors) / np.sqrt(len(errors))


@pytest.mark.parametrize(
    ("rewards", "weights", "doubt"),
    [
        ([], [], "explore=0.1"),
        ([0, 1] * 60, [2, 0] * 60, "fewer than 100"),
        ([0] * 500 + [1], [1] * 501, "Too few"),
        ([0, 1] * 500, [1, 1, 1, 0] * 250, "seldom or never"),
    ],
)
def test_it_says_why_it_cannot_tell(rewards, weights, doubt):
    estimate = ShadowEstimate.of(WeightedSums.of(np.array(rewards), np.array(weights)))
    assert estimate.reward is estimate.gain is None and doubt in estimate.doubt


def test_a_shadow_that_chooses_as_the_server_does_is_not_ahead_of_it():
    gain = WeightedSums.of(np.arange(100) < 21, np.ones(100)).gain()
    assert gain.low < 0 < gain.high


@pytest.mark.parametrize("shadow", ["linucb", "personal"])
def test_a_shadow_does_not_take_hits_that_are_owed_to_knowing_the_user_for_merit(shadow):
    """Each user likes one of two arms, so either earns a half. `personal` nearly always hits."""
    registry = ModelRegistry(Catalogue())
    model = registry.add_model(parse_spec("server=personal:explore=0.2"))
    learner = registry.add_model(parse_spec(f"shadow={shadow}"))
    registry.apply([CatalogueChange(offer=["0", "1"])])
    partition = Partition(registry, RewardJoin(JoinConfig(1, 1)), seed=0)
    shadows = ShadowPolicies(partition, {"shadow": WeightedSums()}, seed=0)
    x, _ = registry.prepare(model, {})
    for user in [*range(20)] * 150:
        round_ = PendingDecision("server", partition.row_of(str(user)), x)
        partition.choose([round_], [1], [None])
        shadows.watch(round_, model.offered)
        round_.rewards = (float(round_.arms == (str(user % 2),)),)
        partition.learn([round_])
        shadows.learn([round_])
    assert shadows.sums["shadow"].mean_reward > 0.85
    if shadow == "linucb":
        assert 500 < learner.sums[0]["0.ridge.gram"][:, 0, 0].sum() < 700  # a fifth of 3,000
        assert learner.derived["0.ridge.theta"][:, 0] == pytest.approx([0.5, 0.5], abs=0.09)
    else:
        assert shadows.sums["shadow"].reward().value > 0.9


def test_sums_add_up_and_give_what_the_rounds_themselves_would():
    draws = np.random.default_rng(0)
    rewards = draws.random(300) ** 4
    weights = 0.7 + rewards
    sums = WeightedSums.of(rewards[:100], weights[:100])
    sums += WeightedSums.of(rewards[100:], weights[100:])
    value = weights @ rewards / weights.sum()
    terms = value + weights * (rewards - value) / weights.mean()
    margin = 1.959964 * terms.std(ddof=1) / np.sqrt(300)
    reward, gain = sums.reward(), sums.gain()
    assert (reward.high, gain.value) == pytest.approx((value + margin, value - rewards.mean()))


def test_the_interval_holds_though_a_few_heavy_rounds_carry_rare_rewards():
    """A third of the shadow's choices are tried one time in 50. Every arm earns 3%."""
    draws, held = np.random.default_rng(0), []
    for _ in range(500):
        differs = draws.random(12_000) < 1 / 3
        weights = np.where(differs, 50 * (draws.random(12_000) < 0.02), 1)
        sums = WeightedSums.of(draws.random(12_000) < 0.03, weights)
        if reward := ShadowEstimate.of(sums).reward:
            held.append(reward.low < 0.03 < reward.high)
    assert len(held) > 100 and np.mean(held) > 0.93
