import numpy as np
import pytest

from evenhand.bandits.metrics.difference import UserSums, difference_interval


def users(generator, count=400):
    rounds = 1.0 + generator.poisson(30 / np.sqrt(np.arange(1, count + 1)))
    return rounds, 1.0 * generator.binomial(rounds.astype(int), generator.beta(1, 4, count))


def test_sums_over_partitions_give_the_variance_over_all_users():
    rounds, reward = users(np.random.default_rng(0))
    sums = UserSums.total(UserSums.of(rounds[n::8], reward[n::8]) for n in range(8))
    mean = reward.sum() / rounds.sum()
    assert sums.mean == pytest.approx(mean)
    assert sums.variance == pytest.approx(((reward - mean * rounds) ** 2).sum() / rounds.sum() ** 2)


def test_rounds_with_no_user_are_independent():
    assert UserSums().with_anonymous(100, 20).variance == pytest.approx(0.2 * 0.8 / 100)


def test_equal_policies_seldom_differ_though_users_come_many_times():
    generator = np.random.default_rng(0)
    pairs = ([UserSums.of(*users(generator)) for _ in range(2)] for _ in range(400))
    intervals = [difference_interval(*pair) for pair in pairs]
    assert 0.02 < np.mean([low > 0 or high < 0 for low, high in intervals]) < 0.08  # 5% ± 3 errors


@pytest.mark.parametrize(("rounds", "reward"), [(0, 0), (29, 15), (1000, 9)])
def test_a_few_users_or_rewards_give_no_interval(rounds, reward):
    few = UserSums().with_anonymous(rounds, reward)
    assert difference_interval(few, few) is None
