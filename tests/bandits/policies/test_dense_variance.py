"""Each way of working out the variances, against plain numpy."""

import numpy as np
import pytest

from evenhand import Recommender
from evenhand.bandits.join.pending_decision import PendingDecision
from evenhand.bandits.policies.components.dense_variance import MAX_ERROR

FEATURES = 60
MANY = 301  # arms, which are enough to be read from their float32 copies
POLICY = "linucb:alpha=1"


def named(values):
    return {f"x{number}": value for number, value in enumerate(values.tolist())}


def played(arms, contexts, policy=POLICY):
    """Return a recommender that has decided before each reward, so that its copies went stale."""
    recommender = Recommender(policy, range(arms), 0)
    recommender.decide(features=named(np.ones(FEATURES)))
    for number, x in enumerate(contexts):
        recommender.reward(recommender.decide(features=named(x)).id, number % 2)
    return recommender


def assert_as_numpy(recommender, values, rel, intercept=1.0):
    sums = recommender._model.sums[0]
    scores = [*recommender.scores(features=named(values)).values()]
    gram, moment = (sums[f"0.ridge.{name}"][: len(scores)] for name in ("gram", "moment"))
    x = np.zeros(moment.shape[1])
    x[: len(values) + 1] = intercept, *values
    solved = np.linalg.solve(gram + np.eye(len(x)), x)
    assert scores - (solved * moment).sum(axis=1) == pytest.approx(np.sqrt(solved @ x), rel=rel)


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("arms", "rel"), [(7, 1e-10), (MANY, 1e-6)])
def test_requests_of_any_density_get_the_scores_of_a_direct_solve(arms, rel, intercept):
    recommender = played(arms, normal(40, FEATURES), f"{POLICY},intercept={intercept}".lower())
    for length, step in [(FEATURES, 1), (55, 1), (30, 1), (FEATURES, 2), (FEATURES, 5), (0, 1)]:
        values = normal(length) * (np.arange(length) % step == 0)
        assert_as_numpy(recommender, values, rel, intercept)


def test_float32_is_passed_over_where_it_would_lose_the_variance():
    values = 100 + normal(FEATURES)
    recommender = played(MANY, [values] * 5)
    assert_as_numpy(recommender, values, MAX_ERROR / 1000)


def test_copies_follow_a_rebuild_a_reused_row_and_growth():
    recommender, values = played(MANY, normal(40, FEATURES)), normal(FEATURES)
    for change in (
        lambda: recommender.delete_arms(range(MANY)) or recommender.add_arms(range(-MANY, 0)),
        lambda: recommender.reward(recommender.decide(features=named(values)).id, 1),
        lambda: recommender.add_arms(range(100)),
        lambda: recommender.decide(features=named(np.ones(FEATURES + 20))),
    ):
        recommender.scores(features=named(values))
        change()
        assert_as_numpy(recommender, values, 1e-6)


def test_a_restored_copy_scores_exactly_as_the_original(tmp_path):
    original, features = played(MANY, normal(40, FEATURES)), named(normal(FEATURES))
    original.save(tmp_path / "saved")
    restored = Recommender.load(tmp_path / "saved")
    assert restored.scores(features=features) == original.scores(features=features)


@pytest.mark.parametrize(("arms", "length"), [(1, 9), (6, 9), (7, FEATURES), (MANY, FEATURES)])
def test_arms_that_learned_the_same_tie_exactly(arms, length):
    recommender = Recommender(POLICY, range(arms), 0)
    recommender.warm_start(
        {"features": named(x), "arms": [arm], "reward": 1}
        for x in normal(2, length)
        for arm in range(arms)
    )
    assert len({*recommender.scores(features=named(normal(length))).values()}) == 1


def test_choices_and_sums_are_the_same_in_batches_of_any_size():
    def outcome(size):
        recommender = played(MANY, normal(5, FEATURES))
        partition, encode = recommender._partition, recommender._registry.encode_known
        rounds = [
            PendingDecision(recommender._label, partition.row_of(str(user)), encode(named(x)))
            for user, x in enumerate(normal(70, FEATURES))
        ]
        for half in (rounds[:35], rounds[35:]):
            batches = [half[start : start + size] for start in range(0, len(half), size)]
            for batch in batches:
                partition.choose(batch, [1] * len(batch), [None] * len(batch))
            for round_ in half:
                round_.rewards = (float(round_.user % 2),)
            for batch in batches:
                partition.learn(batch)
        sums = recommender._model.sums[0].values()
        return [round_.picks for round_ in rounds], [array.tobytes() for array in sums]

    assert outcome(1) == outcome(2) == outcome(35)
