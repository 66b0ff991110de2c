"""Packing a context's features for kernels."""

from collections.abc import Callable, Mapping
from typing import Any

from evenhand.bandits.catalogue.columns import ColumnsNeeded, FeatureColumns
from evenhand.bandits.inputs.features import MAX_VALUE, FeatureRules, flatten
from evenhand.bandits.numeric.cells import INTERCEPT, pack_cell

_CELLS_REMEMBERED = 4096
_LONGEST_REMEMBERED = 400  # characters of a name and its value


class FeatureEncoder:
    """Turns features into packed cells."""

    def __init__(self, columns: FeatureColumns, rules: FeatureRules) -> None:
        self._columns = columns
        self._rules = rules
        self._cells_of: Callable[[tuple[str, Any]], bytes] = _CellCache(self).__getitem__

    def encode(self, features: Mapping[str, Any]) -> bytes:
        """Return the packed context. Raises InvalidInput, or else ColumnsNeeded."""
        try:
            if isinstance(features, dict) and len(features) <= self._columns.limit:
                return INTERCEPT + b"".join(map(self._cells_of, features.items()))
        except (TypeError, ColumnsNeeded):
            pass  # lists and objects cannot be looked up, and new names are wanted all at once
        return INTERCEPT + self._pack(features)

    def encode_known(self, features: Mapping[str, Any]) -> bytes:
        """As `encode`, but leave out the names that have no column yet."""
        try:
            return self.encode(features)
        except ColumnsNeeded:
            return INTERCEPT + self._pack(features, skip_new=True)

    def _pack(self, features: Mapping[str, Any], skip_new: bool = False) -> bytes:
        columns = self._columns
        placed = columns.place(flatten(features, self._rules, columns), skip_new)
        return b"".join(map(pack_cell, placed, placed.values()))


class _CellCache(dict[tuple[str, Any], bytes]):
    """Cells by (name, value). Most features take few values, so most need one lookup."""

    __slots__ = ("_columns", "_encoder", "_ruled")

    def __init__(self, encoder: FeatureEncoder) -> None:
        self._encoder = encoder
        self._columns = encoder._columns
        self._ruled = {*encoder._rules.ignore, *encoder._rules.log}

    def __missing__(self, feature: tuple[str, Any]) -> bytes:
        columns, (name, value) = self._columns, feature
        is_number = type(value) is float and 0 < abs(value) <= MAX_VALUE and name not in self._ruled
        if is_number and (column := columns.own_column(name)):
            cells = pack_cell(column, value)  # measurements seldom repeat, so this must be quick
        else:
            before, cells = columns.hashed_values, self._encoder._pack({name: value})
            # A hashed value is counted each time that it comes.
            if columns.hashed_values != before or len(f"{name}{value}") > _LONGEST_REMEMBERED:
                return cells
        if len(self) >= _CELLS_REMEMBERED:
            self.clear()
        self[feature] = cells
        return cells
