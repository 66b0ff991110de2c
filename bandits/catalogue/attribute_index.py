"""Finding the arms that match a `where`, by bisecting each feature's sorted values."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from evenhand.bandits.catalogue.arm_table import ArmTable, RowMask
from evenhand.bandits.inputs.attributes import Attributes, attributes_from_columns
from evenhand.bandits.inputs.rules import Condition
from evenhand.bandits.numeric.layout import Ints

_MOST_FEATURES = 256  # that are kept indexed; callers may name any number
_MOST_CONDITIONS = 32  # whose answers are kept, at a byte an arm


class _SortedValues:
    """Values in order, each with the row of the arm that has it."""

    def __init__(self, dtype: DTypeLike) -> None:
        self._values, self._rows = np.zeros(0, dtype), np.zeros(0, np.int64)

    def replace(self, is_changed: RowMask, values: list[Any], rows: list[int]) -> None:
        if (is_dropped := is_changed[self._rows]).any():
            self._values, self._rows = self._values[~is_dropped], self._rows[~is_dropped]
        if values:
            new = np.array(values, self._values.dtype)
            order = np.argsort(new, kind="stable")
            places = np.searchsorted(self._values, new[order], "right")
            self._values = np.insert(self._values, places, new[order])
            self._rows = np.insert(self._rows, places, np.array(rows)[order])

    def between(self, low: float, high: float) -> Ints:
        values = self._values
        return self._rows[values.searchsorted(low) : values.searchsorted(high, "right")]


class _IndexedFeature:
    def __init__(self) -> None:
        self.version = -1  # of the arms
        self.numbers = _SortedValues(np.float64)
        self.texts = _SortedValues(np.int64)  # their hashes

    def rows(self, condition: Condition) -> Iterable[Ints]:
        if condition.any_of is None:
            low = -np.inf if condition.min is None else condition.min
            yield self.numbers.between(low, np.inf if condition.max is None else condition.max)
        for value in condition.any_of or ():
            if isinstance(value, str):
                yield self.texts.between(hash(value), hash(value))
            else:
                yield self.numbers.between(value, value)


class AttributeIndex:
    """A feature is indexed when a rule first names it. Later, only changed arms are read again."""

    def __init__(self, arms: ArmTable) -> None:
        self._arms = arms
        self._features: dict[str, _IndexedFeature] = {}
        self._answers: dict[tuple[Any, ...], RowMask] = {}  # the latest used comes last

    def clear(self) -> None:
        self._features.clear()
        self._answers.clear()

    def attributes(self, arm: str) -> Attributes:
        arms = self._arms
        if arm in arms.attributes:
            return arms.attributes[arm]
        return attributes_from_columns(arms.features.get(arm, {}))

    def matches(self, where: dict[str, Condition]) -> RowMask:
        """Say of each row whether it meets every condition. Do not edit the result."""
        first, *others = (self._meets(name, condition) for name, condition in where.items())
        for meets in others:
            first = first & meets
        return first

    def _meets(self, name: str, condition: Condition) -> RowMask:
        values = None if condition.any_of is None else tuple(condition.any_of)
        key = self._arms.version, name, values, condition.min, condition.max, condition.negated
        if (meets := self._answers.pop(key, None)) is None:
            meets = np.full(len(self._arms.ids), condition.negated)
            for rows in self._feature(name).rows(condition):
                meets[rows] = not condition.negated
            if len(self._answers) >= _MOST_CONDITIONS:
                del self._answers[next(iter(self._answers))]
        self._answers[key] = meets
        return meets

    def _feature(self, name: str) -> _IndexedFeature:
        if name not in self._features:
            if len(self._features) >= _MOST_FEATURES:
                self.clear()
            self._features[name] = _IndexedFeature()
        feature = self._features[name]
        if feature.version != self._arms.version:
            self._update(name, feature)
        return feature

    def _update(self, name: str, feature: _IndexedFeature) -> None:
        arms = self._arms
        changed = arms.changed_since(feature.version)
        numbers, number_rows, texts, text_rows = [], [], [], []
        for row in changed.tolist():
            for value in self.attributes(arms.ids[row]).get(name, ()):
                if isinstance(value, str):
                    texts.append(hash(value))
                    text_rows.append(row)
                else:
                    numbers.append(value)
                    number_rows.append(row)
        is_changed = np.zeros(len(arms.ids), np.bool_)
        is_changed[changed] = True
        feature.numbers.replace(is_changed, numbers, number_rows)
        feature.texts.replace(is_changed, texts, text_rows)
        feature.version = arms.version
