"""The little linear algebra that kernels need, on arrays that they are given."""

import math
from typing import Any

from numpy.typing import NDArray

from evenhand.bandits.numeric.jit import helper
from evenhand.bandits.numeric.layout import Floats


@helper
def sigmoid(score: float) -> float:
    return 1 / (1 + math.exp(-max(-30.0, min(30.0, score))))


@helper
def dot(first: NDArray[Any], second: NDArray[Any]) -> float:
    """Multiply over the length of `first`, a multiple of 4. Four sums advance side by side."""
    a = b = c = d = 0.0
    for i in range(len(first) // 4):
        a += first[4 * i] * second[4 * i]
        b += first[4 * i + 1] * second[4 * i + 1]
        c += first[4 * i + 2] * second[4 * i + 2]
        d += first[4 * i + 3] * second[4 * i + 3]
    return (a + b) + (c + d)


@helper
def factorise(matrix: Floats, size: int) -> None:
    """Replace the lower triangle of a positive definite matrix by its Cholesky factor."""
    for j in range(size):
        for i in range(j, size):
            rest = matrix[i, j]
            for k in range(j):
                rest -= matrix[i, k] * matrix[j, k]
            matrix[i, j] = math.sqrt(max(rest, 1e-12)) if i == j else rest / matrix[j, j]


@helper
def solve(factor: Floats, vector: Floats, size: int) -> None:
    """Replace b by the x with LLᵀx = b, where `factor` holds L."""
    for i in range(size):
        for k in range(i):
            vector[i] -= factor[i, k] * vector[k]
        vector[i] /= factor[i, i]
    for i in range(size - 1, -1, -1):
        for k in range(i + 1, size):
            vector[i] -= factor[k, i] * vector[k]
        vector[i] /= factor[i, i]
