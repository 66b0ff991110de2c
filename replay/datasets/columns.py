"""Feature columns: the few ways to make them from raw values, and how to join them."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array, csr_array, hstack

BINS = 5


class FeatureBlock(NamedTuple):
    names: tuple[str, ...]
    values: csc_array


def indicators(name: str, levels: Sequence[str], codes: NDArray[np.integer[Any]]) -> FeatureBlock:
    """Make a column per level. `codes` holds each row's index into `levels`, or -1 for none."""
    rows = np.flatnonzero(codes >= 0).astype(np.int32)
    cells = (rows, codes[rows].astype(np.int32))
    values = csc_array((np.ones(len(rows)), cells), shape=(len(codes), len(levels)))
    return FeatureBlock(tuple(f"{name}={level}" for level in levels), values)


def numbers(names: Iterable[str], values: NDArray[Any]) -> FeatureBlock:
    """Take a matrix as it is."""
    return FeatureBlock(tuple(names), csc_array(values).astype(np.float64))


def quantile_edges(values: NDArray[Any]) -> NDArray[np.float64]:
    """Return the upper ends of the lowest four fifths of the values, less any empty bin's.

    >>> quantile_edges(np.array([20, 20, 20, 20, 60])).tolist()
    [20.0]
    """
    known = values[~np.isnan(values)]
    edges = np.unique(np.quantile(known, np.arange(1, BINS) / BINS, method="inverted_cdf"))
    return np.asarray(edges[edges < known.max()], np.float64)


def binned(name: str, values: NDArray[Any], edges: NDArray[np.float64]) -> FeatureBlock:
    """Make an indicator per bin, `q1` being the lowest. NaN falls in none."""
    codes = np.where(np.isnan(values), -1, np.searchsorted(edges, values))
    return indicators(name, [f"q{rank + 1}" for rank in range(len(edges) + 1)], codes)


def side_by_side(parts: Sequence[FeatureBlock], rows: int) -> tuple[tuple[str, ...], csr_array]:
    """Return a dataset's `columns` and `features`."""
    if not parts:
        return (), csr_array((rows, 0))
    names = tuple(name for part in parts for name in part.names)
    return names, hstack([part.values for part in parts], format="csc").tocsr()
