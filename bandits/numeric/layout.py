"""A policy says which arrays it needs, and the model allocates, grows and stores them.

A state layout is the policy's state with a description in place of each array. An array's path in
that tree, such as `ridge.gram`, is its name in snapshots: renaming a field changes the format.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from math import prod
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Records: TypeAlias = NDArray[Any]
Arrays: TypeAlias = dict[str, NDArray[Any]]


class Axis(Enum):
    """A length that grows. Arrays are padded with zeros beyond what is in use."""

    ARMS = auto()
    COLUMNS = auto()  # of the context; column 0 is the intercept
    TRIANGLE = auto()  # the entries of a symmetric matrix over COLUMNS; see `dense_variance.py`
    ARM_COLUMNS = auto()  # the columns of the arms' own features
    FACTORS = auto()  # of an imported history; see `factors.py`
    USERS = auto()
    PAIRS = auto()  # of a user and an arm that they have tried; see `history.py`
    SHOWS = auto()  # of a user and an arm that they were shown; see `shows.py`


ARMS, COLUMNS, TRIANGLE, ARM_COLUMNS, FACTORS, USERS, PAIRS, SHOWS = Axis


class ArrayKind(Enum):
    SUMMED = auto()
    DERIVED = auto()
    CACHED = auto()
    LOCAL = auto()
    SCRATCH = auto()
    REBUILD_FLAGS = auto()


@dataclass(frozen=True)
class ArraySpec:
    """An array yet to be allocated. Unless `whole`, snapshots hold only its changed rows."""

    kind: ArrayKind
    axes: tuple[Axis | int, ...]
    dtype: DTypeLike
    whole: bool = False

    def shape(self, sizes: Mapping[Axis, int]) -> tuple[int, ...]:
        return tuple(axis if isinstance(axis, int) else sizes.get(axis, 0) for axis in self.axes)

    def nbytes(self, sizes: Mapping[Axis, int]) -> int:
        return prod(self.shape(sizes)) * np.dtype(self.dtype).itemsize

    @property
    def rows(self) -> Axis | None:
        """The axis along which changes are tracked, if any."""
        first = self.axes[0]
        return first if first in (ARMS, USERS, PAIRS, SHOWS) and not self.whole else None


def summed(*axes: Axis | int, whole: bool = False) -> Any:
    """One partition's term of a sum over all partitions. Stored, and shared with other workers.

    Learning may change only the row of the arm that was picked, unless `whole`.
    """
    return ArraySpec(ArrayKind.SUMMED, axes, np.float64, whole)


def derived(*axes: Axis | int, dtype: DTypeLike = np.float64) -> Any:
    """The live model of a process: kept current by `learn`, and set from the sums by `rebuild`."""
    return ArraySpec(ArrayKind.DERIVED, axes, dtype)


def cached(*axes: Axis | int, dtype: DTypeLike = np.float64) -> Any:
    """What a process can work out again. It is not stored, and is zeros after the model grows.

    It takes no memory until it is written, and `model_memory` does not count it.
    """
    return ArraySpec(ArrayKind.CACHED, axes, dtype)


def local(*axes: Axis | int, dtype: DTypeLike = np.float64, whole: bool = False) -> Any:
    """One partition's own. Stored, and never shared. Changed by row, as `summed` is."""
    return ArraySpec(ArrayKind.LOCAL, axes, dtype, whole)


def scratch(*axes: Axis | int, dtype: DTypeLike = np.float64) -> Any:
    """Working space, which is not stored."""
    return ArraySpec(ArrayKind.SCRATCH, axes, dtype)


def rebuild_flags() -> Any:
    """One flag an arm, which `learn` sets to have that arm rebuilt before the next choice."""
    return ArraySpec(ArrayKind.REBUILD_FLAGS, (ARMS,), np.bool_)


def walk(tree: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield every node and leaf with its path, children before their parent."""
    for child_path, child in _children(tree, path):
        yield from walk(child, child_path)
    yield path, tree


def described(tree: Any, path: str = "") -> dict[str, ArraySpec]:
    """Return a state layout's arrays by path."""
    return {where: leaf for where, leaf in walk(tree, path) if isinstance(leaf, ArraySpec)}


def bind(tree: Any, arrays: Mapping[str, NDArray[Any]], path: str = "") -> Any:
    """Return the state layout with real arrays in place of their descriptions."""
    if isinstance(tree, ArraySpec):
        return arrays.get(path)
    if not isinstance(tree, tuple):
        return tree
    children = [bind(child, arrays, where) for where, child in _children(tree, path)]
    return type(tree)(*children) if hasattr(tree, "_fields") else tuple(children)


def allocate(arrays: Arrays, wanted: Mapping[str, ArraySpec], sizes: Mapping[Axis, int]) -> None:
    """Create or enlarge each wanted array, keeping what it holds."""
    for path, array in wanted.items():
        old = arrays.get(path)
        if old is None or old.shape != array.shape(sizes):
            arrays[path] = np.zeros(array.shape(sizes), array.dtype)
            if old is not None:
                arrays[path][tuple(map(slice, old.shape))] = old


def _children(tree: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(tree, tuple):
        for name, child in zip(getattr(tree, "_fields", range(len(tree))), tree, strict=True):
            yield f"{path}.{name}" if path else str(name), child
