"""Finding the arms that match a `where`, with one pass of array operations for each feature."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenhand.bandits.catalogue.arm_table import ArmTable
from evenhand.bandits.inputs.attributes import Attributes, Value, attributes_from_columns
from evenhand.bandits.inputs.rules import Condition
from evenhand.bandits.numeric.layout import Floats, Ints

_MOST_FEATURES = 256  # that are kept indexed; callers may name any number


class _IndexedFeature(NamedTuple):
    rows_by_value: dict[Value, Ints]
    numbers: Floats
    number_rows: Ints


class AttributeIndex:
    """A feature is indexed when a rule first names it, and again after the arms have changed."""

    def __init__(self, arms: ArmTable) -> None:
        self._arms = arms
        self._features: dict[str, _IndexedFeature] = {}

    def clear(self) -> None:
        self._features.clear()

    def attributes(self, arm: str) -> Attributes:
        arms = self._arms
        if arm in arms.attributes:
            return arms.attributes[arm]
        return attributes_from_columns(arms.features.get(arm, {}))

    def matches(self, where: dict[str, Condition]) -> NDArray[np.bool_]:
        """Say of each row whether it meets every condition."""
        meets_all = np.ones(len(self._arms.ids), np.bool_)
        for name, condition in where.items():
            feature, meets = self._feature(name), np.zeros_like(meets_all)
            if condition.any_of is None:
                low = -np.inf if condition.min is None else condition.min
                high = np.inf if condition.max is None else condition.max
                meets[feature.number_rows[(low <= feature.numbers) & (feature.numbers <= high)]] = 1
            for value in feature.rows_by_value.keys() & (condition.any_of or ()):
                meets[feature.rows_by_value[value]] = 1
            meets_all &= meets != condition.negated
        return meets_all

    def _feature(self, name: str) -> _IndexedFeature:
        if name not in self._features:
            if len(self._features) >= _MOST_FEATURES:
                self.clear()
            rows: dict[Value, list[int]] = defaultdict(list)
            for arm in self._arms.features:
                for value in self.attributes(arm).get(name, ()):
                    rows[value].append(self._arms.row_of[arm])
            pairs = [(v, row) for v, held in rows.items() if isinstance(v, float) for row in held]
            self._features[name] = _IndexedFeature(
                {value: np.array(held) for value, held in rows.items()},
                np.array([number for number, _ in pairs]),
                np.array([row for _, row in pairs], np.int64),
            )
        return self._features[name]
