"""Gaussian beliefs about weights, kept so that the partitions' evidence adds up.

A belief is a precision Λ and a weighted mean h = Λθ. Each partition stores what it has added to
both. A reward moves θ by step·Λ⁻¹φ and adds curvature·φφᵀ to Λ, where φ is what θ multiplies.
To forget, both sums are scaled down; `numeric/totals.py` says how they still add up.
"""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenhand.bandits.numeric.jit import compiled
from evenhand.bandits.numeric.layout import Axis, Floats, Ints, derived, scratch, summed
from evenhand.bandits.policies.components.collaborative.algebra import factorise, solve
from evenhand.bandits.policies.components.fading import catch_up, share_kept

if TYPE_CHECKING:  # or each edit of the catalogue would compile the kernels anew
    from evenhand.bandits.catalogue.catalogue import Catalogue

PRECISION, WEIGHTED_MEAN = range(2)

# About how many clicks a weight remembers. With more, it could no longer follow a change.
_MOST_PRECISION, _MOST_JOINT_PRECISION = 300.0, 2000.0
_HALVINGS_AT_ONCE = 1 / 8


@compiled
class IndependentWeights(NamedTuple):
    """Rows of weights, with a diagonal Λ. Their owner knows the priors, and calls `set_rows`."""

    evidence: Floats
    halvings: Floats
    level: Floats  # the halvings that `precision` and `mean` have had
    prior_precision: Floats
    precision: Floats
    mean: Floats

    def row_variance(self, row: int, inputs: NDArray[Any]) -> float:
        variance = 0.0
        for i in range(self.mean.shape[1]):
            variance += inputs[i] ** 2 / self.precision[row, i]
        return variance

    def update_row(self, row: int, inputs: NDArray[Any], step: float, curvature: float) -> None:
        kept = catch_up(self.halvings, row, self.level[row])
        for i in range(self.mean.shape[1]):
            self.evidence[row, PRECISION, i] *= kept
            self.evidence[row, WEIGHTED_MEAN, i] *= kept
            pull, added = step * inputs[i], curvature * inputs[i] ** 2
            self.mean[row, i] += pull / self.precision[row, i]
            self.precision[row, i] += added
            self.evidence[row, PRECISION, i] += added
            self.evidence[row, WEIGHTED_MEAN, i] += pull + added * self.mean[row, i]

    def fade_row(self, row: int, level: float) -> None:
        """Forget down to this level. The prior's mean must be 0."""
        kept, prior = share_kept(self.level[row], level), self.prior_precision[row]
        self.level[row] = max(self.level[row], level)
        for i in range(self.mean.shape[1]):
            before = self.precision[row, i]
            self.precision[row, i] = prior + kept * (before - prior)
            self.mean[row, i] *= kept * before / self.precision[row, i]

    def limit_precision(self, row: int) -> None:
        """Call this just before `update_row`, which stores the new level."""
        total = 0.0
        for precision in self.precision[row]:
            total += precision - self.prior_precision[row]
        if total > _MOST_PRECISION * self.mean.shape[1]:
            self.fade_row(row, self.level[row] + _HALVINGS_AT_ONCE)

    def set_rows(self, rows: Any, totals: "IndependentWeights", precision: Any, mean: Any) -> None:
        """Combine all partitions' evidence with a prior: a precision for each row, and a mean."""
        self.level[rows], self.prior_precision[rows] = totals.halvings, precision
        prior = self.prior_precision[rows][:, None]
        self.precision[rows] = total = prior + totals.evidence[:, PRECISION]
        self.mean[rows] = (prior * mean + totals.evidence[:, WEIGHTED_MEAN]) / total

    def fade_rows(self, rows: Ints, level: float) -> None:
        """As `fade_row`, in plain numpy."""
        rows = rows[self.level[rows] < level]
        kept, prior = np.exp2(self.level[rows, None] - level), self.prior_precision[rows, None]
        before = self.precision[rows]
        self.level[rows], self.precision[rows] = level, prior + kept * (before - prior)
        self.mean[rows] *= kept * before / self.precision[rows]


def independent_weights(rows: Axis, width: int) -> IndependentWeights:
    sums, by_row = (summed(rows, 2, width), summed(rows)), (derived(rows), derived(rows))
    return IndependentWeights(*sums, *by_row, derived(rows, width), derived(rows, width))


@compiled
class JointWeights(NamedTuple):
    """A few weights whose inputs go together, so that they need a full Λ. Their prior mean is 0."""

    variances: tuple[float, ...]  # of the prior
    evidence: Floats  # the rows of Λ, and then h
    total: Floats
    factor: Floats  # this and the next two are working space
    mean: Floats
    direction: Floats

    def find_mean(self) -> None:
        size = len(self.mean)
        for i in range(size):
            for j in range(i + 1):
                self.factor[i, j] = self.total[i, j]
            self.factor[i, i] += 1 / self.variances[i]
            self.mean[i] = self.total[size, i]
        factorise(self.factor, size)
        solve(self.factor, self.mean, size)

    def joint_variance(self, inputs: Floats) -> float:
        """Return φᵀΛ⁻¹φ, after `find_mean`."""
        for i in range(len(inputs)):
            self.direction[i] = inputs[i]
        solve(self.factor, self.direction, len(inputs))
        variance = 0.0
        for i in range(len(inputs)):
            variance += inputs[i] * self.direction[i]
        return variance

    def update_jointly(self, inputs: Floats, step: float, curvature: float) -> None:
        """Learn, after `joint_variance` of the same inputs. A partition fades its own sums."""
        size, score = len(inputs), 0.0
        for i in range(size):
            score += inputs[i] * (self.mean[i] + step * self.direction[i])
        lost = max(0.0, 1 - _MOST_JOINT_PRECISION / max(1.0, self.evidence[0, 0]))
        for i in range(size + 1):
            scale = curvature * inputs[i] if i < size else step + curvature * score
            for j in range(size):
                change = scale * inputs[j] - lost * self.evidence[i, j]
                self.evidence[i, j] += change
                self.total[i, j] += change

    def rebuild(self, totals: "JointWeights", arms: Ints, catalogue: "Catalogue") -> None:
        np.copyto(self.total, totals.evidence)


def joint_weights(variances: tuple[float, ...]) -> JointWeights:
    size = len(variances)
    sums = summed(size + 1, size), derived(size + 1, size)
    return JointWeights(variances, *sums, scratch(size, size), scratch(size), scratch(size))
