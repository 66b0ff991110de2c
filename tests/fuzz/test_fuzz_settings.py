"""Settings, from a file and from the environment, and policy specs."""

import json
import os
from unittest.mock import patch

import msgspec
import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from evenhand import Recommender
from evenhand.bandits.policies import POLICIES
from evenhand.bandits.policies.spec import parse_spec, parse_specs
from evenhand.streams.settings import Settings, load_settings
from tests.fuzz.strategies import SCALE, altered, damaged, examples, scalars, unless_refused

SETTINGS = msgspec.json.decode(msgspec.json.encode(Settings())) | {
    "arms": ["a", 2],
    "segments": ["city"],
    "features": {"ignore": ["time"], "log": ["spend"]},
}
WORDS = ["0", "1", "2", ".5", "-1", "1e-6", "1e9", "1e999", "nan", "inf", "null", "9" * 30, "true"]


def as_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(members(value)) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(as_toml, value)) + "]"
    return repr(value) if isinstance(value, float) else json.dumps(value, ensure_ascii=False)


def members(table):
    return [f"{as_toml(k)} = {as_toml(v)}" for k, v in table.items() if v is not None]


def as_file(settings):
    return "\n".join(members(settings)).encode(errors="surrogateescape")


def check_settings(environment):
    with patch.dict(os.environ, environment):
        settings = unless_refused(load_settings)
    if settings:  # a worker writes some of them to Kafka, which JSON must be able to hold
        assert msgspec.json.decode(msgspec.json.encode(settings), type=Settings) == settings
        unless_refused(parse_specs, settings.policy)


@examples(150)
@example(content=b"arms = " + b"[" * 5000)
@given(content=altered(SETTINGS).map(as_file) | damaged(as_file(SETTINGS)))
def test_settings_files(tmp_path, content):
    (tmp_path / "evenhand.toml").write_bytes(content)
    check_settings({"EVENHAND_CONFIG": str(tmp_path / "evenhand.toml")})


@examples(150)
@example(name="wait", words=["\udce9"])
@example(name="segments", words=["\udce9"])
@given(
    name=st.sampled_from(
        [n for n in Settings.__struct_fields__ if not n.endswith(("file", "key"))]
    ),
    words=st.lists(st.sampled_from([*WORDS, *"'\"\\,[", "h:1"]) | scalars.map(str), max_size=2),
)
def test_settings_variables(name, words):
    check_settings({f"EVENHAND_{name.upper()}": " ".join(words).replace("\0", "")})


@st.composite
def specs(draw):
    name = draw(st.sampled_from(list(POLICIES)))
    words = st.sampled_from([*WORDS, "1000", "independent", "linucb", "ucb+random", "portfolio"])
    fields = st.sampled_from(POLICIES[name].__struct_fields__)
    parameters = draw(st.dictionaries(fields, words, max_size=3))
    return f"{name}:{','.join(map('='.join, parameters.items()))}"


@examples(100)
@given(text=specs().map(str.encode).flatmap(damaged))
def test_damaged_policy_specs(text):
    if spec := unless_refused(parse_spec, text.decode(errors="surrogateescape")):
        assert spec.label.encode() and msgspec.json.encode(spec.structure())


@examples(60)
@given(text=specs())
def test_policy_specs(tmp_path, text):
    recommender = unless_refused(Recommender, text, ["a", "b", "c"], 0, model_memory=16)
    if not recommender:
        return
    # Kernels are slow to compile, and each mix of members has its own. A longer run plays more.
    is_played = text.startswith("personal") or (SCALE > 1 and "members" not in text)
    for number in range(12 if is_played else 0):
        if made := unless_refused(recommender.decide, "u", {"x": number, "y": "z"}):
            assert made.propensities[0] is None or 0 < made.propensities[0] <= 1 + 1e-9
            assert recommender.reward(made.id, number % 2)
            assert not np.isnan(list(recommender.scores("u", {"x": 1}).values())).any()
    recommender.save(tmp_path / "model")
    assert Recommender.load(tmp_path / "model").summary() == recommender.summary()
