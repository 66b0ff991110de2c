import numpy as np
import pytest

from benchmarks.users import has_winner, measure_users, uneven_visits
from evenhand.bandits.metrics.comparison import compare_policies, compare_runs


def policy(rates, visits, seed=0):
    rounds = np.full(len(rates), visits)
    return measure_users(rounds, np.random.default_rng(seed).binomial(rounds, rates))


def test_a_policy_that_serves_everyone_badly_does_not_win_by_its_own_low_threshold():
    good, bad = policy(np.resize([0.0] + [0.6] * 9, 500), 200), policy(np.full(500, 0.025), 200)
    assert bad.unserved_share < good.unserved_share
    found = compare_policies({"good": good, "bad": bad})
    assert (found.best_accuracy, found.fewest_unserved) == ("good", "good")
    assert found.threshold == pytest.approx((good.accuracy + bad.accuracy) / 16)
    assert found.unserved["good"].share == 0.1 and found.unserved["bad"].share > 0.7
    assert [each.judged_users for each in found.unserved.values()] == [500, 500]


def test_two_copies_of_a_frozen_model_seldom_get_a_winner():
    generator = np.random.default_rng(0)
    rounds, rates = uneven_visits(generator, 2000, 60_000), generator.beta(0.7, 6, 2000)
    assert sum(has_winner(generator, rounds, rates) for _ in range(200)) <= 18


def test_a_policy_whose_users_have_had_fewer_rounds_is_not_blamed_for_their_luck():
    rates = np.full(3000, 0.1)
    found = compare_policies({"old": policy(rates, 300), "new": policy(rates, 35)})
    assert found.unserved["old"].interval[1] < found.unserved["new"].interval[0]
    assert found.fewest_unserved is None


def test_a_winner_must_be_ahead_of_every_other_policy():
    good, bad = policy(np.full(500, 0.5), 20), policy(np.full(500, 0.1), 20)
    assert compare_policies({"a": good, "b": bad, "idle": policy([], 0)}).best_accuracy == "a"
    assert compare_policies({"a": good, "b": bad, "c": good}).best_accuracy is None
    assert compare_policies({"a": good}).best_accuracy is None


def test_two_judged_users_name_no_winner():
    found = compare_policies({"few": policy([0.5] * 2, 50), "many": policy([0, 0.5] * 200, 50)})
    assert found.unserved["few"].share == 0 and found.fewest_unserved is None


def test_over_several_runs_a_lead_must_outlast_the_luck_of_learning():
    def runs(*rates):
        return [policy(np.full(2000, rate), 20, seed) for seed, rate in enumerate(rates)]

    steady = runs(0.3, 0.3, 0.3)
    assert compare_runs({"a": runs(0.5), "b": steady[:1]}).best_accuracy == "a"
    assert compare_runs({"a": runs(0.5, 0.25, 0.35), "b": steady}).best_accuracy is None
    found = compare_runs({"a": runs(0.35, 0.35, 0.35), "b": steady})
    assert (found.best_accuracy, found.unserved["a"].judged_users) == ("a", 2000)
