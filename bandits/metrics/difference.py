"""Whether one policy earns more a round than another, beyond the luck of which users it met.

A user's rounds are not independent, so the unit is the user. By the delta method, with n and r one
user's rounds and reward, and N all the rounds:

    μ = Σr/N        Var(μ) = Σ(r − μn)²/N²

That needs only sums over users, which add up over partitions. A round with no user is a unit by
itself.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from evenhand.bandits.numeric.layout import Floats

# Below these, the normal approximation would promise more than it keeps.
LEAST_UNITS = 30
_LEAST_REWARDED = 10


class UserSums(NamedTuple):
    """Sums over the units, of rewards on any scale."""

    units: float = 0.0
    rewarded: float = 0.0  # the units that earned something
    rounds: float = 0.0
    reward: float = 0.0
    rounds_squared: float = 0.0
    products: float = 0.0
    reward_squared: float = 0.0

    @classmethod
    def of(cls, rounds: Floats, reward: Floats) -> "UserSums":
        """Sum each unit's rounds and reward. One with no rounds is left out."""
        counts = np.count_nonzero(rounds), np.count_nonzero(reward), rounds.sum(), reward.sum()
        return cls(*map(float, (*counts, rounds @ rounds, rounds @ reward, reward @ reward)))

    @classmethod
    def total(cls, parts: Iterable["UserSums"]) -> "UserSums":
        return cls(*map(math.fsum, zip(*parts, strict=True)))

    def with_anonymous(self, rounds: float, reward: float) -> "UserSums":
        """Add the rounds with no user, given the totals of all, whose rewards are in [0, 1].

        This takes r² as r, which is exact for clicks and otherwise cautious.
        """
        n, r = max(0.0, rounds - self.rounds), max(0.0, reward - self.reward)
        return UserSums.total([self, UserSums(n, r, n, r, n, r, r)])

    @property
    def mean(self) -> float:
        return self.reward / self.rounds if self.rounds else 0.0

    @property
    def variance(self) -> float:
        """That of the mean."""
        mean = self.mean
        squares = self.reward_squared - 2 * mean * self.products + mean**2 * self.rounds_squared
        return max(0.0, squares) / self.rounds**2 if self.rounds else 0.0


def critical_value(ours: UserSums, theirs: UserSums, level: float = 0.95) -> float | None:
    """Return how many standard errors an interval spans each way, or None if it is too early."""
    fewest = min(ours.units, theirs.units)
    if fewest < LEAST_UNITS:
        return None
    # Each side is judged by the pooled rate, or a policy that earns nothing would wait for ever.
    if fewest * (ours.rewarded + theirs.rewarded) / (ours.units + theirs.units) < _LEAST_REWARDED:
        return None
    from scipy.special import stdtrit  # slow to import

    return float(stdtrit(fewest - 1, (1 + level) / 2)) * math.sqrt(fewest / (fewest - 1))


def difference_interval(
    ours: UserSums, theirs: UserSums, covariance: float = 0.0, level: float = 0.95
) -> tuple[float, float] | None:
    """Bound our mean less theirs, or return None if it is too early.

    Where users met both policies, the means' `covariance` is Σ(r − μn)(r′ − μ′n′)/NN′. Users who
    click under one policy tend to under another, so leaving it out is cautious.
    """
    spans = critical_value(ours, theirs, level)
    if spans is None:
        return None
    margin = spans * math.sqrt(max(0.0, ours.variance + theirs.variance - 2 * covariance))
    return ours.mean - theirs.mean - margin, ours.mean - theirs.mean + margin


def paired_interval(
    ours: Sequence[float], theirs: Sequence[float], level: float = 0.95
) -> tuple[float, float]:
    """Bound the mean difference over two or more runs that share their seeds (Student's t)."""
    from scipy.special import stdtrit

    differences = np.subtract(ours, theirs)
    error = differences.std(ddof=1) / math.sqrt(len(differences))
    margin = float(stdtrit(len(differences) - 1, (1 + level) / 2) * error)
    return float(differences.mean()) - margin, float(differences.mean()) + margin
