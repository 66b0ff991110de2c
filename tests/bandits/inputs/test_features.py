import math

import numpy as np
import pytest
import xxhash

from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.inputs.features import FeatureRules, flatten

NO_RULES = FeatureRules()


def nested(depth):
    return {"a": nested(depth - 1) if depth > 1 else 1}


def test_every_kind_of_value_gets_its_column():
    features = {
        "age": 31,
        "city": "Angers",
        "likes": ["jazz", "chess", "jazz"],
        "member": True,
        "banned": False,
        "home": {"rooms": 2.5},
        "phone": None,
        "embedding": np.array([0.5, 0, -1]),
        "parts": [{"kind": "x"}, {"size": np.longdouble(2)}],
    }
    assert flatten(features, NO_RULES) == {
        "age": 31,
        "city=Angers": 1,
        "likes=jazz": 1,
        "likes=chess": 1,
        "member": 1,
        "home.rooms": 2.5,
        "embedding[0]": 0.5,
        "embedding[2]": -1,
        "parts.kind=x": 1,
        "parts.size": 2,
    }


@pytest.mark.parametrize("value", [1e200, 1767225600, -1e7, math.inf, [10**5000], b"1"])
def test_a_value_that_would_spoil_the_model_is_refused_by_name(value):
    with pytest.raises(InvalidInput, match=r"'when\.at\b"):
        flatten({"when": {"at": value}}, NO_RULES)


def test_nesting_stops_at_eight():
    assert list(flatten(nested(8), NO_RULES)) == [".".join("a" * 8)]
    with pytest.raises(InvalidInput, match="8 deep"):
        flatten(nested(9), NO_RULES)


def test_rules_drop_and_rescale():
    rules = FeatureRules(ignore=("time", "request"), log=("debt",))
    features = {"time": 1767225600, "request": {"id": "x"}, "debt": 1 - math.e**20}
    assert flatten(features, rules) == {"log(debt)": pytest.approx(-20)}


@pytest.mark.parametrize("length", [1, 190, 197, 200, 201, 399, 400, 401, 5000])
@pytest.mark.parametrize("letter", ["k", "é"])
def test_a_long_name_is_its_start_and_the_hash_of_it_all(letter, length):
    def column(name):
        digest = xxhash.xxh3_64_hexdigest(name.encode())
        return name if len(name) <= 200 else f"{name[:183]}#{digest}"

    key = letter * length
    features = {key: [2, [3], "x", {key: [4], "drop": 5, "big": math.e - 1}]}
    kept = {f"{key}[0]": 2, f"{key}[1][0]": 3, f"{key}=x": 1, f"{key}.{key}[0]": 4}
    plain = kept | {f"{key}.drop": 5, f"{key}.big": math.e - 1}
    assert flatten(features, NO_RULES) == {column(name): value for name, value in plain.items()}
    rules = FeatureRules(ignore=(f"{key}.drop",), log=(f"{key}.big",))
    ruled = kept | {f"log({key}.big)": 1}
    assert flatten(features, rules) == {column(name): value for name, value in ruled.items()}


def test_a_long_key_over_a_long_list_is_read_once():
    class Key(str):
        def __str__(self):
            return self

        def __add__(self, _):
            raise AssertionError("the whole key was copied for an item")

        __format__ = __add__

    assert len(flatten({Key("k" * 100_000): [1] * 1000}, NO_RULES)) == 1000


@pytest.mark.parametrize("key", ["\udce9", "k" * 999 + "\udce9"], ids=["short", "long"])
def test_a_name_that_is_not_unicode_is_refused_only_if_it_would_be_a_column(key):
    assert flatten({key: [0, None]}, NO_RULES) == {}
    with pytest.raises(InvalidInput, match="Unicode"):
        flatten({key: [1]}, NO_RULES)
