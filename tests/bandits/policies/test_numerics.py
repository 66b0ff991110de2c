"""Rounding: the linear policies against a precise solve, and every policy at the extremes."""

from decimal import Decimal, localcontext

import numpy as np
import pytest
from scipy.sparse import csr_array

from evenhand import Recommender
from evenhand.bandits.numeric.stored_array import StoredArray
from evenhand.bandits.policies import POLICIES
from evenhand.bandits.policies.components.ridge import LEAST_EIGENVALUE, MAX_DRIFT
from evenhand.bandits.state.saved import write_saved
from evenhand.experiments.simulation import Experiment, simulate
from evenhand.replay.datasets import Dataset

ROUNDS, PROBES = 1500, 10

CONTEXTS = {
    "independent": lambda random: random.uniform(-1e6, 1e6, 3),
    "constant": lambda random: np.array([1e6, 1e6, -1e6]),
    "identical": lambda random: np.repeat(random.uniform(-1e6, 1e6), 3),
    "apart by 3": lambda random: random.uniform(-9e5, 9e5) + random.uniform(-3, 3, 3),
    "apart by 1000": lambda random: random.uniform(-9e5, 9e5) + random.uniform(-1e3, 1e3, 3),
    "like the intercept": lambda random: 1e6 - random.uniform(0, 10, 3),
}


def sample(context):
    """Return the rounds' contexts and rewards, and some more contexts to ask about."""
    random = np.random.default_rng(0)
    xs = np.array([context(random) for _ in range(ROUNDS + PROBES)])
    rewards = (random.random(ROUNDS) < 0.5 + 0.4e-6 * xs[:ROUNDS, 0]).astype(float)
    return xs[:ROUNDS], rewards, xs[ROUNDS:]


def precise(xs, rewards, probes, penalty, diagonal_share=0.0):
    """Return θᵀx and xᵀM⁻¹x at each probe, by Gauss-Jordan elimination to 80 digits."""
    decimals = np.vectorize(Decimal, otypes=[object])
    xs, probes = (decimals(np.insert(rows, 0, 1, axis=1)) for rows in (xs, probes))
    with localcontext(prec=80):
        gram = xs.T @ xs
        matrix = gram + np.diag(Decimal(penalty) + Decimal(diagonal_share) * gram.diagonal())
        rows = np.hstack([matrix, probes.T])
        for i in range(len(matrix)):
            pivot = rows[i] / rows[i, i]
            rows -= np.outer(rows[:, i], pivot)
            rows[i] = pivot
        solved = rows[:, len(matrix) :]
        return np.array([decimals(rewards) @ xs @ solved, (solved * probes.T).sum(0)], float)


def learned(policy, xs, rewards, probes, arm_features=(), in_one_batch=False):
    """Return the estimates and variances, from the indices at widths 0 and 1."""
    indices = []
    for alpha in (0, 1):
        recommender = Recommender(f"{policy}:alpha={alpha},ridge=1", {"a": {"t": arm_features}}, 0)
        log = [
            {"features": {"x": x}, "arms": ["a"], "reward": reward}
            for x, reward in zip(xs.tolist(), rewards, strict=True)
        ]
        if in_one_batch:
            recommender.warm_start(log)
        else:
            for row in log:
                recommender.reward(recommender.decide(features=row["features"]).id, row["reward"])
        indices.append(np.array([recommender.scores(features={"x": x})["a"] for x in probes]))
    return indices[0], (indices[1] - indices[0]) ** 2


def assert_close(found, expected):
    assert found[1] == pytest.approx(expected[1], rel=MAX_DRIFT)
    assert found[0] == pytest.approx(expected[0], abs=0.001)  # a standard error is 0.01 or more


@pytest.mark.parametrize("in_one_batch", [False, True])
@pytest.mark.parametrize("context", CONTEXTS)
def test_large_features_give_the_estimates_and_variances_of_a_direct_solve(context, in_one_batch):
    data = sample(CONTEXTS[context])
    assert_close(learned("linucb", *data, in_one_batch=in_one_batch), precise(*data, penalty=1))


@pytest.mark.parametrize("arm_features", [[], [1e6, 1e6 - 1]])
@pytest.mark.parametrize("context", CONTEXTS)
def test_so_does_the_hybrid(context, arm_features):
    # With one arm, it is a ridge regression whose prior variance is 1/λ + aᵀa.
    data, penalty = sample(CONTEXTS[context]), 1 / (2 + sum(value**2 for value in arm_features))
    assert_close(learned("hybrid-linucb", *data, arm_features), precise(*data, penalty))


def test_differences_that_the_sums_cannot_hold_are_penalised_by_no_more_than_the_floor():
    data = sample(lambda random: random.uniform(-9e5, 9e5) + random.uniform(-0.01, 0.01, 3))
    estimates, variances = learned("linucb", *data)
    plain, floored = precise(*data, 1), precise(*data, 1, diagonal_share=8 * LEAST_EIGENVALUE)
    assert (variances > (1 - MAX_DRIFT) * floored[1]).all()
    assert (variances < (1 + MAX_DRIFT) * plain[1]).all()
    assert estimates == pytest.approx(floored[0], abs=0.001)


@pytest.mark.parametrize("policy", ["linucb", "hybrid-linucb", "personal"])
def test_ordinary_features_never_need_a_rebuild(policy, monkeypatch):
    recommender, random = Recommender(policy, ["a"], 0), np.random.default_rng(0)
    recommender.decide(features={"city": ["0", "1", "2"], "age": 1})
    rebuilt = []
    monkeypatch.setattr(recommender._model, "_rebuild_arms", rebuilt.append)
    for _ in range(5000):
        features = {"city": str(random.integers(3)), "age": random.uniform(18, 90)}
        recommender.reward(recommender.decide(features=features).id, random.random())
    assert not rebuilt


@pytest.mark.parametrize("policy", ["linucb", "hybrid-linucb"])
def test_a_restored_copy_rebuilds_when_the_original_does(policy, tmp_path):
    def play(recommender):
        indices = []
        for number in range(100):
            features = {"x": [1e6, 1e6 - number % 2]}
            recommender.reward(recommender.decide(features=features).id, number % 3 == 0)
            indices.append(recommender.scores(features=features))
        return indices

    original = Recommender(policy, ["a", "b"], 0)
    play(original)
    original.save(tmp_path / "saved")
    assert play(Recommender.load(tmp_path / "saved")) == play(original)


def test_a_file_that_does_not_record_drift_is_rebuilt_as_it_opens(tmp_path):
    recommender = Recommender("linucb", ["a"], 0)
    recommender.reward(recommender.decide().id, 1)
    saved = recommender._saved()
    del saved.derived["linucb"]["0.ridge.drift"]
    saved.derived["linucb"]["0.ridge.theta"] = StoredArray.of(np.full((1, 8), np.nan))
    write_saved(tmp_path / "older", saved)
    assert Recommender.load(tmp_path / "older").scores() == pytest.approx(recommender.scores())


def test_a_simulation_goes_on_learning_after_a_rebuild():
    features = csr_array(1e6 * np.array([[1.0, 1, 1], [1, 1, -1]]))
    payoffs, users = np.array([[0.8, 0.2], [0.2, 0.8]], np.float32), np.zeros(2, int)
    dataset = Dataset("large", ("a", "b"), ("x", "y", "z"), features, payoffs, ("u",), users)
    run = simulate(dataset, "linucb", Experiment(rounds=3000))
    assert run.measures.rounds == 3000
    assert run.expected_reward[-1] / 3000 > 0.78


def test_hashed_features_that_cancel_leave_no_trace():
    cancelling = {f"f{number}": 1e6 / 3 * (-1) ** number for number in range(40)}
    recommender = Recommender("linucb:ridge=1e-6", ["a"], 0, max_columns=64)
    recommender.decide(features={f"named{number}": 1 for number in range(64)})
    placed = np.zeros(97)
    for name, value in cancelling.items():
        [column] = recommender._registry.catalogue.columns.place({name: value})
        placed[column] += value
    recommender.reward(recommender.decide(features=cancelling).id, 1)
    gram = recommender._model.sums[0]["0.ridge.gram"][0, 1:97, 1:97]
    assert np.array_equal(gram, np.outer(placed[1:], placed[1:]))


EXTREME_PARAMETERS = [
    "linucb:ridge=1e-6,delta=5e-324,intercept=false",
    "linucb:ridge=1e9,alpha=1e9",
    "sw-linucb:ridge=1e-6,window=1",
    "lin-thompson:ridge=1e-6,v=1e9",
    "hybrid-linucb:ridge=1e-6",
    "hybrid-linucb:ridge=1e9,intercept=false",
    "tsrc:ridge=1e-6,budget=1,window=1",
    "neural:rate=1e9,units=1,epsilon=0",
    "personal:alpha=1e9,memory=1",
    "epsilon-greedy:c=1e9",
    "sw-ucb:window=2,c=1e9",
    "portfolio:accuracy=5e-324,individual=0,diversity=1e9",
]
EXTREME_VALUES = [1e6, -1e6, 1e6 - 1e-3, 1e-300, -5e-324, 0, 1]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("policy", [*POLICIES, *EXTREME_PARAMETERS])
def test_extreme_events_leave_the_state_finite_and_the_choice_a_fair_draw(policy):
    random = np.random.default_rng(0)

    def features(names):
        chosen = random.choice(names, random.integers(5), replace=False)
        return {f"f{name}": float(random.choice(EXTREME_VALUES)) for name in chosen}

    def reward():
        return float(random.choice([0, 1, 5e-324, 1e-300, 1 - 2**-53]))

    arms = {arm: features(4) for arm in "abcd"}
    recommender = Recommender(policy, arms, 0, max_columns=4)  # so that most features are hashed
    for _ in range(3):
        recommender.warm_start(
            {"features": features(40), "arms": [arm], "reward": reward(), "propensities": [5e-324]}
            for arm in "abcd" * 5
        )
        for number in range(60):
            eligible, context = random.choice([*arms], 3, replace=False).tolist(), features(40)
            decision = recommender.decide(number % 5, context, eligible=eligible, slots=2)
            assert len({*decision.arms} & {*eligible}) == 2
            recommender.reward(decision.id, {arm: reward() for arm in decision.arms})
            x = recommender._registry.encode_known(context)
            indices, chances = recommender._policy_partition.consider(x, 0, np.arange(4))
            assert not np.isnan(indices).any()
            assert chances.sum() == pytest.approx(1)
        model = recommender._model
        for path, array in (
            model.derived | model.sums[0] | recommender._policy_partition._own
        ).items():
            is_time = path.endswith("published")  # which is minus infinity if none was given
            assert array.dtype != float or is_time or np.isfinite(array).all(), path
        recommender.add_arms(arms)  # which rebuilds them
