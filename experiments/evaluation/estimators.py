"""The formulas. In round t, r is the reward, and w = π(a)/p is the weight: the evaluated policy's
probability of the arm that was shown, over the logged propensity.

Each round's term uses only what came before that round. The errors are therefore uncorrelated
even when both policies learn, and the usual standard error applies.

In a thinned log a round stands for c of them, its count, and every mean is weighted by that.
"""

import math

import numpy as np

from evenhand.bandits.metrics.off_policy.weighted_sums import Estimate as Estimate
from evenhand.bandits.metrics.off_policy.weighted_sums import Z
from evenhand.bandits.numeric.layout import Floats


def mean(terms: Floats, floor: float = 0.0, counts: Floats | None = None) -> Estimate:
    """Return the mean of two or more terms, ± 1.96 standard errors."""
    counts = np.ones(len(terms)) if counts is None else counts
    value = float(np.average(terms, weights=counts))
    deviations = counts * (terms - value)
    squared = max(floor, float(deviations @ deviations)) / float(counts.mean()) ** 2
    return Estimate.of(value, squared, len(terms))


def floor_for(weights: Floats, outcomes: Floats, counts: Floats | None = None) -> float:
    """Return the least squared deviations to allow terms that hold w·outcome.

    `weighted_sums.py` says why.
    """
    counts = np.ones(len(weights)) if counts is None else counts
    deviations = outcomes - np.average(outcomes, weights=counts)
    return float(np.average(deviations**2, weights=counts) * (counts @ weights**2))


def ips(rewards: Floats, weights: Floats, counts: Floats | None = None) -> Estimate:
    """Inverse propensity scoring: mean(w·r). Horvitz and Thompson (1952), JASA 47, 663-685.

    >>> import numpy as np
    >>> ips(np.array([1.0, 0.0]), np.array([1.5, 1.0])).value
    0.75
    """
    return mean(weights * rewards, floor_for(weights, rewards, counts), counts)


def doubly_robust_terms(
    rewards: Floats, weights: Floats, expected: Floats, predicted: Floats
) -> Floats:
    """Σₐ π(a)·q(a) + w·(r − q(shown)), for a reward model q. Dudík, Langford and Li (2011).

    The first sum is `expected`, and q(shown) is `predicted`.
    """
    return expected + weights * (rewards - predicted)


def wilson(rewards: Floats) -> Estimate | None:
    """Return the mean of a few rewards in [0, 1], with an interval that never has zero width.

    >>> import numpy as np
    >>> round(wilson(np.zeros(10)).high, 2)
    0.28
    """
    if not len(rewards):
        return None
    value, pull = float(rewards.mean()), Z**2 / len(rewards)
    centre, margin = value + pull / 2, math.sqrt(pull * value * (1 - value) + pull**2 / 4)
    low, high = (centre - margin) / (1 + pull), (centre + margin) / (1 + pull)
    return Estimate(value, max(0.0, low), min(1.0, high))
