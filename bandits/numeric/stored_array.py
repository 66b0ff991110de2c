"""Arrays as they are stored: plain numbers with their type and shape, whole or by row."""

from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from evenhand.bandits.numeric.layout import Ints

_ROW = np.dtype("<u4")


def nonzero_rows(array: NDArray[Any]) -> Ints:
    return np.flatnonzero(array.any(axis=tuple(range(1, array.ndim))))


class StoredArray(msgspec.Struct, array_like=True):
    dtype: str
    shape: tuple[int, ...]
    data: bytes
    rows: bytes | None = None  # which rows `data` holds; None is all, from the first

    @classmethod
    def of(cls, array: NDArray[Any], rows: Ints | None = None) -> "StoredArray":
        """Copy an array, or some of its rows."""
        held = array if rows is None else array[rows]
        numbers = None if rows is None else rows.astype(_ROW).tobytes()
        return cls(held.dtype.str, held.shape, held.tobytes(), numbers)

    def row_numbers(self) -> Ints:
        if self.rows is None:
            return np.arange(self.shape[0])
        return np.frombuffer(self.rows, _ROW).astype(np.int64)

    def values(self) -> NDArray[Any]:
        return np.frombuffer(self.data, self.dtype).reshape(self.shape)

    def write_into(self, array: NDArray[Any]) -> None:
        """Replace the rows that this holds. Either side may have more padding than the other."""
        rows = self.row_numbers()
        rows = rows[rows < len(array)]
        common = tuple(map(slice, map(min, self.shape[1:], array.shape[1:])))
        target: Any = (rows, *common)
        array[target] = self.values()[(slice(len(rows)), *common)]
