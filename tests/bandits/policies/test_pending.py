"""Plays whose rewards are still on their way."""

import math

import numpy as np
import pytest

from evenhand import Recommender
from evenhand.bandits.join.pending_decision import PendingDecision
from evenhand.bandits.policies import POLICIES
from evenhand.bandits.policies.kl_ucb import upper_bound
from tests.bandits.policies.test_contract import cluster
from tests.bandits.policies.test_formulas import ALPHA, PROBE, scores, trained

PUBLISHED = [name for name, kind in POLICIES.items() if getattr(kind(), "pending", None) is False]


def share_of_a_new_arm(policy):
    """Return its share of 1,000 decisions that are made before its first reward comes."""
    recommender, draws = Recommender(policy, ["old"], 0), np.random.default_rng(0)
    for _ in range(500):
        recommender.reward(recommender.decide().id, draws.random() < 0.2)
    recommender.add_arms(["new"])
    return np.mean([recommender.decide().arms == ["new"] for _ in range(1000)])


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_papers_policy_counts_them_only_if_asked(name):
    assert 0 < share_of_a_new_arm(f"{name}:pending=true") < 0.6 * share_of_a_new_arm(name)


def test_sw_ucb_counts_them_unless_asked_not_to():
    assert share_of_a_new_arm("sw-ucb") < 0.3 < 0.9 < share_of_a_new_arm("sw-ucb:pending=false")


# A portfolio's `sw-linucb` spreads its plays over both arms on purpose.
@pytest.mark.parametrize(("policy", "most"), [("personal", 0.3), ("portfolio", 0.7)])
def test_our_own_policies_always_count_them(policy, most):
    assert 0 < share_of_a_new_arm(policy) < most


@pytest.mark.parametrize("name", ["ucb", "kl-ucb", "linucb"])
def test_they_narrow_the_bonus_and_leave_the_estimate(name):
    recommender, log = trained(f"{name}:pending=true")
    for _ in range(30):
        recommender.decide(eligible=["1"])
    (plays, means), pending, (estimates, errors) = (
        log.means(),
        np.array([0, 30, 0]),
        log.ridge(PROBE),
    )
    allowed = math.log(201) / (plays + pending)
    expected = {
        "ucb": means + np.sqrt(allowed / 2),
        "kl-ucb": list(map(upper_bound, means, allowed)),
        "linucb": estimates + ALPHA / np.sqrt(errors**-2 + pending / np.count_nonzero(PROBE)),
    }
    assert scores(recommender) == pytest.approx(expected[name])


def test_they_count_in_another_worker_once_it_has_the_share():
    (ours, _), (stand_in, theirs) = cluster("personal", 2), cluster("personal", 2)
    x = ours.registry.encode_known({})
    only_a = np.array([0]).tobytes()
    ours.choose([PendingDecision("personal", -1, x) for _ in range(50)], [1] * 50, [only_a] * 50)
    stand_in.load_sums(ours.dump(all_sums=False, all_private=False)[0])
    theirs.registry.models["personal"].refresh()
    indices, _ = theirs.policies["personal"].consider(x, -1, np.arange(2))
    assert indices[0] < indices[1]
