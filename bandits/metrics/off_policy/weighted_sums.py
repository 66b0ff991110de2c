"""What one policy would have earned in another's rounds, from sums that add up over partitions.

In each round, r is the reward and w = π(a)/p is the weight: the judged policy's probability of the
arm that was shown, over its propensity. Every figure here is a mean of some blend of z = (1, r, w,
wr), so Σzzᵀ holds both it and its variance.

With rare rewards, the few heavy rounds may all have missed so far. An estimate is then too low, and
its own spread too small. So no interval is narrower than it would be if a round's weight said
nothing of its reward, which puts a floor of Var(r)·Σw² under the sum of squared deviations.
"""

import math
from collections.abc import Iterator
from statistics import NormalDist
from typing import Literal

import msgspec
import numpy as np

from evenhand.bandits.numeric.layout import Floats

Z = NormalDist().inv_cdf(0.975)
ENOUGH_ROUNDS = 100
ENOUGH_REWARDS = 10

Flaw = Literal["few rounds", "few rewards", "untried choices", "weights too large"]
_ROUNDING = 1e-12  # so that a policy is never found to beat itself
_ONE, _REWARD, _WEIGHT, _PRODUCT = np.eye(4)


class Estimate(msgspec.Struct, frozen=True):
    """A value and its 95% interval."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, mean: float, squared_deviations: float, count: int) -> "Estimate":
        margin = Z * math.sqrt(max(0.0, squared_deviations) / (count - 1) / count) + _ROUNDING
        return cls(mean, mean - margin, mean + margin)


class WeightedSums(msgspec.Struct, frozen=True):
    moments: tuple[float, ...] = (0.0,) * 16  # Σzzᵀ, row by row

    @classmethod
    def of(cls, rewards: Floats, weights: Floats) -> "WeightedSums":
        z = np.stack([np.ones(len(rewards)), rewards, weights, weights * rewards])
        return cls(tuple((z @ z.T).ravel().tolist()))

    def __add__(self, other: "WeightedSums") -> "WeightedSums":
        return WeightedSums(tuple(np.add(self.moments, other.moments).tolist()))

    @property
    def rounds(self) -> int:
        return round(self.moments[0])

    @property
    def mean_reward(self) -> float:
        return self._sum(_REWARD) / max(1, self.rounds)

    @property
    def mean_weight(self) -> float:
        return self._sum(_WEIGHT) / max(1, self.rounds)

    @property
    def effective_rounds(self) -> float:
        """(Σw)² / Σw²: how many equally weighted rounds would be as precise."""
        return self._effective(_WEIGHT)

    @property
    def effective_rewards(self) -> float:
        return self._effective(_PRODUCT)

    def reward(self) -> Estimate | None:
        """Self-normalised IPS: Σw·r / Σw, with its interval by the delta method.

        >>> WeightedSums.of(np.array([1.0, 0.0]), np.array([3.0, 1.0])).reward().value
        0.75
        """
        if not self.mean_weight or self.rounds < 2:
            return None
        return self._mean(self._terms(), weight=_WEIGHT / self.mean_weight)

    def gain(self) -> Estimate | None:
        """That, less what the rounds did earn, paired by round."""
        if self.reward() is None:
            return None
        return self._mean(self._terms() - _REWARD, weight=_WEIGHT / self.mean_weight - _ONE)

    def flaws(self) -> Iterator[Flaw]:
        """Give the reasons not to trust the intervals."""
        if self.effective_rounds < ENOUGH_ROUNDS:
            yield "few rounds"
        elif self.effective_rewards < ENOUGH_REWARDS:
            yield "few rewards"
        # True propensities that give every arm a chance make the weights average 1.
        if self.rounds > 1:
            average = self._mean(_WEIGHT)
            if abs(average.value - 1) > max(0.02, average.high - average.low):
                yield "untried choices" if average.value < 1 else "weights too large"

    def _terms(self) -> Floats:
        """Return V + w·(r − V)/w̄, whose mean is the estimate V and whose spread is its error."""
        value = self._sum(_PRODUCT) / self._sum(_WEIGHT)
        terms: Floats = value * _ONE + (_PRODUCT - value * _WEIGHT) / self.mean_weight
        return terms

    def _mean(self, blend: Floats, weight: Floats = 0 * _ONE) -> Estimate:
        """`weight` is what the blend multiplies the reward by."""
        value, rounds = self._sum(blend) / self.rounds, self.rounds
        spread = self._sum(_REWARD - self.mean_reward * _ONE, squared=True) / rounds
        floor = spread * self._sum(weight, squared=True)
        return Estimate.of(value, max(floor, self._sum(blend - value * _ONE, squared=True)), rounds)

    def _effective(self, blend: Floats) -> float:
        squares = self._sum(blend, squared=True)
        return self._sum(blend) ** 2 / squares if squares else 0.0

    def _sum(self, blend: Floats, squared: bool = False) -> float:
        return float(blend @ np.reshape(self.moments, (4, 4)) @ (blend if squared else _ONE))
