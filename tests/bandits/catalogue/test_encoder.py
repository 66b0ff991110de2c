import sys

import numpy as np
import pytest

from evenhand.bandits.catalogue.columns import ColumnsNeeded, FeatureColumns
from evenhand.bandits.catalogue.encoder import FeatureEncoder
from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.inputs.features import FeatureRules
from evenhand.bandits.numeric.cells import CELL

NO_RULES = FeatureRules()


def test_long_names_are_not_kept_in_memory():
    key = "k" * int(1e5)
    encoder, references = FeatureEncoder(FeatureColumns(10), NO_RULES), sys.getrefcount(key)
    encoder.encode({key: None})
    assert sys.getrefcount(key) == references


def encode_growing(encoder, columns, features):
    try:
        return np.frombuffer(encoder.encode(features), CELL)
    except ColumnsNeeded as new:
        for name in new.names:
            columns.add(name)
        return np.frombuffer(encoder.encode(features), CELL)


def test_remembered_cells_equal_fresh_ones():
    columns = FeatureColumns(256)
    encoder, features = FeatureEncoder(columns, NO_RULES), {"a": 2, "b": "x", "c": 0, "d": None}
    for extra in ({}, {}, {"list": []}):
        cells = encode_growing(encoder, columns, features | extra)
        assert cells.tolist() == [(0, 1.0), (1, 2.0), (2, 1.0)]


def test_what_only_looks_like_a_mapping_is_refused_even_once_its_names_are_known():
    class Series(list):
        def items(self):
            return iter(self)

    columns = FeatureColumns(256)
    columns.add("a")
    with pytest.raises(InvalidInput, match="got Series"):
        FeatureEncoder(columns, NO_RULES).encode(Series([("a", 1)]))


def test_endless_strings_share_a_bounded_number_of_columns():
    columns = FeatureColumns(10)
    encoder = FeatureEncoder(columns, NO_RULES)
    used = {encode_growing(encoder, columns, {"session": str(n)})[1][0] for n in range(2000)}
    assert used == set(range(1, 11 + 32)) and columns.width() == 11 + 32
    assert len(columns.names) == 11 and columns.hashed_values == 1990
    flood = encode_growing(encoder, columns, {f"n{n}": 1e6 for n in range(5000)})
    assert len(flood) <= columns.width() and flood["value"].max() == 1e6


@pytest.mark.parametrize("value", [0.25, -1e6, 0.0, 1e6 + 1, np.inf, np.nan])
@pytest.mark.parametrize("name", ["plain", "ignored", "logged", "hashed"])
def test_a_lone_number_is_packed_as_it_is_beside_a_list(name, value):
    def outcome(features):
        columns = FeatureColumns(4)
        columns.extend(["plain", "ignored", "logged", "log(logged)"])
        try:
            return FeatureEncoder(columns, FeatureRules(("ignored",), ("logged",))).encode(features)
        except InvalidInput as error:
            return str(error)

    assert outcome({name: value}) == outcome({name: value, "list": []})
