"""Contexts, feedback, features and Personalizer's bodies."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from evenhand import Recommender
from evenhand.agents.gateway import personalizer
from evenhand.agents.gateway.middleware import decode_body
from evenhand.bandits.inputs.features import MAX_VALUE, FeatureRules, flatten
from evenhand.streams.events import (
    DecisionEvent,
    decode_context,
    decode_decision,
    decode_feedback,
    encode,
    key_of,
)
from tests.fuzz.strategies import altered, examples, json_like, unless_refused, values

FEATURES = {"age": 31, "likes": ["jazz"], "home": {"city": "Angers"}, "vector": [0.5, -1]}
CONTEXT = {
    "id": "e1",
    "user": 7,
    "features": FEATURES,
    "eligible": ["a", 2, {"id": "c", "features": {"price": 3}}],
    "slots": 2,
    "deferred": False,
    "meta": {"page": [1]},
}
LOGGED = {"log": "l", "row": 0, "policies": ["p"], "arms": ["a"], "propensities": [0.5]}
FEEDBACK = [
    {"id": "e1", "user": "u", "reward": 1, "type": "reward"},
    {"id": 1, "rewards": {"a": 1, "b": 0.5}},
    {"user": "u", "type": "forget"},
    {"id": 1, "type": "logged", "reward": 1, "logged": LOGGED | {"features": FEATURES}},
]
RANK = {
    "contextFeatures": [{"user": {"id": "u"}}, FEATURES],
    "actions": [{"id": "a", "features": [{"price": 3}]}, {"id": "b"}, {"id": "c"}],
    "excludedActions": ["c"],
    "eventId": "e1",
    "deferActivation": True,
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


def assert_saves_and_loads(recommender, path):
    recommender.save(path)
    scores = Recommender.load(path).scores()
    assert scores == recommender.scores() and np.isfinite(list(scores.values())).all()


def serve(event, path):
    """Decide as a worker would, and check that the decision's echo can be read."""
    if not (context := unless_refused(decode_context, event)):
        return
    assert key_of(context)
    recommender, features = Recommender(arms=["a", "b"], seed=0), context.features or {}
    request = {"id": context.id, "eligible": context.eligible, "slots": context.slots}
    if made := unless_refused(recommender.decide, context.user, features, **request):
        choice = (made.id, made.user, made.policy, tuple(made.arms), tuple(made.propensities))
        decision = DecisionEvent(*choice, 0, features, 0, context.eligible, meta=context.meta)
        assert encode(decode_decision(encode(decision))) == encode(decision)
        assert recommender.reward(made.id, {made.arms[0]: 1})
    assert_saves_and_loads(recommender, path)


@examples(100)
@given(event=json_like(CONTEXT))
def test_contexts(path, event):
    serve(event, path)


@examples(100)
@given(event=st.sampled_from(FEEDBACK).flatmap(json_like))
def test_feedback(path, event):
    if not (feedback := unless_refused(decode_feedback, event)):
        return
    assert key_of(feedback) and decode_feedback(encode(feedback)) == feedback  # as a gateway sends
    recommender = Recommender(arms=["a", "b"], seed=0)
    earned = feedback.reward if feedback.rewards is None else feedback.rewards
    if logged := feedback.logged:
        row = {"arms": logged.arms, "features": logged.features, "reward": earned}
        unless_refused(recommender.warm_start, [row | {"propensities": logged.propensities}])
    else:
        made = recommender.decide(slots=1 if feedback.rewards is None else 2)
        unless_refused(recommender.reward, made.id, earned)
    assert_saves_and_loads(recommender, path)


PYTHON_VALUES = [
    *(b"x", {1}, (1, "a"), {1: 2}, {None: 1}, 1j, range(3), np.longdouble(1), np.float16("inf")),
    *(np.array(2), np.ones((2, 2)), np.array(["a"]), np.datetime64("2026-01-01"), np.bool(True)),
]


@examples(100)
@example(features={"": 1})
@given(features=altered(FEATURES, values | st.sampled_from(PYTHON_VALUES)))
def test_features(path, features):
    rules = FeatureRules(ignore=("home",), log=("age", "vector[0]"))
    for name, value in (unless_refused(flatten, features, rules) or {}).items():
        assert len(name.encode().decode()) <= 200 and 0 < abs(value) <= MAX_VALUE
    recommender = Recommender(arms=["a", "b"], seed=0, max_columns=4)
    unless_refused(recommender.scores, "u", features)
    unless_refused(recommender.add_arms, {"c": features})
    if made := unless_refused(recommender.decide, "u", features):
        assert recommender.reward(made.id, 1)
    assert_saves_and_loads(recommender, path)


@examples(100)
@given(body=json_like(RANK))
def test_rank_bodies(path, body):
    asked = unless_refused(decode_body, body, personalizer.RankRequest)
    if asked and (context := unless_refused(personalizer.context_of, asked, "user.id")):
        serve(encode(context), path)


@examples(50)
@given(body=json_like({"value": 0.5}))
def test_reward_bodies(body):
    if reward := unless_refused(decode_body, body, personalizer.RewardRequest):
        assert np.isfinite(reward.value)
