"""Many runs, their baselines and their significance."""

import multiprocessing
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

from evenhand import InvalidInput
from evenhand.experiments import trials
from evenhand.experiments.baselines import baselines, regret_bounds
from evenhand.experiments.significance import p_values
from evenhand.experiments.simulation import simulate
from evenhand.experiments.trials import compare, mean_summary
from evenhand.replay.datasets import load_dataset
from evenhand.replay.experiment import Experiment

COINS = load_dataset("bernoulli:0.7,0.5,0.3,0.1")


def accuracies(dataset, policies, experiment, count):
    results = compare(dataset, policies, experiment, range(count))
    return [mean_summary(each)["accuracy"] for each in results.values()]


def with_payoffs(payoffs, weights=None):
    payoffs, row_users = np.array(payoffs, np.float32), np.zeros(len(payoffs), np.int64)
    return replace(COINS, payoffs=payoffs, row_users=row_users, weights=weights)


@pytest.fixture
def pooled(monkeypatch):
    simulate(COINS, "ucb", Experiment(1))  # compiled once here, not once in each process
    monkeypatch.setattr(trials, "_WORTH_A_POOL", 0)
    monkeypatch.setattr(trials, "_cores", lambda: 2)


def test_a_pool_gives_the_runs_of_one_process(pooled):
    done = []
    results = compare(COINS, ["ucb", "wide=ucb:c=4"], Experiment(500), range(5, 8), done.append)
    for label, policy in [("ucb", "ucb"), ("wide", "ucb:c=4")]:
        alone = [simulate(COINS, policy, Experiment(500), seed).measures for seed in (5, 6, 7)]
        assert [run.measures for run in results[label]] == alone
    assert sum(done) == 3000
    assert not multiprocessing.active_children()


def test_a_mistake_inside_a_pool_comes_out_as_itself(pooled):
    with pytest.raises(InvalidInput, match="from 1 to the 4 eligible arms"):
        compare(COINS, ["ucb"], Experiment(10, slots=5), range(4))
    assert not multiprocessing.active_children()


def test_a_mean_summary_averages_every_figure():
    pair = compare(load_dataset("control"), ["ucb"], Experiment(3000), range(2))["ucb"]
    first, second, mean = pair[0].measures, pair[1].measures, mean_summary(pair)
    assert mean["rounds"] == 3000 and isinstance(mean["rounds"], int)
    assert mean["accuracy"] == pytest.approx((first.accuracy + second.accuracy) / 2)
    assert mean["users"] == (first.users + second.users) / 2
    assert list(mean["user_accuracy"]) == ["p10", "p25", "p50", "p75", "p90"]


def test_exp3_stays_finite_for_a_million_rounds():
    run = simulate(load_dataset("bernoulli:1,0"), "exp3", Experiment(1_000_000))
    assert run.reward[-1] >= 1_000_000 - 2 * np.sqrt(1_000_000 * 2 * np.log(2))  # its bound
    assert run.reward[-1] - run.reward[-2] == run.times[-1] - run.times[-2]


def test_under_drift_the_window_beats_plain_ucb():
    plain, windowed = accuracies(COINS, ["ucb", "sw-ucb"], Experiment(drift=10_000), 5)
    assert windowed > plain


def test_the_papers_policies_land_on_its_figures_for_control():
    policies = ["linucb", "sw-linucb"]
    for name, published in [("control", [1, 0.991]), ("control-truncated", [0.749, 0.746])]:
        found = accuracies(load_dataset(name), policies, Experiment(), 2)
        assert found == pytest.approx(published, abs=0.015)


def test_the_baselines_of_one_item():
    assert baselines(COINS, Experiment()) == pytest.approx(
        {"random play": 0.4, "best single arm": 0.7}
    )
    assert baselines(COINS, Experiment(flip=0.25)) == pytest.approx(
        {"random play": 0.45, "best single arm": 0.6}
    )


def test_baselines_weigh_rows_as_they_are_drawn():
    dataset = with_payoffs([[1, 0], [0, 1]], np.array([0.9, 0.1]))
    assert baselines(dataset, Experiment())["best single arm"] == pytest.approx(0.9)
    assert baselines(dataset, Experiment(in_order=True))["best single arm"] == pytest.approx(0.5)


def test_a_cover_serves_the_minority_that_the_most_liked_items_miss():
    dataset = with_payoffs([[1, 1, 0], [1, 1, 0], [1, 1, 0], [0, 0, 1]])
    assert baselines(dataset, Experiment(slots=2)) == pytest.approx(
        {"random play": 11 / 12, "offline greedy cover": 1, "most liked items": 0.75}
    )


@pytest.mark.parametrize("slots", [2, 3, 6])
def test_a_random_list_earns_the_mean_over_all_lists(slots):
    payoffs = np.random.default_rng(0).random((5, 6))
    missed = [(1 - payoffs[:, list(arms)]).prod(1) for arms in combinations(range(6), slots)]
    found = baselines(with_payoffs(payoffs), Experiment(slots=slots))
    assert found["random play"] == pytest.approx(1 - np.mean(missed))


def test_the_regret_bounds():
    asymptote, bound = regret_bounds(np.array([0.5, 0.5, 0]), np.array([8])).values()
    assert asymptote == pytest.approx(0.5 / np.log(2) * np.log(8))  # kl(0, 1/2) is ln 2
    assert bound == pytest.approx(2 * np.sqrt(8 * 3 * np.log(3)))


def test_pairing_by_seed_finds_a_small_steady_gain():
    luck = np.arange(10.0)
    found = p_values({"a": luck, "b": luck + 0.01, "c": luck})
    assert found["all"] > 0.5
    assert (found["a vs b"], found["a vs c"]) == (pytest.approx(2 / 2**10), 1)


def test_policies_that_never_differ_are_not_told_apart():
    assert p_values({"a": [1, 1], "b": [1, 1]}) == {"all": 1, "a vs b": 1}
