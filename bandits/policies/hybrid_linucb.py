"""LinUCB with a part that all arms share, so that a new arm starts from similar ones.

The shared features are z = a ⊗ x, where a holds the arm's own features after a constant 1. Then
all of the paper's statistics follow from each arm's ridge regression M, θ, with penalty λ:

    u = z − BᵀM⁻¹x = λ·a ⊗ M⁻¹x
    A₀ = I + λ·Σ aaᵀ ⊗ (I − λM⁻¹)        β = A₀⁻¹·λ·Σ a ⊗ θ        (sums over the arms)

So nothing more is stored than for `linucb`, partitions add up, and an arm's features can change.
The drift of A₀⁻¹ is bounded as that of each M⁻¹ is; see `ridge.py`.
"""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from evenhand.bandits.numeric.dot import dot
from evenhand.bandits.numeric.layout import (
    ARM_COLUMNS,
    ARMS,
    COLUMNS,
    Floats,
    Ints,
    derived,
    scratch,
)
from evenhand.bandits.policies.base import ArmEstimate, Observation, Positive, Request, policy_state
from evenhand.bandits.policies.components.ridge import LEAST_EIGENVALUE, MAX_DRIFT, ROUNDOFF, Ridge
from evenhand.bandits.policies.linucb import LinearUCBPolicy

if TYPE_CHECKING:  # or each edit of the catalogue would compile the kernels anew
    from evenhand.bandits.catalogue.catalogue import Catalogue


class HybridLinUCB(LinearUCBPolicy, frozen=True, kw_only=True):
    """Choose the arm with the highest θᵀx + βᵀu + α√(xᵀM⁻¹x + uᵀA₀⁻¹u).

    A₀ has (arm feature columns × context columns)² entries, and each observation updates them all.

    Parameters
    ----------
    ridge
        The penalty λ on how an arm differs from what its features predict. The paper has 1, at
        which a new arm's bonus drowns all that similar arms say about it.

    References
    ----------
    Li, Chu, Langford and Schapire (2010), arXiv:1003.0146, algorithm 2.
    """

    ridge: Positive = 10.0

    def state_layout(self, partitions: int) -> "HybridLinUCBState":
        return HybridLinUCBState(
            alpha=self.width(),
            ridge=self.regression(),
            traits=derived(ARMS, ARM_COLUMNS),
            played=derived(ARMS),
            shared_inverse=derived(ARM_COLUMNS, COLUMNS, ARM_COLUMNS, COLUMNS),
            shared_theta=derived(ARM_COLUMNS, COLUMNS),
            shared_diagonal=derived(ARM_COLUMNS, COLUMNS),
            shared_drift=derived(ARM_COLUMNS, COLUMNS),
            shared_gain=scratch(ARM_COLUMNS, COLUMNS),
        )


@policy_state
class HybridLinUCBState(NamedTuple):
    """The methods that take only an arm read M⁻¹x from `ridge.gain`, where `solve` left it."""

    alpha: float
    ridge: Ridge
    traits: Floats  # a, the arms' own features; the name is part of the stored format
    played: Floats  # 1 for the arms that have a term in A₀
    shared_inverse: Floats  # A₀⁻¹
    shared_theta: Floats  # β
    shared_diagonal: Floats  # of A₀
    shared_drift: Floats
    shared_gain: Floats  # A₀⁻¹u

    def score(self, request: Request, index: Floats) -> None:
        for i, arm in enumerate(request.arms):
            variance = self.ridge.solve(arm, request.x) + self.shared_variance(arm)
            variance = self.ridge.narrowed(arm, request.x, variance)
            estimate = self.ridge.estimate(arm, request.x) + self.along_u(arm, self.shared_theta)
            index[i] = estimate + self.alpha * math.sqrt(variance)

    def along_u(self, arm: int, vector: Floats) -> float:
        """uᵀ·vector"""
        arm_features, gain, total = self.traits[arm], self.ridge.gain, 0.0
        for t in range(len(arm_features)):
            if arm_features[t]:
                for j in range(len(gain)):
                    total += arm_features[t] * vector[t, j] * gain[j]
        return self.ridge.penalty * total

    def shared_variance(self, arm: int) -> float:
        """uᵀA₀⁻¹u, from one triangle of blocks. Most arms lack most features, which saves most."""
        arm_features, gain, total = self.traits[arm], self.ridge.gain, 0.0
        for t in range(len(arm_features)):
            for s in range(t + 1):
                pair = arm_features[t] * arm_features[s] * (1 if s == t else 2)
                if not pair:
                    continue
                for i in range(len(gain)):
                    if gain[i]:
                        total += pair * gain[i] * dot(self.shared_inverse[t, i, s], gain)
        return max(0.0, self.ridge.penalty**2 * total)

    def add_pending(self, arm: int, amount: float) -> None:
        self.ridge.pending.add_pending(arm, amount)

    def learn(self, observation: Observation) -> None:
        arm, x = observation.arm, observation.x
        variance = self.ridge.solve(arm, x)
        if self.add_shared_drift(arm, variance) <= MAX_DRIFT:
            self.update_shared(arm, observation.reward - self.ridge.estimate(arm, x), variance)
        else:
            self.ridge.needs_rebuild[arm] = True  # rebuilding any played arm rebuilds A₀
        self.ridge.fit(arm, x, observation.reward, 1.0)
        self.played[arm] = 1

    def explain(self, request: Request, index: Floats) -> list[ArmEstimate]:
        ridge, estimates = self.ridge, []
        for arm in request.arms:
            shared = ridge.penalty * self.traits[arm] @ self.shared_theta @ ridge.inverse[arm]
            estimates.append(ridge.estimate_with(ridge.theta[arm] + shared, request.x))
        return estimates

    def add_shared_drift(self, arm: int, variance: float) -> float:
        """Count an update of A₀⁻¹, and return the relative error that it would then have."""
        diagonal, drift, gain, error = self.shared_diagonal, self.shared_drift, self.ridge.gain, 0.0
        for t in range(len(diagonal)):
            weight = (self.ridge.penalty * self.traits[arm, t]) ** 2 / (1 + variance)
            for i in range(len(gain)):
                diagonal[t, i] += weight * gain[i] ** 2
                drift[t, i] += abs(self.shared_inverse[t, i, t, i])
                error += drift[t, i] * diagonal[t, i]
        return ROUNDOFF * error

    def update_shared(self, arm: int, residual: float, variance: float) -> None:
        gain, inverse = self.shared_gain, self.shared_inverse
        error = residual - self.along_u(arm, self.shared_theta)
        arm_columns, columns = gain.shape
        for t in range(arm_columns):
            for i in range(columns):
                gain[t, i] = self.along_u(arm, inverse[t, i])
        # A₀ gains uuᵀ/(1 + xᵀM⁻¹x), which Sherman and Morrison carry over to its inverse.
        scale = 1 / (1 + variance + max(0.0, self.along_u(arm, gain)))
        for t in range(arm_columns):
            for i in range(columns):
                factor, row = scale * gain[t, i], inverse[t, i]
                self.shared_theta[t, i] += factor * error
                for s in range(arm_columns):
                    for j in range(columns):
                        row[s, j] -= factor * gain[s, j]

    def rebuild(self, totals: "HybridLinUCBState", arms: Ints, catalogue: "Catalogue") -> None:
        for arm in arms:
            catalogue.write_arm_features(arm, self.traits[arm])
        self.traits[arms, 0] = 1  # a row of padding becomes a featureless arm with no rebuild
        had_terms = self.played[arms].any()
        self.played[arms] = totals.ridge.gram.any(axis=(1, 2))
        has_grown = not self.shared_inverse[-1, -1, -1, -1]
        if had_terms or has_grown or self.played[arms].any():
            self._rebuild_shared()

    def _rebuild_shared(self) -> None:
        """Build A₀ and invert it in place, since a copy could exceed the memory declared."""
        from scipy.linalg import lapack  # slow to import, and no other policy needs it

        penalty, size = self.ridge.penalty, self.shared_theta.size
        arm_features = self.traits * self.played[:, None]
        matrix = self.shared_inverse.reshape(size, size)
        # Large features can swamp the identity and leave A₀ indefinite in floating point. It then
        # gains the least share of its diagonal's upper bound that makes it safe to update.
        bound = np.repeat(1 + penalty * (arm_features**2).sum(axis=0), self.shared_theta.shape[1])
        for share in (0, *(LEAST_EIGENVALUE * size * 10.0 ** np.arange(15))):
            self._sum_arm_terms(arm_features)
            diagonal = np.abs(matrix.diagonal()) + 1 + share * bound
            np.fill_diagonal(matrix, diagonal)
            _, failed = lapack.dpotrf(matrix.T, overwrite_a=True, clean=False)
            if not failed:
                lapack.dpotri(matrix.T, overwrite_c=True)
                if matrix.diagonal() @ diagonal <= 1 / LEAST_EIGENVALUE:
                    break
        for row in range(size):  # LAPACK wrote one triangle
            matrix[row, row:] = matrix[row:, row]
        moment = penalty * arm_features.T @ self.ridge.theta
        self.shared_theta[:] = (matrix @ moment.ravel()).reshape(moment.shape)
        self.shared_diagonal[:] = diagonal.reshape(moment.shape)
        self.shared_drift[:] = 0

    def _sum_arm_terms(self, arm_features: Floats) -> None:
        """Put A₀ − I in `shared_inverse`."""
        from scipy.sparse import csr_array

        penalty, columns = self.ridge.penalty, self.shared_theta.shape[1]
        inverses = self.ridge.inverse.reshape(len(arm_features), -1)
        for t, feature in enumerate(arm_features.T):
            pairs = feature * arm_features.T
            blocks = -penalty * (csr_array(pairs) @ inverses).reshape(-1, columns, columns)
            blocks += pairs.sum(axis=1)[:, None, None] * np.eye(columns)
            self.shared_inverse[t] = penalty * blocks.transpose(1, 0, 2)
