"""Estimating how users' true rates are spread, when each user comes only a few times.

With two visits and rare clicks, most users' own accuracy is 0 whatever the policy does. But the
counts of all users together say how the rates behind them are distributed. This fits weights on a
grid of rates by maximum likelihood, with a binomial for each user (Kiefer and Wolfowitz, 1956).

Near its maximum the log-likelihood is close to a sum of squares, so each Newton step is one
non-negative least squares. The same squares give the intervals, by profile likelihood: a rate may
be a percentile if some weights that make it so fit the counts almost as well as the best do.
The figure inside each interval comes from weights that are drawn towards a smooth curve.

It assumes that a user's rate is steady, and that users who come often are like those who do not.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from functools import lru_cache
from statistics import fmean
from typing import NamedTuple

import msgspec
import numpy as np

from evenhand.bandits.metrics.user_cells import UserCell
from evenhand.bandits.numeric.layout import Floats

PERCENTILES = (10, 25, 50, 75, 90)

_RATES = 48
_MOST_STEPS = 30
_CLOSE_ENOUGH = 0.01  # in log-likelihood
_CHI_SQUARE = 3.84  # for 95%
_SMOOTHING = 10.0  # the bell curve has the say of this many users whose rates are known
_FLOOR = 0.003  # of weight, so that a rate which the curve misses can still be had
# Only a user who returns shows whether users differ.
_LEAST_RETURNING = 30
_LEAST_EVENTS = 30


class RateEstimate(msgspec.Struct, frozen=True):
    """Percentiles of users' true rates, from "p10" to "p90", and a 95% interval for each."""

    percentiles: dict[str, float]
    intervals: dict[str, tuple[float, float]]


@lru_cache(64)  # an idle monitor asks again and again
def estimate_rates(cells: tuple[UserCell, ...], dispersion: float = 1.0) -> RateEstimate | None:
    """Return the estimate, or None if there is too little to tell.

    Rewards that vary less than clicks, by the factor `dispersion`, count as so many more trials.
    """
    _, _, users, rounds, reward = np.array(cells, float).reshape(-1, 5).T
    trials, hits = rounds / users / dispersion, reward / users / dispersion
    returning = users * (rounds > users)
    if returning.sum() < _LEAST_RETURNING or returning @ hits < _LEAST_EVENTS:
        return None
    mean = float(reward.sum() / rounds.sum())
    rates = _grid(mean)
    near = np.clip(rates, 1e-12, 1 - 1e-12)
    logs = np.outer(hits, np.log(near)) + np.outer(trials - hits, np.log1p(-near))
    likelihoods = np.exp(np.maximum(logs - logs.max(axis=1, keepdims=True), -40))
    squares = _maximise(likelihoods, users)
    best, least = squares.solve()
    middles = np.concatenate([[0], (rates[1:] + rates[:-1]) / 2, [1]])
    smooth = np.append(0, np.cumsum(_smooth(squares, middles, mean)))
    percentiles, intervals = {}, {}
    for rank in PERCENTILES:
        place = int(np.searchsorted(np.cumsum(best), rank / 100))
        low, high = rates[list(_profile(squares, least + _CHI_SQUARE, rank / 100, place))].tolist()
        percentiles[f"p{rank}"] = min(high, max(low, float(np.interp(rank / 100, smooth, middles))))
        intervals[f"p{rank}"] = low, high
    return RateEstimate(percentiles, intervals)


def mean_estimate(estimates: Sequence[RateEstimate | None]) -> RateEstimate | None:
    """Average the estimates of several runs, unless one had too little to tell."""
    known = [estimate for estimate in estimates if estimate]
    if len(known) < len(estimates):
        return None
    ranks = known[0].percentiles
    return RateEstimate(
        {rank: fmean(each.percentiles[rank] for each in known) for rank in ranks},
        {
            rank: tuple(np.mean([e.intervals[rank] for e in known], axis=0).tolist())
            for rank in ranks
        },
    )


class _Squares(NamedTuple):
    """−2 log-likelihood, up to a constant, as |matrix·w − target|² for weights w."""

    matrix: Floats
    target: Floats
    firmness: float  # of a constraint, which is one more square

    def solve(self, below: int = 0, share: float = 0.0) -> tuple[Floats, float]:
        """Return the best weights, with this `share` on the first `below` rates, and their cost."""
        from scipy.optimize import nnls  # slow to import

        constraints = np.zeros((2, self.matrix.shape[1]))
        constraints[0], constraints[1, :below] = self.firmness, self.firmness
        target = np.append(self.target, (self.firmness, self.firmness * share))
        weights, residual = nnls(np.vstack([self.matrix, constraints]), target, maxiter=5000)
        return weights / weights.sum(), residual**2


def _grid(mean: float) -> Floats:
    """Space rates evenly on the scale on which counts blur them, and thinly far above the mean."""
    top = math.asin(math.sqrt(min(1.0, 6 * mean)))
    angles = np.append(np.linspace(0, top, _RATES - 8), np.geomspace(top, math.pi / 2, 9)[1:])
    return np.sin(np.linspace(0, math.pi / 2, _RATES) if top > 1.2 else angles) ** 2


def _maximise(likelihoods: Floats, users: Floats) -> _Squares:
    """Return the squares that match the log-likelihood at its maximum.

    With f a cell's likelihood now and g that under new weights, log(g/f) ≈ (1 − (g/f − 2)²)/2.
    """
    roots = np.sqrt(users)
    weights = np.full(likelihoods.shape[1], 1 / likelihoods.shape[1])
    for _ in range(10):  # steps of EM, which start Newton's method where it is safe
        weights *= (users / (likelihoods @ weights)) @ likelihoods / users.sum()
    for _ in range(_MOST_STEPS):
        fitted = likelihoods @ weights
        # As the weights add up to 1, the 2 goes inside, and the target is 0.
        matrix = (likelihoods / fitted[:, None] - 2) * roots[:, None]
        matrix = np.asarray(np.linalg.qr(matrix, mode="r"))  # the same squares, in fewer rows
        squares = _Squares(matrix, np.zeros(len(matrix)), 1e4 * math.sqrt(users.sum()))
        step = squares.solve()[0] - weights
        sizes = 0.99 * 0.5 ** np.arange(8)
        gains = np.log1p(np.outer(sizes, likelihoods @ step / fitted)) @ users
        if gains.max() < _CLOSE_ENOUGH:
            break
        weights += sizes[gains.argmax()] * step
    return squares


def _smooth(squares: _Squares, edges: Floats, mean: float) -> Floats:
    """Return weights that leave the nearest bell curve only as far as the counts demand.

    The likeliest weights lie on a few rates, which jump from one sample to the next.
    """
    from scipy.special import logit, ndtr

    centres = logit(min(mean, 0.999)) + np.linspace(-2, 2, 41)[:, None, None]
    spreads = np.geomspace(0.1, 3, 12)[:, None]
    bells = np.diff(ndtr((logit(edges) - centres) / spreads)).reshape(-1, len(edges) - 1)
    costs = np.square(bells @ squares.matrix.T).sum(axis=1)
    chances = np.exp((costs.min() - costs) / 2)
    bell = chances @ bells / chances.sum()
    pull = np.sqrt(_SMOOTHING / (bell + _FLOOR))
    matrix, target = (
        np.vstack([squares.matrix, np.diag(pull)]),
        np.append(squares.target, pull * bell),
    )
    return _Squares(matrix, target, squares.firmness).solve()[0]


def _profile(squares: _Squares, most: float, share: float, place: int) -> tuple[int, int]:
    """Return the nearest rates, either side of `place`, that the counts rule out."""
    count = squares.matrix.shape[1]

    def is_allowed(below: int) -> bool:
        return squares.solve(below, share)[1] <= most

    lowest = bisect_left(range(place), True, key=lambda last: is_allowed(last + 1))
    highest = bisect_left(range(count), True, place + 1, key=lambda first: not is_allowed(first))
    return max(0, lowest - 1), min(count - 1, highest)
