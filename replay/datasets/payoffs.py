"""The chance that an arm pays on a row, in each of the forms that kernels can read."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenhand.bandits.numeric.jit import compiled
from evenhand.bandits.numeric.layout import Floats, Ints

DAY = 86_400


@compiled
class DensePayoffs(NamedTuple):
    table: NDArray[np.float32]  # rows by arms

    def pay_chance(self, round_: int, row: int, arm: int, slot: int) -> float:
        return float(self.table[row, arm])


@compiled
class SparsePayoffs(NamedTuple):
    """The arms that pay on each row, in rising order, as a CSR matrix holds them."""

    starts: Ints
    arms: Ints

    def pay_chance(self, round_: int, row: int, arm: int, slot: int) -> float:
        low, high = self.starts[row], self.starts[row + 1]
        while low < high:
            middle = (low + high) // 2
            if self.arms[middle] == arm:
                return 1.0
            low, high = (middle + 1, high) if self.arms[middle] < arm else (low, middle)
        return 0.0


@compiled
class ArmSchedule(NamedTuple):
    """Arms that arrive evenly and without end, each as the oldest expires. Times are in seconds.

    Arms are numbered as they arrive, and the first `live` are there at the first round.
    """

    start: int
    rounds_per_day: int
    interval: int  # between two arrivals
    live: int

    def time_of_round(self, round_: int) -> int:
        return self.start + round_ * DAY // self.rounds_per_day

    def round_at(self, time: int) -> int:
        """Return the first round at or after this time."""
        return -((self.start - time) * self.rounds_per_day // DAY)

    def time_of_arrival(self, arm: int) -> int:
        return self.start + (arm - self.live + 1) * self.interval

    def oldest_live(self, time: int) -> int:
        return (time - self.start) // self.interval


@compiled
class ClickModel(NamedTuple):
    """A chance of sigmoid(appeal + embedding·taste − decay·age in days) / √slot, from slot 1.

    Once the table of arms is used up, later arms take its rows again.
    """

    schedule: ArmSchedule
    appeals: Floats  # by arm
    embeddings: NDArray[np.float32]  # by arm
    tastes: NDArray[np.float32]  # by row
    decay: float

    def pay_chance(self, round_: int, row: int, arm: int, slot: int) -> float:
        schedule, own = self.schedule, arm % len(self.appeals)
        time = schedule.time_of_round(round_)
        if not 0 <= arm - schedule.oldest_live(time) < schedule.live:
            return 0.0
        logit = self.appeals[own] - self.decay * (time - schedule.time_of_arrival(arm)) / DAY
        for place in range(self.tastes.shape[1]):
            logit += float(self.embeddings[own, place]) * float(self.tastes[row, place])
        return 1 / (1 + math.exp(-logit)) / math.sqrt(slot + 1)


Payoffs = DensePayoffs | SparsePayoffs | ClickModel
