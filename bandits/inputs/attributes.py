"""An arm's features as `where` sees them: plain values by name, zeros and falses included."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import xxhash

from evenhand.bandits.inputs.features import MAX_DEPTH
from evenhand.bandits.inputs.plain import plain

Value = str | float  # true is 1, and false is 0
Attributes = dict[str, list[Value]]

_LONGEST_TEXT = 200
_LONGEST_NUMBER_LIST = 32  # a longer one is a vector, which no rule names
_MOST_ZEROS = 512  # as many as the values that are not zero, which `flatten_arm_features` limits


def attributes_of(features: Mapping[str, Any]) -> Attributes:
    """Read features that `flatten` has accepted.

    >>> attributes_of({"sizes": [38, 39], "stock": {"paris": 0}, "shelf": "shoes"})
    {'sizes': [38.0, 39.0], 'stock.paris': [0.0], 'shelf': ['shoes']}
    """
    attributes: Attributes = {}
    zeros = 0
    for name, value in _leaves("", features, 0):
        zeros += value == 0
        if value != 0 or zeros <= _MOST_ZEROS:
            attributes.setdefault(name, []).append(value)
    return attributes


def attributes_from_columns(flat: Mapping[str, float]) -> Attributes:
    """Recover what can be of an arm that an earlier release stored, with its columns alone."""
    attributes: Attributes = {}
    for column, number in flat.items():
        name, is_text, text = column.partition("=")
        attributes.setdefault(name.partition("[")[0], []).append(text if is_text else number)
    return attributes


def as_value(value: Any) -> Value | None:
    """Return text or a finite number in the form that is compared, and None for all else."""
    value = plain(value)
    if isinstance(value, str):
        return shortened(value)
    is_number = isinstance(value, int | float) and abs(value) < 1e300
    return float(value) if is_number and math.isfinite(value) else None


def shortened(text: str) -> str:
    if len(text) <= _LONGEST_TEXT and text.isascii():
        return text
    encoded = text.encode(errors="replace")
    return encoded.decode() if len(text) <= _LONGEST_TEXT else xxhash.xxh3_128_hexdigest(encoded)


def _leaves(name: str, value: Any, depth: int) -> Iterator[tuple[str, Value]]:
    value = plain(value)
    if (leaf := as_value(value)) is not None:
        yield name, leaf
    elif depth >= MAX_DEPTH:
        return
    elif isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _leaves(shortened(f"{name}.{key}" if depth else str(key)), inner, depth + 1)
    elif isinstance(value, list | tuple):
        is_vector = len(value) > _LONGEST_NUMBER_LIST
        for item in () if is_vector and set(map(type, value)) <= {int, float} else value:
            if not is_vector or isinstance(plain(item), str | Mapping):
                yield from _leaves(name, item, depth + 1)
