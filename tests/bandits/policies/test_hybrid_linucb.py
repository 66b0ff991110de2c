import numpy as np
import pytest

from benchmarks.new_arms import first_earnings, generated_items
from evenhand import Recommender
from evenhand.bandits.errors import InvalidInput

ALPHA, RIDGE = 0.7, 2.0
POLICY = f"hybrid-linucb:alpha={ALPHA},ridge={RIDGE}"
ARM_FEATURES = {"a": [1.0, 0.0], "b": [0.5, -2.0], "c": [0.0, 0.0]}


def li_algorithm_2(log, arm_features, x):
    """Return each arm's index, line by line as Li et al. (2010) give it, with λ on each arm."""
    d, k = len(x), len(x) * 3
    inv, features = np.linalg.inv, {arm: np.array([1, *a]) for arm, a in arm_features.items()}
    a0, b0 = np.eye(k), np.zeros(k)
    own = {arm: (RIDGE * np.eye(d), np.zeros((d, k)), np.zeros(d)) for arm in arm_features}
    for arm, context, reward in log:
        (a, cross, b), z = own[arm], np.kron(context, features[arm])
        a0 += cross.T @ inv(a) @ cross
        b0 += cross.T @ inv(a) @ b
        a += np.outer(context, context)
        cross += np.outer(context, z)
        b += reward * context
        a0 += np.outer(z, z) - cross.T @ inv(a) @ cross
        b0 += reward * z - cross.T @ inv(a) @ b
    beta, indices = inv(a0) @ b0, {}
    for arm, (a, cross, b) in own.items():
        z, theta = np.kron(x, features[arm]), inv(a) @ (b - cross @ beta)
        s = z @ inv(a0) @ z - 2 * z @ inv(a0) @ cross.T @ inv(a) @ x + x @ inv(a) @ x
        s += x @ inv(a) @ cross @ inv(a0) @ cross.T @ inv(a) @ x
        indices[arm] = z @ beta + x @ theta + ALPHA * np.sqrt(s)
    return indices


def described(arm_features):
    return {arm: {"t": values} for arm, values in arm_features.items()}


@pytest.fixture
def trained():
    random, recommender, log = (
        np.random.default_rng(0),
        Recommender(POLICY, described(ARM_FEATURES)),
        [],
    )
    for _ in range(60):
        context, reward = random.normal(size=3), random.random()
        decision = recommender.decide(
            features={"x": context}, eligible=[random.choice([*ARM_FEATURES])]
        )
        recommender.reward(decision.id, reward)
        log.append((decision.arms[0], np.array([1, *context]), reward))
    return recommender, log


def assert_as_in_paper(recommender, log, arm_features):
    expected = li_algorithm_2(log, arm_features, np.array([1, 0.3, 0, -1]))
    assert recommender.scores(features={"x": [0.3, 0, -1]}) == pytest.approx(expected)


def test_indices_are_those_of_the_paper(trained):
    assert_as_in_paper(*trained, ARM_FEATURES)


def test_shared_part_is_rebuilt_from_the_stored_sums(trained):
    recommender, log = trained
    for array in recommender._model.derived.values():
        array[:] = 0
    recommender.add_arms(described(ARM_FEATURES))  # which rebuilds them
    assert_as_in_paper(recommender, log, ARM_FEATURES)


def test_redescribed_arm_counts_as_if_it_always_had_its_new_features(trained):
    recommender, log = trained
    recommender.add_arms(described({"b": [3.0, 1.0]}))
    assert_as_in_paper(recommender, log, ARM_FEATURES | {"b": [3.0, 1.0]})


def test_new_arms_with_and_without_features_are_scored_as_in_the_paper(trained):
    recommender, log = trained
    arm_features = dict(ARM_FEATURES)
    for number in range(20):  # past 16, some take a row that was padding
        recommender.add_arms(described({f"n{number}": [1, 1]}) if number < 2 else [f"n{number}"])
        arm_features[f"n{number}"] = [1, 1] if number < 2 else [0, 0]
    assert_as_in_paper(recommender, log, arm_features)


def test_shared_matrix_counts_towards_model_memory():
    arms = {"a": {f"t{n}": 1 for n in range(30)}}
    context = {f"x{n}": 1 for n in range(100)}  # (31 × 104)² numbers are 79 MiB
    with pytest.raises(InvalidInput, match="need 80 MiB"):
        Recommender(POLICY, arms, model_memory=20).decide(features=context)


def test_new_items_earn_more_in_their_first_plays_than_under_linucb():
    items = generated_items()
    hybrid, plain = (first_earnings(items, p, 0, midway=1500) for p in ("hybrid-linucb", "linucb"))
    assert hybrid > plain + 0.15  # 120 plays each: the difference has a standard error of 0.06
