"""Which rows are live at a request's time, without judging every arm's lifetime again."""

import math

import numpy as np

from evenhand.bandits.catalogue.arm_table import ArmTable, RowMask
from evenhand.bandits.numeric.layout import Floats

_FEW_ROWS = 4096  # for which a plain pass is quicker
_STRIDE, _DEPTH = 64, 4  # a span holds about their product of starts and ends on each side


class LiveRows:
    """Keeps the answer for a span of time, and judges only the arms that start or end in it."""

    def __init__(self, arms: ArmTable) -> None:
        self._arms = arms
        self._version = -1
        self._span = 0.0, 0.0
        self._is_live = np.zeros(0, np.bool_)
        self._changing = np.zeros(0, np.int64)

    def at(self, time: float | None) -> RowMask:
        """Say of each row whether it is offered then. Read the result at once; do not edit it."""
        arms = self._arms
        if time is None or not arms.has_lifetimes:
            return arms.is_offered(slice(None), None)
        if len(arms.ids) <= _FEW_ROWS:
            return arms.is_offered(slice(None), time)
        if self._version != arms.version or not self._span[0] <= time < self._span[1]:
            self._move_to(time)
        self._is_live[self._changing] = arms.is_offered(self._changing, time)
        return self._is_live

    def _move_to(self, time: float) -> None:
        starts, ends = self._arms.lifetimes()
        sample = np.concatenate([starts[::_STRIDE], ends[::_STRIDE]])
        low, high = -_nearest(-sample[sample <= time]), _nearest(sample[sample > time])
        is_changing = ((low < starts) & (starts < high)) | ((low < ends) & (ends < high))
        self._version, self._span = self._arms.version, (low, high)
        self._is_live = self._arms.is_offered(slice(None), time)
        self._changing = np.flatnonzero(is_changing)


def _nearest(times: Floats) -> float:
    return float(np.partition(times, _DEPTH)[_DEPTH]) if len(times) > _DEPTH else math.inf
