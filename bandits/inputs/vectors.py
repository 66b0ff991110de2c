"""Cutting a long list of numbers, such as an embedding, to a fixed width.

Stored models were learned on this projection, so it must never change. It therefore uses no random
generator of numpy's, and adds in a fixed order.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from types import NoneType
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from evenhand.bandits.inputs.plain import plain

# The names of the columns that all vectors share. A narrower projection uses the first of them.
VECTOR_COLUMNS = tuple(f"(vector)[{place}]" for place in range(24))

_LONGEST_REMEMBERED = 8192
# An arm's vectors are projected twice. The second projection has no columns: only `collaborative`
# reads it, to which 16 numbers would lose a tenth of what an embedding is worth.
SECOND_PROJECTION = tuple(f"(v)[{place}]" for place in range(16))
ARM_SKETCH = VECTOR_COLUMNS[:16] + SECOND_PROJECTION
ARM_SKETCH_LENGTH = 0.125  # of each projection

_ITEMS = (int, float, np.integer, np.floating, np.bool_, NoneType)


def as_vector(items: Sequence[Any], largest: float) -> NDArray[np.float64] | None:
    """Return the items, with 0 for a missing one, if all are numbers within ±`largest`."""
    kinds = set(map(type, items))
    if str not in kinds and not _are_numbers(kinds):
        items = [*map(plain, items)]
        kinds = set(map(type, items))
    if not _are_numbers(kinds):
        return None
    try:
        numbers = np.array([item or 0 for item in items] if NoneType in kinds else items, float)
    except OverflowError:
        return None
    if math.isnan(size := np.abs(numbers).max()):
        numbers[np.isnan(numbers)] = 0
        size = np.abs(numbers).max()
    return numbers if size <= largest else None


def _are_numbers(kinds: set[type]) -> bool:
    return np.timedelta64 not in kinds and all(issubclass(kind, _ITEMS) for kind in kinds)


def project(name: str, numbers: NDArray[np.float64], width: int, length: float) -> list[float]:
    """Add each number, with a sign, to one of `width` sums. Its name and place choose both.

    This keeps lengths and inner products on average. A result that is longer than 1 is cut to
    that, so that a vector weighs no more than one named feature. Then all is scaled by `length`.

    References
    ----------
    Weinberger, Dasgupta, Langford, Smola and Attenberg (2009), arXiv:0902.2206.
    """
    find = _usual_buckets if len(numbers) <= _LONGEST_REMEMBERED else _buckets
    halves = np.bincount(find(name, len(numbers), 2 * width), numbers, 2 * width)
    sums: list[float] = (halves[:width] - halves[width:]).tolist()
    scale = length / max(1.0, math.sqrt(math.fsum(each * each for each in sums)))
    return [each * scale for each in sums]


def _buckets(name: str, count: int, buckets: int) -> NDArray[np.intp]:
    words = random_words(xxhash.xxh3_64_intdigest(name.encode()), count)
    return (words % np.uint64(buckets)).astype(np.intp)


_usual_buckets = lru_cache(16)(_buckets)


def random_words(seed: int, count: int) -> NDArray[np.uint64]:
    """SplitMix64. The kernels' copy would bring numba into every process that reads an event."""
    words = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    words += np.uint64(seed)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        words ^= words >> np.uint64(shift)
        words *= np.uint64(factor)
    words ^= words >> np.uint64(31)
    return words
