"""Which column of the models each feature goes to.

A name has a column of its own. Failing that, it is left out if its field is limited, and hashed if
all the named columns are taken. Otherwise the catalogue must change first.

Invariant: once a context can be placed, no later change moves it, because the audit encodes old
decisions with the last catalogue. So a limited field gains no column. And once the named columns
are taken, no field is limited and the vectors' columns are not added.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import islice
from operator import itemgetter

import xxhash

from evenhand.bandits.catalogue.field_shares import FieldShares, fields_of
from evenhand.bandits.inputs.features import KEPT_OF_NAME, MAX_VALUE, is_shortened
from evenhand.bandits.inputs.vectors import ARM_SKETCH_LENGTH, SECOND_PROJECTION, VECTOR_COLUMNS

_UNPLACED = frozenset(SECOND_PROJECTION)


class ColumnsNeeded(Exception):
    """The features are sound, but some of their names have no column yet."""

    def __init__(self, names: list[str], request: Collection[str]) -> None:
        self.names = names
        self.request = request  # all its names


class FeatureColumns:
    """The columns of contexts: `limit` named ones, those of vectors, and then the hashed ones."""

    hashed_width = 32
    vector_width = 24
    vector_length = 1.0
    projections: Mapping[str, Sequence[str]] = {"": VECTOR_COLUMNS}

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.names = [""]  # column 0 is the intercept
        self.limited: dict[str, None] = {}  # fields, in order
        self.hashed_values = 0
        self._index: dict[str, int] = {}
        self._named = 0
        self._vector_names = dict.fromkeys(VECTOR_COLUMNS[: self.vector_width])
        self._has_vectors = False
        self.lists: set[str] = set()  # those that keep a column for each place, however long

    def width(self, more: Iterable[str] = ()) -> int:
        """Return the number of columns in use, or that would be with `more` names."""
        new = {name for name in more if name not in self._index and not self._is_limited(name)}
        named = self._named + len(new.difference(self._vector_names))
        opens = self._may_add_vectors() and not new.isdisjoint(self._vector_names)
        vectors = self.vector_width if self._has_vectors or opens else 0
        return 1 + vectors + (named if named < self.limit else self.limit + self.hashed_width)

    def extend(self, names: Iterable[str], limited: Iterable[str] = ()) -> None:
        """Give these names columns, as far as they may have them, and then limit these fields."""
        had_room = self._named < self.limit
        for name in names:
            self.add(name)
        if had_room:
            self.limited |= dict.fromkeys(limited)

    def add(self, name: str) -> None:
        if name in self._index:
            return
        if name in self._vector_names:
            if self._may_add_vectors():
                self._has_vectors = True
                self._append(self._vector_names)
        elif self._named < self.limit and not self._is_limited(name):
            self._named += 1
            self._append([name])
            if not self._has_vectors and ("[" in name or is_shortened(name)):
                self.lists.add(_list_of(name))

    def share_out(self, needed: ColumnsNeeded) -> tuple[list[str], list[str]]:
        """Return which of the new names should get columns, and which fields be limited."""
        names = needed.names
        vectors = [name for name in names if name in self._vector_names][:1]
        held = (name for name in self._index if name not in self._vector_names)
        shares = FieldShares(self.limit, held, needed.request)
        limited: dict[str, None] = {}

        def fits(name: str) -> bool:
            if name in self._vector_names:
                return False
            if field := shares.used_up(name):
                limited[field] = None
            else:
                shares.count(name)
            return not field

        return [*vectors, *islice(filter(fits, names), self.limit - self._named)], list(limited)

    def projects(self, name: str) -> bool:
        """Say whether a long list of numbers with this name goes to the vectors' columns."""
        return (self._has_vectors or self._may_add_vectors()) and _list_of(name) not in self.lists

    def own_column(self, name: str) -> int | None:
        return self._index.get(name)

    def place(self, flat: Mapping[str, float], skip_new: bool = False) -> dict[int, float]:
        """Return values by column. Unless new names are to be skipped, raise ColumnsNeeded."""
        index, has_room = self._index, self._named < self.limit
        placed: dict[int, float] = {}
        new = []
        for name, value in flat.items():
            if (column := index.get(name)) is not None:
                placed[column] = value
            elif self._is_limited(name):
                continue
            elif has_room:
                new.append(name)
            else:
                digest = xxhash.xxh3_64_intdigest(name.encode())
                column = len(self.names) + digest % self.hashed_width
                value += placed.get(column, 0.0)
                placed[column] = (
                    value if abs(value) <= MAX_VALUE else math.copysign(MAX_VALUE, value)
                )
                self.hashed_values += 1
        if new and not skip_new:
            raise ColumnsNeeded(new, flat)
        return placed

    def _append(self, names: Iterable[str]) -> None:
        for name in names:
            self._index[name] = len(self.names)
            self.names.append(name)

    def _is_limited(self, name: str) -> bool:
        if not self.limited or name in self._vector_names:
            return False
        return not self.limited.keys().isdisjoint(map(itemgetter(0), fields_of(name)))

    def _may_add_vectors(self) -> bool:
        return self._named < self.limit


class ArmFeatureColumns(FeatureColumns):
    """The columns of arms' own features. Nothing that is stored is numbered by them."""

    hashed_width = 8
    vector_width = 16
    # A longer one adds more to a new arm's bonus than to its estimate; see docs/catalogue.md.
    vector_length = ARM_SKETCH_LENGTH
    projections: Mapping[str, Sequence[str]] = {
        "": VECTOR_COLUMNS[:vector_width],
        "#": SECOND_PROJECTION,
    }

    def __init__(self) -> None:
        super().__init__(31)

    def count_hashed(self, flat: Mapping[str, float]) -> int:
        return sum(name not in self._index for name in flat.keys() - _UNPLACED)

    def _is_limited(self, name: str) -> bool:
        return name in _UNPLACED or super()._is_limited(name)

    def _may_add_vectors(self) -> bool:
        return True


def _list_of(name: str) -> str:
    return name[:KEPT_OF_NAME].partition("[")[0]
