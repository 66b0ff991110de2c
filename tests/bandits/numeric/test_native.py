import gc
import weakref
from typing import NamedTuple

import numpy as np

from evenhand.bandits.numeric.jit import specialise
from evenhand.bandits.numeric.native import native_converter


class Inner(NamedTuple):
    is_doubled: bool
    table: np.ndarray


class Outer(NamedTuple):
    step: float
    inner: Inner


def advance(tree, row):
    tree.inner.table[row, -1] += tree.step * (2 if tree.inner.is_doubled else 1)
    return tree.inner.table[row, -1]


def test_a_kernel_works_on_the_very_arrays_of_a_native_tree_which_keeps_them_alive():
    example = Outer(0.0, Inner(False, np.zeros((1, 1))))
    convert = native_converter(example)
    kernel = specialise(advance, convert(example), 0)
    native = convert(Outer(1.5, Inner(True, np.ones((2, 3)))))
    table = weakref.ref(native.tree.inner.table)
    gc.collect()
    assert [kernel(native, 1), kernel(native, 1)] == [4, 7]
    assert table().tolist() == [[1, 1, 1], [1, 1, 7]]
    assert example.inner.table.tolist() == [[0]]
