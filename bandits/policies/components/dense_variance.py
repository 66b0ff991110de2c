"""xᵀM⁻¹x for many arms, when most of x is not zero.

Vector instructions then read each M⁻¹ as fast as memory delivers it. So where the arms outgrow the
processor's cache, the only gain left is to read less. Each arm gets a float32 copy of its diagonal
and lower triangle, end to end, which is a quarter of the bytes. The variance is the dot product of
that copy with the same entries of xxᵀ, summed in float64.

Rounding to float32 changes a variance by at most 2⁻²⁴·d·Σⱼ (M⁻¹)ⱼⱼxⱼ², with d columns, because M⁻¹
is positive definite. The copy is passed over wherever that could exceed `MAX_ERROR` of the
variance. Nothing is learned from it, so its error never adds up.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenhand.bandits.numeric.dot import dot, dots
from evenhand.bandits.numeric.jit import compiled, helper
from evenhand.bandits.numeric.layout import ARMS, TRIANGLE, Floats, Ints, Records, cached

MAX_ERROR = 1e-3  # a tenth of what `ridge.py` allows the inverse itself to drift
_SINGLE_ROUNDOFF = 2.0**-24
_FEWEST_CELLS = 24  # with fewer, it is as quick to pick out their entries
_CACHED_ENTRIES = 1 << 20  # of all the inverses; up to here, they are read as they are


def dense_variance() -> "DenseVariance":
    return DenseVariance(
        copies=cached(ARMS, TRIANGLE, dtype=np.float32),
        is_copied=cached(ARMS, dtype=np.bool_),
        products=cached(TRIANGLE),
    )


@helper
def dense_width(cells: Records) -> int:
    """Return a multiple of 8 that covers the cells' columns, or 0 if they are sparse in it."""
    if len(cells) < _FEWEST_CELLS:
        return 0
    width = 0
    for cell in cells:
        width = max(width, cell.column // 8 * 8 + 8)
    return width if 2 * len(cells) >= width else 0


@helper
def _quadratic_form(matrix: Floats, x: Floats) -> float:
    """xᵀ·matrix·x, from the blocks of 8 by 8 on and below the diagonal."""
    total = 0.0
    for start in range(0, len(x), 8):
        before, within = x[:start], x[start : start + 8]
        for i in range(start, start + 8):
            total += x[i] * (2 * dot(before, matrix[i]) + dot(within, matrix[i, start:]))
    return total


@compiled
class DenseVariance(NamedTuple):
    copies: NDArray[np.float32]
    is_copied: NDArray[np.bool_]  # whoever changes an inverse clears this
    products: Floats  # xxᵀ, laid out as a copy is

    def write_forms(
        self, inverses: Floats, arms: Ints, cells: Records, x: Floats, variances: Floats
    ) -> None:
        """Write each arm's variance. `x` is working space, as long as `dense_width`."""
        for j in range(len(x)):
            x[j] = 0.0
        for cell in cells:
            x[cell.column] += cell.value
        if len(arms) * len(x) ** 2 <= _CACHED_ENTRIES:
            for i, arm in enumerate(arms):
                variances[i] = max(0.0, _quadratic_form(inverses[arm], x))
            return
        columns = inverses.shape[1]
        squares, pairs = self.products[: len(x)], self.products[columns : self.multiply(x, columns)]
        for arm in arms:
            if not self.is_copied[arm]:
                self.copy_inverse(arm, inverses[arm])
        for start in range(0, len(arms), 4):
            four = arms[start : start + 4]
            last = len(four) - 1  # which is repeated if there are fewer
            a, b = self.copies[four[0]], self.copies[four[min(1, last)]]
            c, d = self.copies[four[min(2, last)]], self.copies[four[last]]
            on_diagonal = dots(squares, (a, b, c, d))
            below = dots(pairs, (a[columns:], b[columns:], c[columns:], d[columns:]))
            for i, arm in enumerate(four):
                variance = on_diagonal[i] + 2 * below[i]
                if _SINGLE_ROUNDOFF * len(x) * on_diagonal[i] > MAX_ERROR * variance:
                    variance = max(0.0, _quadratic_form(inverses[arm], x))
                variances[start + i] = variance

    def multiply(self, x: Floats, columns: int) -> int:
        """Fill `products`, pad it with zeros for `dot`, and return where it ends."""
        end = columns
        for i in range(len(x)):
            self.products[i], row, value = x[i] ** 2, self.products[end:], x[i]
            for j in range(i):
                row[j] = value * x[j]
            end += i
        while end % 8:
            self.products[end] = 0.0
            end += 1
        return end

    def copy_inverse(self, arm: int, inverse: Floats) -> None:
        copy, end = self.copies[arm], len(inverse)
        for i in range(len(inverse)):
            copy[i], row = inverse[i, i], copy[end:]
            for j in range(i):
                row[j] = inverse[i, j]
            end += i
        self.is_copied[arm] = True
