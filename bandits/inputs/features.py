"""Features without a schema: checking them, naming their columns, and packing them for kernels."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from struct import Struct
from typing import Any

import msgspec
import numpy as np
import xxhash

from evenhand.bandits.errors import InvalidInput

MAX_DEPTH = 8
MAX_VALUE = 1e6  # beyond this, a rank-one update of the inverse loses its precision
HASHED_COLUMNS = 32

# A context is a run of cells: the intercept, then each non-zero feature. Repeats add up.
CELL = np.dtype([("column", "<u4"), ("value", "<f8")])
_pack_cell = Struct("<Id").pack
_INTERCEPT = _pack_cell(0, 1.0)

_LONGEST_NAME = 200
_KEPT = _LONGEST_NAME - 17  # of a longer name, before the hash of it all
_LONGEST_PREFIX = 400  # up to here, hashing each name afresh is the quicker way
_CELLS_REMEMBERED = 4096
# Built once, with the plain types first: these checks are most of the cost of flattening.
_NUMBERS, _LISTS, _MAPPINGS = (int, float), (list, tuple), (dict, Mapping)
_NAMED, _NUMPY = (str, *_MAPPINGS), (np.generic, np.ndarray)
# Python's stand-in for a byte that did not decode. Once in the state, it could never be stored.
SURROGATE = re.compile("[\ud800-\udfff]")


class FeatureRules(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The `[features]` table: names to drop, and names whose size calls for a logarithm."""

    ignore: tuple[str, ...] = ()
    log: tuple[str, ...] = ()


class ColumnsNeeded(Exception):
    """The features are sound, but some of their names have no column yet."""

    def __init__(self, names: list[str]) -> None:
        self.names = names


def flatten(features: Mapping[str, Any], rules: FeatureRules) -> dict[str, float]:
    """Check features, and return the non-zero ones by column name.

    >>> flatten({"age": 31, "likes": ["jazz"], "home": {"city": "Angers"}}, FeatureRules())
    {'age': 31.0, 'likes=jazz': 1.0, 'home.city=Angers': 1.0}
    """
    if not isinstance(features, Mapping):
        problem = f"features must be an object (a dict), got {type(features).__name__}"
        raise InvalidInput(problem, "features")
    flat: dict[str, float] = {}
    _flatten("", features, 0, rules, flat)
    return flat


class _LongName:
    """The start of a long name, and its running hash. Extending it does not read it again.

    Otherwise a long key over a long list would cost the product of their lengths.
    """

    __slots__ = ("hash", "start")

    def __init__(self, start: str, hash: xxhash.xxh3_64 | None) -> None:
        self.start = start
        self.hash = hash  # None if the name is not valid Unicode

    def __add__(self, suffix: str) -> "_LongName":
        if self.hash is None:
            return self
        hash = self.hash.copy()
        try:
            hash.update(suffix.encode())
        except UnicodeEncodeError:
            return _LongName(self.start, None)
        return _LongName(self.start, hash)


def _flatten(
    name: str | _LongName, value: Any, depth: int, rules: FeatureRules, flat: dict[str, float]
) -> None:
    if value is None or name in rules.ignore:
        return
    if isinstance(value, str):
        flat[_column_name(name + f"={value}")] = 1.0
    elif isinstance(value, _NUMBERS):
        if name in rules.log and -math.inf < value < math.inf:
            # Another name, so that what was learned on the raw scale is not applied to this one.
            name, value = f"log({name})", math.log(1 + abs(value)) * (1 if value > 0 else -1)
        if not -MAX_VALUE <= value <= MAX_VALUE:
            raise _out_of_range(_column_name(name), value)
        if value:
            flat[_column_name(name)] = float(value)
    elif isinstance(value, _NUMPY):
        plain = float(value) if isinstance(value, np.floating) else value.tolist()
        _flatten(name, plain, depth, rules, flat)
    elif depth >= MAX_DEPTH:
        raise InvalidInput(f"features are nested more than {MAX_DEPTH} deep", "features")
    elif isinstance(value, _LISTS):
        name = _as_prefix(name, rules)
        for place, item in enumerate(value):
            in_vector = type(item) in _NUMBERS or not isinstance(item, _NAMED)
            _flatten(name + f"[{place}]" if in_vector else name, item, depth + 1, rules, flat)
    elif isinstance(value, _MAPPINGS):
        name = _as_prefix(name, rules)
        for key, inner in value.items():
            _flatten(name + f".{key}" if depth else str(key), inner, depth + 1, rules, flat)
    else:
        problem = f"feature {_column_name(name)!r} is a {type(value).__name__}, not JSON"
        raise InvalidInput(problem, "features")


def _as_prefix(name: str | _LongName, rules: FeatureRules) -> str | _LongName:
    """Make a name cheap to extend, unless a rule may have to be compared with the result."""
    if not isinstance(name, str) or len(name) <= _LONGEST_PREFIX:
        return name
    is_ruled = any(rule.startswith(name) for rule in (*rules.ignore, *rules.log))
    return name if is_ruled else _LongName(name[:_KEPT], xxhash.xxh3_64()) + name


def _out_of_range(name: str, value: float) -> InvalidInput:
    shown = "huge" if isinstance(value, int) and abs(value) >= 1e30 else value
    problem = f"feature {name!r} is {shown}, not a number within ±1e6"
    if value != value:
        return InvalidInput(f"{problem}; a missing value is null (None)", "features")
    remedy = "rescale it, or in a worker's settings list it under `ignore` or `log` in [features]"
    return InvalidInput(f"{problem}; {remedy}", "features")


def _column_name(name: str | _LongName) -> str:
    if isinstance(name, str):
        try:
            data = name.encode()
        except UnicodeEncodeError:
            raise _not_unicode(name) from None
        if len(name) <= _LONGEST_NAME:
            return name
        return f"{name[:_KEPT]}#{xxhash.xxh3_64_hexdigest(data)}"
    if name.hash is None:
        raise _not_unicode(name.start)
    return f"{name.start}#{name.hash.hexdigest()}"


def _not_unicode(name: str) -> InvalidInput:
    return InvalidInput(f"feature {name!r:.60} is not valid Unicode", "features")


class FeatureColumns:
    """Gives each name a column, in order. Past `limit`, new names share hashed ones."""

    def __init__(self, limit: int, hashed: int = HASHED_COLUMNS) -> None:
        self.limit = limit
        self.names = [""]  # column 0 is the intercept
        self.hashed_values = 0
        self._hashed = hashed
        self._index: dict[str, int] = {}

    def width(self, more: Iterable[str] = ()) -> int:
        """Return the number of columns in use, or that would be with `more` names."""
        named = len(self._index) + len({name for name in more if name not in self._index})
        return 1 + (named if named < self.limit else self.limit + self._hashed)

    def add(self, name: str) -> None:
        if name not in self._index and len(self._index) < self.limit:
            self._index[name] = len(self.names)
            self.names.append(name)

    def place(self, flat: Mapping[str, float]) -> dict[int, float]:
        """Return values by column, or raise ColumnsNeeded."""
        index, room = self._index, self.limit - len(self._index)
        if room and (new := [name for name in flat if name not in index]):
            raise ColumnsNeeded(new[:room])
        placed: dict[int, float] = {}
        for name, value in flat.items():
            column = index.get(name)
            if column is None:
                column = 1 + self.limit + xxhash.xxh3_64_intdigest(name.encode()) % self._hashed
                value += placed.get(column, 0.0)
                if not -MAX_VALUE <= value <= MAX_VALUE:
                    value = math.copysign(MAX_VALUE, value)
                self.hashed_values += 1
            placed[column] = value
        return placed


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
                return _INTERCEPT + b"".join(map(self._cells_of, features.items()))
        except (TypeError, ColumnsNeeded):
            pass  # lists and objects cannot be looked up, and new names are wanted all at once
        return _INTERCEPT + self._pack(features)

    def _pack(self, features: Mapping[str, Any]) -> bytes:
        placed = self._columns.place(flatten(features, self._rules))
        return b"".join(map(_pack_cell, placed, placed.values()))


class _CellCache(dict[tuple[str, Any], bytes]):
    """Cells by (name, value). Most features take few values, so most need one lookup."""

    def __init__(self, encoder: FeatureEncoder) -> None:
        self._encoder = encoder

    def __missing__(self, feature: tuple[str, Any]) -> bytes:
        columns = self._encoder._columns
        hashed_before = columns.hashed_values
        cells = self._encoder._pack(dict([feature]))
        is_short = len(f"{feature[0]}{feature[1]}") <= 2 * _LONGEST_NAME
        if is_short and columns.hashed_values == hashed_before:
            if len(self) >= _CELLS_REMEMBERED:
                self.clear()
            self[feature] = cells
        return cells
