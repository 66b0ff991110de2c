"""The linear policies with `half_life`, against a weighted regression."""

import numpy as np
import pytest

from evenhand import Recommender
from evenhand.bandits.state.transfer.partitions import put_model, take_model
from evenhand.bandits.state.transfer.portable_model import PortableModel
from tests.bandits.policies.test_contract import cluster
from tests.bandits.policies.test_formulas import ARMS, PROBE, scores, trained

POLICY = "linucb:alpha=2,half_life=128"  # so that the clock's steps are exact


def learn(partition, policy, rounds, at_once=False):
    """Learn each (arm, reward), with no features."""
    x = partition.registry.encode_known({})
    logged = [partition.logged_round(policy, None, x, [a], None, reward) for a, reward in rounds]
    for batch in [logged] if at_once else ([each] for each in logged):
        partition.learn_logged(batch)


def model_of(partitions):
    derived = partitions[0].registry.models[POLICY].derived
    return np.append(derived["0.ridge.theta"], derived["0.ridge.inverse"])


def test_a_round_loses_half_its_weight_in_a_half_life():
    recommender, log = trained(POLICY, rounds=400)
    roots = 2 ** ((np.arange(400) // 4 * 4 - 400) / 128 / 2)  # it fades in 32 steps
    estimates, errors = log._replace(x=log.x * roots[:, None], rewards=log.rewards * roots).ridge(
        PROBE
    )
    assert scores(recommender) == pytest.approx(estimates + 2 * errors)


def test_partitions_add_up_to_the_same_model_even_when_one_falls_idle():
    draws = np.random.default_rng(0)
    rounds = [("abc"[draws.integers(3 if n < 100 else 2)], draws.random()) for n in range(300)]
    alone, several, moved = cluster(POLICY, 1), cluster(POLICY, 3), cluster(POLICY, 2)
    learn(alone[0], POLICY, rounds)
    for number, round_ in enumerate(rounds):
        learn(several[number % (3 if number < 150 else 2)], POLICY, [round_])
    assert model_of(several) == pytest.approx(model_of(alone))

    model = PortableModel.merged([take_model(each, POLICY) for each in several])
    for partition, part in zip(moved, model.split(np.zeros(0), 2), strict=True):
        put_model(partition, POLICY, part, partition.registry.catalogue.version)
    assert model_of(moved) == pytest.approx(model_of(alone))


@pytest.mark.parametrize("name", ["linucb", "sw-linucb", "lin-thompson", "tsrc", "hybrid-linucb"])
def test_it_gives_up_an_arm_that_has_stopped_paying(name):
    def share_of_the_new_best(policy):
        recommender, hits = Recommender(policy, ARMS[:2], 0), []
        for number in range(1800):
            decision = recommender.decide(eligible=[ARMS[number % 2]] if number < 1200 else None)
            hits.append(decision.arms == ["1"])
            recommender.reward(decision.id, 0.9 if hits[-1] == (number >= 1200) else 0.1)
        return np.mean(hits[-200:])

    assert share_of_the_new_best(f"{name}:half_life=100") > share_of_the_new_best(name) + 0.1
