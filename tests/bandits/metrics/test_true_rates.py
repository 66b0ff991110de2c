import numpy as np
import pytest

from benchmarks.users import POPULATIONS, RANKS, measure_users, uneven_visits
from evenhand import Recommender
from evenhand.bandits.metrics.true_rates import estimate_rates


def percentiles(estimate):
    return np.array([estimate.percentiles[f"p{rank}"] for rank in RANKS])


def holds(estimate, truth):
    ends = np.array([estimate.intervals[f"p{rank}"] for rank in RANKS])
    return bool(np.all((ends[:, 0] <= truth) & (truth <= ends[:, 1])))


@pytest.mark.parametrize("population", POPULATIONS)
def test_the_percentiles_are_found_where_users_own_accuracy_is_zero(population):
    errors = []
    for generator in map(np.random.default_rng, range(5)):
        rates = POPULATIONS[population](generator, 100_000)
        rounds = uneven_visits(generator, 100_000, 1_000_000)
        measures = measure_users(rounds, generator.binomial(rounds, rates))
        assert measures.user_accuracy["p50"] == 0
        errors.append(abs(percentiles(measures.estimate) - np.percentile(rates, RANKS)))
    assert np.median(errors, axis=0).max() <= 0.006


@pytest.mark.parametrize("population", POPULATIONS)
@pytest.mark.parametrize("users", [300, 3000, 100_000])
def test_with_two_visits_each_the_interval_holds_the_truth_or_there_is_none(population, users):
    for generator in map(np.random.default_rng, range(3)):
        rates, rounds = POPULATIONS[population](generator, users), generator.poisson(2, users)
        estimate = measure_users(rounds, generator.binomial(rounds, rates)).estimate
        assert estimate is None if users == 300 else holds(estimate, np.percentile(rates, RANKS))


def test_eight_partitions_give_the_same_as_one():
    generator = np.random.default_rng(0)
    rounds = uneven_visits(generator, 20_000, 500_000)
    reward = generator.binomial(rounds, generator.beta(1, 9, 20_000))
    one, eight = (measure_users(rounds, reward, partitions) for partitions in (1, 8))
    assert one.estimate and one.estimate == eight.estimate
    assert one.user_cells == eight.user_cells and len(one.user_cells) < 1500


def test_users_who_never_return_tell_nothing_of_how_they_differ():
    rounds = np.ones(50_000, int)
    assert measure_users(rounds, np.arange(50_000) % 2).estimate is None


@pytest.mark.parametrize(
    ("rates", "visits"),
    [([1.0] * 3, 50), ([0, 0, 0, 1], 20), ([0.97] * 3, 200), ([0.001] * 999 + [1], 5000)],
    ids=["always", "all or nothing", "nearly always", "a bot among rare clicks"],
)
def test_rates_at_the_ends_of_the_range_are_found_too(rates, visits):
    rates = np.resize(rates, 1000)
    rounds = np.full(1000, visits)
    estimate = measure_users(rounds, np.random.default_rng(0).binomial(rounds, rates)).estimate
    truth = np.percentile(rates, RANKS)
    assert holds(estimate, truth) and percentiles(estimate) == pytest.approx(truth, abs=0.015)


def test_small_rewards_are_not_mistaken_for_rare_clicks():
    """Taken as clicks, rewards of 0.04 would be mostly noise, and the users would seem alike."""
    generator = np.random.default_rng(0)
    recommender = Recommender("random", ["a"], reward_range=(0, 500))
    assert recommender.summary()["estimated_user_accuracy"] is None
    for user in list(range(400)) * 20:
        has_ordered = generator.random() < (0.6 if user % 3 else 0.05)
        recommender.reward(recommender.decide(user).id, 20 * has_ordered)
    summary = recommender.summary()
    found, ends = summary["estimated_user_accuracy"], summary["estimated_user_accuracy_interval"]
    assert [500 * found["p10"], 500 * found["p75"]] == pytest.approx([1, 12], abs=1.2)
    assert ends["p10"][1] < ends["p75"][0]


@pytest.mark.filterwarnings("error")
def test_any_population_gives_ordered_figures_inside_their_intervals():
    for generator in map(np.random.default_rng, range(40)):
        users, scale = int(10 ** generator.uniform(1.5, 4)), 10 ** generator.uniform(-3, 0)
        shapes = 10 ** generator.uniform(-2, 2, 2)
        rounds = generator.geometric(10 ** generator.uniform(-6, -0.1), users)
        reward = generator.binomial(
            rounds, generator.beta(*shapes, users) * generator.choice([1, scale])
        )
        cells = tuple(measure_users(rounds, reward).user_cells)
        if estimate := estimate_rates(cells, generator.choice([1, scale])):
            figures = np.array([*estimate.percentiles.values()])
            low, high = np.transpose([*estimate.intervals.values()])
            assert np.all(np.diff([low, figures, high]) >= 0)
            assert np.all(np.diff([0 * low, low, figures, high, 0 * low + 1], axis=0) >= 0)
