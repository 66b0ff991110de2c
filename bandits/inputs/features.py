"""Features without a schema: checking them, and naming their columns."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import msgspec
import xxhash

from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.inputs.plain import ALREADY_PLAIN, plain
from evenhand.bandits.inputs.vectors import as_vector, project

MAX_DEPTH = 8
MAX_VALUE = 1e6  # beyond this, a rank-one update of the inverse loses its precision

_LONGEST_NAME = 200
KEPT_OF_NAME = _LONGEST_NAME - 17  # of a longer name, before the hash of it all
_LONGEST_PREFIX = 400  # up to here, hashing each name afresh is the quicker way
# Built once, with the plain types first: these checks are most of the cost of flattening.
_NUMBERS, _LISTS, _MAPPINGS = (int, float), (list, tuple), (dict, Mapping)
_NAMED = (str, *_MAPPINGS)
# Python's stand-in for a byte that did not decode. Once in the state, it could never be stored.
SURROGATE = re.compile("[\ud800-\udfff]")


class FeatureRules(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The `[features]` table: names to drop, and names whose size calls for a logarithm."""

    ignore: tuple[str, ...] = ()
    log: tuple[str, ...] = ()


class VectorColumns(Protocol):
    """Where long lists of numbers go."""

    vector_width: int  # a list of no more numbers than this keeps a column for each
    vector_length: float
    projections: Mapping[str, Sequence[str]]  # the names of each one's sums, by what seeds it

    def projects(self, name: str) -> bool: ...


def flatten(
    features: Mapping[str, Any], rules: FeatureRules, vectors: VectorColumns | None = None
) -> dict[str, float]:
    """Check features, and return the non-zero ones by column name.

    Without `vectors`, every number of a list has a name of its own.

    >>> flatten({"age": 31, "likes": ["jazz"], "home": {"city": "Angers"}}, FeatureRules())
    {'age': 31.0, 'likes=jazz': 1.0, 'home.city=Angers': 1.0}
    """
    if not isinstance(features, Mapping):
        problem = f"features must be an object (a dict), got {type(features).__name__}"
        raise InvalidInput(problem, "features")
    flat: dict[str, float] = {}
    _flatten("", features, 0, rules, vectors, flat)
    return flat


def signed_log(value: float) -> float:
    return math.log(1 + abs(value)) * (1 if value > 0 else -1)


def is_shortened(name: str) -> bool:
    """Say whether a column's name ends in the hash of a longer one."""
    return len(name) == _LONGEST_NAME and name[KEPT_OF_NAME] == "#"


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
    name: str | _LongName,
    value: Any,
    depth: int,
    rules: FeatureRules,
    vectors: VectorColumns | None,
    flat: dict[str, float],
) -> None:
    if value is None or name in rules.ignore:
        return
    if isinstance(value, str):
        flat[_column_name(name + f"={value}")] = 1.0
    elif isinstance(value, _NUMBERS):
        if name in rules.log and -math.inf < value < math.inf:
            # Another name, so that what was learned on the raw scale is not applied to this one.
            name, value = f"log({name})", signed_log(value)
        if not -MAX_VALUE <= value <= MAX_VALUE:
            if value != value:  # NaN, which is missing
                return
            raise _out_of_range(_column_name(name), value)
        if value:
            flat[_column_name(name)] = float(value)
    elif type(value) not in ALREADY_PLAIN and (like := plain(value)) is not value:
        _flatten(name, like, depth, rules, vectors, flat)
    elif depth >= MAX_DEPTH:
        raise InvalidInput(f"features are nested more than {MAX_DEPTH} deep", "features")
    elif isinstance(value, _LISTS):
        name = _as_prefix(name, rules)
        if (
            vectors
            and len(value) > vectors.vector_width
            and _add_vector(name, value, rules, vectors, flat)
        ):
            return
        for place, item in enumerate(value):
            has_place = type(item) in _NUMBERS or not isinstance(item := plain(item), _NAMED)
            _flatten(
                name + f"[{place}]" if has_place else name, item, depth + 1, rules, vectors, flat
            )
    elif isinstance(value, _MAPPINGS):
        name = _as_prefix(name, rules)
        for key, inner in value.items():
            _flatten(
                name + f".{key}" if depth else str(key), inner, depth + 1, rules, vectors, flat
            )
    else:
        problem = f"feature {_column_name(name)!r} is a {type(value).__name__}, not JSON"
        raise InvalidInput(problem, "features")


def _add_vector(
    name: str | _LongName,
    items: Sequence[Any],
    rules: FeatureRules,
    vectors: VectorColumns,
    flat: dict[str, float],
) -> bool:
    """Add a list to the vectors' columns, or return False if it must be read item by item."""
    start = name if isinstance(name, str) else name.start
    is_ruled = any(rule.startswith(f"{start}[") for rule in (*rules.ignore, *rules.log))
    if is_ruled or not vectors.projects(start) or (numbers := as_vector(items, MAX_VALUE)) is None:
        return False
    if numbers.any():
        for suffix, columns in vectors.projections.items():
            sums = project(
                _column_name(name) + suffix, numbers, len(columns), vectors.vector_length
            )
            for column, value in zip(columns, sums, strict=True):
                if value:
                    flat[column] = flat.get(column, 0.0) + value
    return True


def _as_prefix(name: str | _LongName, rules: FeatureRules) -> str | _LongName:
    """Make a name cheap to extend, unless a rule may have to be compared with the result."""
    if not isinstance(name, str) or len(name) <= _LONGEST_PREFIX:
        return name
    is_ruled = any(rule.startswith(name) for rule in (*rules.ignore, *rules.log))
    return name if is_ruled else _LongName(name[:KEPT_OF_NAME], xxhash.xxh3_64()) + name


def _out_of_range(name: str, value: float) -> InvalidInput:
    shown = "huge" if isinstance(value, int) and abs(value) >= 1e30 else value
    problem = f"feature {name!r} is {shown}, not a number within ±1e6"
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
        return f"{name[:KEPT_OF_NAME]}#{xxhash.xxh3_64_hexdigest(data)}"
    if name.hash is None:
        raise _not_unicode(name.start)
    return f"{name.start}#{name.hash.hexdigest()}"


def _not_unicode(name: str) -> InvalidInput:
    return InvalidInput(f"feature {name!r:.60} is not valid Unicode", "features")
