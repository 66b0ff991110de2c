"""Vectors of a fixed width that stand for arms. Stored weights rest on them: they never change.

They follow from names and not from rows, so a model still holds when its arms are numbered anew.
"""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import chain, filterfalse, repeat

import numpy as np
import xxhash

from evenhand.bandits.inputs.vectors import ARM_SKETCH, ARM_SKETCH_LENGTH, random_words
from evenhand.bandits.numeric.layout import Floats

FEATURE_WIDTH = len(ARM_SKETCH)
ID_WIDTH = 8

_IN_SKETCH = frozenset(ARM_SKETCH)


def feature_vectors(features: Sequence[Mapping[str, float]]) -> Floats:
    """Give each named feature a direction of its own, add the embedding, and cut to length 1."""
    sketches = chain.from_iterable(map(flat.get, ARM_SKETCH, repeat(0.0)) for flat in features)
    vectors = np.fromiter(sketches, float).reshape(-1, FEATURE_WIDTH) / (ARM_SKETCH_LENGTH * 2**0.5)
    for vector, flat in zip(vectors, features, strict=True):
        for name in filterfalse(_IN_SKETCH.__contains__, flat):
            vector += _direction(name) * _tamed(flat[name])
    lengths: Floats = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.asarray(vectors / np.maximum(1, lengths))


def id_vectors(ids: Sequence[str], purpose: int) -> Floats:
    """Return a direction of length 1 for each id, unrelated to those for another purpose."""
    digests = b"".join([xxhash.xxh3_64_digest(arm.encode(), purpose) for arm in ids])
    vectors = np.frombuffer(digests, np.int8).reshape(-1, ID_WIDTH) + 0.5
    lengths: Floats = np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors / lengths


@lru_cache(maxsize=4096)
def _direction(name: str) -> Floats:
    words = random_words(xxhash.xxh3_64_intdigest(name.encode()), FEATURE_WIDTH)
    return np.where(words & np.uint64(1), 1.0, -1.0) / math.sqrt(FEATURE_WIDTH)


def _tamed(value: float) -> float:
    """Keep a price from drowning the other features.

    >>> [round(_tamed(value), 2) for value in (0.5, -1, 80, 10_000)]
    [0.5, -1, 1.55, 2.15]
    """
    size = abs(value)
    return value if size <= 1 else float(np.sign(value) * (1 + np.log(size) / 8))
