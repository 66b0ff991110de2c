"""A context as kernels read it: the intercept, then each non-zero feature. Repeats add up."""

from struct import Struct

import numpy as np

CELL = np.dtype([("column", "<u4"), ("value", "<f8")])
pack_cell = Struct("<Id").pack
INTERCEPT = pack_cell(0, 1.0)
