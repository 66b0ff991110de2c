"""Gaussian beliefs about weights, kept so that the partitions' evidence adds up.

A belief is a precision Λ and a weighted mean h = Λθ. Each partition stores what it has added to
both. A reward moves θ by step·Λ⁻¹φ and adds curvature·φφᵀ to Λ, where φ is what θ multiplies.
"""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenhand.bandits.numeric.jit import compiled
from evenhand.bandits.numeric.layout import Axis, Floats, Ints, derived, scratch, summed
from evenhand.bandits.policies.components.collaborative.algebra import factorise, solve

if TYPE_CHECKING:  # or each edit of the catalogue would compile the kernels anew
    from evenhand.bandits.catalogue.catalogue import Catalogue

PRECISION, WEIGHTED_MEAN = range(2)


@compiled
class IndependentWeights(NamedTuple):
    """Rows of weights, with a diagonal Λ. Their owner knows the priors, and calls `set_rows`."""

    evidence: Floats
    precision: Floats
    mean: Floats

    def row_variance(self, row: int, inputs: NDArray[Any]) -> float:
        variance = 0.0
        for i in range(self.mean.shape[1]):
            variance += inputs[i] ** 2 / self.precision[row, i]
        return variance

    def update_row(self, row: int, inputs: NDArray[Any], step: float, curvature: float) -> None:
        for i in range(self.mean.shape[1]):
            pull, added = step * inputs[i], curvature * inputs[i] ** 2
            self.mean[row, i] += pull / self.precision[row, i]
            self.precision[row, i] += added
            self.evidence[row, PRECISION, i] += added
            self.evidence[row, WEIGHTED_MEAN, i] += pull + added * self.mean[row, i]

    def set_rows(self, rows: Any, evidence: Floats, precision: Any, mean: Any) -> None:
        """Combine all partitions' evidence with a prior of this precision and mean."""
        self.precision[rows] = total = precision + evidence[:, PRECISION]
        self.mean[rows] = (precision * mean + evidence[:, WEIGHTED_MEAN]) / total


def independent_weights(rows: Axis, width: int) -> IndependentWeights:
    return IndependentWeights(summed(rows, 2, width), derived(rows, width), derived(rows, width))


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
        """Learn, after `joint_variance` of the same inputs."""
        size, score = len(inputs), 0.0
        for i in range(size):
            score += inputs[i] * (self.mean[i] + step * self.direction[i])
        for i in range(size + 1):
            scale = curvature * inputs[i] if i < size else step + curvature * score
            for j in range(size):
                self.evidence[i, j] += scale * inputs[j]
                self.total[i, j] += scale * inputs[j]

    def rebuild(self, totals: "JointWeights", arms: Ints, catalogue: "Catalogue") -> None:
        np.copyto(self.total, totals.evidence)


def joint_weights(variances: tuple[float, ...]) -> JointWeights:
    size = len(variances)
    sums = summed(size + 1, size), derived(size + 1, size)
    return JointWeights(variances, *sums, scratch(size, size), scratch(size), scratch(size))
