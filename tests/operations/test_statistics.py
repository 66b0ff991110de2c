import numpy as np
import pytest
from scipy.stats import ttest_rel

from benchmarks.intervals import has_winner
from evenhand.operations.ab_comparison import RewardSample, compare
from evenhand.operations.unserved import over_represented


def sample(rounds, reward, anonymous=(0, 0)):
    users = np.column_stack([rounds, reward]).astype(float)
    return RewardSample(users, *(users.sum(axis=0) + anonymous))


def interval(ours, theirs):
    return compare("a", "b", {"a": ours, "b": theirs}).interval


def test_with_one_round_each_the_interval_is_that_of_a_paired_t_test():
    ours, theirs = np.random.default_rng(0).random((2, 50))
    expected = ttest_rel(ours, theirs).confidence_interval()
    assert interval(sample([1] * 50, ours), sample([1] * 50, theirs)) == pytest.approx(expected)


def test_rounds_with_no_user_count_as_users_who_came_once():
    clicks, first = np.random.default_rng(0).random(200) < 0.4, np.arange(200) < 100
    halves = [sample(half, clicks * half) for half in (first, ~first)]
    anonymous = [sample([], [], (each.rounds, each.reward)) for each in halves]
    assert interval(*anonymous) == pytest.approx(interval(*halves))


@pytest.mark.parametrize("paired", [False, True])
def test_the_interval_covers_the_truth_though_a_users_rounds_are_alike(paired):
    draws, covered = np.random.default_rng(1), 0
    for _ in range(1000):
        taste, visits = draws.beta(0.5, 2, 400), draws.geometric(0.1, 400)  # a mean taste of 0.2
        side = draws.random(400) < 0.5
        ours, theirs = (visits, visits) if paired else (visits * side, visits * ~side)
        low, high = interval(
            sample(ours, draws.binomial(ours, taste)),
            sample(theirs, draws.binomial(theirs, taste / 2)),
        )
        covered += low < 0.1 < high
    assert 929 <= covered <= 971  # 950, within three standard errors


def test_it_is_too_early_with_few_users_or_few_rewards_but_not_with_one_hopeless_policy():
    def side(users, rewarded):
        return sample([], [], (users, rewarded))

    assert interval(side(0, 0), side(500, 100)) is None
    assert interval(side(29, 20), side(500, 400)) is None
    assert interval(side(500, 9), side(500, 1)) is None
    assert interval(side(500, 0), side(500, 50))[1] < 0


def test_a_number_is_named_by_its_side_of_the_median_and_noise_is_not_named():
    draws = np.random.default_rng(0)

    def users(count, ages):
        noise = [{f"noise={n}": 1.0 for n in draws.choice(50, 5)} for _ in range(count)]
        return [each | {"age": float(draws.integers(*ages))} for each in noise]

    [share] = over_represented(users(40, (70, 90)), users(400, (20, 90)))
    assert share.feature.startswith("age > ") and share.unserved == 1
    assert over_represented(users(40, (20, 90)), users(400, (20, 90))) == []
    assert over_represented([{}], [{}]) == []


def test_two_copies_of_a_frozen_model_seldom_get_a_winner():
    assert sum(has_winner(seed, is_frozen=True, rounds=2000) for seed in range(40)) <= 5
