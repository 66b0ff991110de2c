"""One ridge regression per arm, which the linear policies share.

    M = ridge·I + Σ w·xxᵀ        b = Σ w·r·x        θ = M⁻¹b

The sums are what partitions store and exchange. M⁻¹ and θ are kept current by rank-one updates,
so that a choice reads only the entries of M⁻¹ where both features are non-zero. If most of them
are, `dense_variance.py` is quicker.

To forget, an arm's level is raised (see `fading.py`) and the arm is rebuilt. The penalty stays.

Rounding is bounded in two ways. Both look at M scaled to a unit diagonal, so that features which
are merely large lose nothing.

1. An update rounds each entry of M⁻¹, and the error stays while M⁻¹ itself shrinks. With Dⱼ the sum
   of (M⁻¹)ⱼⱼ over the updates, any variance has a relative error of about ε·Σⱼ Dⱼ·Mⱼⱼ at most. An
   arm is rebuilt from its sums in place of the update that would take this past `MAX_DRIFT`.
2. Sums of float64 cannot hold an eigenvalue near ε, which large and nearly collinear features
   produce. A rebuild raises each eigenvalue to `LEAST_EIGENVALUE` times the number of columns.
   That is a stronger penalty along those directions alone.
"""

from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from evenhand.bandits.numeric.cells import CELL
from evenhand.bandits.numeric.jit import compiled
from evenhand.bandits.numeric.layout import (
    ARMS,
    COLUMNS,
    Floats,
    Ints,
    Records,
    derived,
    rebuild_flags,
    scratch,
    summed,
)
from evenhand.bandits.policies.base import (
    ArmEstimate,
    Positive,
    RegressionSumPaths,
    Request,
)
from evenhand.bandits.policies.components.dense_variance import (
    DenseVariance,
    dense_variance,
    dense_width,
)
from evenhand.bandits.policies.components.fading import catch_up, shrink, stepped
from evenhand.bandits.policies.components.pooled import (
    PendingPlays,
    PooledSum,
    PublishedPolicy,
    pending_plays,
    pooled,
)

if TYPE_CHECKING:  # or each edit of the catalogue would compile the kernels anew
    from evenhand.bandits.catalogue.catalogue import Catalogue

ROUNDOFF = 2.0**-53  # ε
MAX_DRIFT = 0.01
LEAST_EIGENVALUE = 1e-13  # for each column; an update then drifts by a tenth of MAX_DRIFT at most
_SAFE_RATIO = 1e6  # of M's diagonal to the penalty; up to it, the penalty outweighs any rounding


class LinearPolicy(PublishedPolicy, frozen=True, kw_only=True):
    """The parameters of a policy that is built on `Ridge`.

    Parameters
    ----------
    half_life
        The rounds after which a round has half its weight. By default it never fades.
    """

    ridge: Positive = 1.0
    intercept: bool = True
    half_life: Annotated[float, Meta(ge=100, le=1e12)] | None = None

    def regression(self) -> "Ridge":
        return Ridge(
            penalty=self.ridge,
            first_cell=0 if self.intercept else 1,
            half_life=self.half_life or 0.0,
            gram=summed(ARMS, COLUMNS, COLUMNS),
            moment=summed(ARMS, COLUMNS),
            halvings=summed(ARMS),
            clock=pooled(1),
            pending=pending_plays(self.pending),
            level=derived(ARMS),
            least_level=derived(1),
            inverse=derived(ARMS, COLUMNS, COLUMNS),
            theta=derived(ARMS, COLUMNS),
            drift=derived(ARMS, COLUMNS),
            needs_rebuild=rebuild_flags(),
            gain=scratch(COLUMNS),
            merged=scratch(COLUMNS, dtype=CELL),
            dense=dense_variance(),
        )

    def structure(self) -> dict[str, Any]:
        return {"intercept": self.intercept}

    def audited_sums(self) -> RegressionSumPaths | None:
        if self.half_life:
            return None
        return RegressionSumPaths("ridge.gram", "ridge.moment", self.intercept)


@compiled
class Ridge(NamedTuple):
    penalty: float
    first_cell: int
    half_life: float  # 0 for none
    gram: Floats  # Σ w·xxᵀ
    moment: Floats  # b
    halvings: Floats
    clock: PooledSum  # in half-lives
    pending: PendingPlays
    level: Floats
    least_level: Floats  # of any arm
    inverse: Floats
    theta: Floats
    drift: Floats  # D, since the last rebuild
    needs_rebuild: NDArray[np.bool_]
    gain: Floats  # M⁻¹x, where `solve` leaves it
    merged: Records
    dense: DenseVariance

    def estimate(self, arm: int, x: Records) -> float:
        """θᵀx"""
        theta, total = self.theta[arm], 0.0
        for cell in x[self.first_cell :]:
            total += theta[cell.column] * cell.value
        return total

    def variance(self, arm: int, x: Records) -> float:
        """xᵀM⁻¹x, from one triangle."""
        inverse, cells, total = self.inverse[arm], x[self.first_cell :], 0.0
        for i in range(len(cells)):
            row = inverse[cells[i].column]
            inner = 0.5 * row[cells[i].column] * cells[i].value
            for j in range(i):
                inner += row[cells[j].column] * cells[j].value
            total += inner * cells[i].value
        return max(0.0, 2 * total)

    def write_variances(self, arms: Ints, x: Records, variances: Floats) -> None:
        """As `variance` for each arm, by the quickest way for this x."""
        cells = x[self.first_cell :]
        width = dense_width(cells)
        if width:
            self.dense.write_forms(self.inverse, arms, cells, self.gain[:width], variances)
        else:
            for i in range(0, len(arms), 4):
                self.write_four_variances(arms[i : i + 4], cells, variances[i:])

    def write_four_variances(self, arms: Ints, cells: Records, variances: Floats) -> None:
        """The same sums as in `variance`. Side by side, they need not wait for each other.

        Of fewer than four arms, the last is repeated. So all round alike, and equal arms tie.
        """
        last = len(arms) - 1
        a, b = self.inverse[arms[0]], self.inverse[arms[min(1, last)]]
        c, d = self.inverse[arms[min(2, last)]], self.inverse[arms[last]]
        of_a = of_b = of_c = of_d = 0.0
        for i in range(len(cells)):
            row, value = cells[i].column, cells[i].value
            in_a, in_b = 0.5 * a[row, row] * value, 0.5 * b[row, row] * value
            in_c, in_d = 0.5 * c[row, row] * value, 0.5 * d[row, row] * value
            for j in range(i):
                column, other = cells[j].column, cells[j].value
                in_a, in_b = in_a + a[row, column] * other, in_b + b[row, column] * other
                in_c, in_d = in_c + c[row, column] * other, in_d + d[row, column] * other
            of_a, of_b = of_a + in_a * value, of_b + in_b * value
            of_c, of_d = of_c + in_c * value, of_d + in_d * value
        for i, total in enumerate((of_a, of_b, of_c, of_d)):
            variances[min(i, last)] = max(0.0, 2 * total)

    def narrowed(self, arm: int, x: Records, variance: float) -> float:
        """Return what a variance will be once the arm's pending plays have settled.

        Their contexts are not kept, so each is taken to tell as much as one of x's cells.
        """
        return float(variance / (1 + self.pending.plays.total[arm] * variance / len(x)))

    def solve(self, arm: int, x: Records) -> float:
        """Put M⁻¹x in `gain`, and return xᵀM⁻¹x."""
        inverse, gain, cells, variance = self.inverse[arm], self.gain, x[self.first_cell :], 0.0
        for j in range(len(gain)):
            gain[j] = 0.0
        for cell in cells:
            row, value = inverse[cell.column], cell.value
            for j in range(len(gain)):
                gain[j] += value * row[j]
        for cell in cells:
            variance += gain[cell.column] * cell.value
        return max(0.0, variance)

    def merge_repeats(self, x: Records) -> int:
        """Put x in `merged` with one cell a column, and count them.

        Hashed features can share a column. If they cancel, their squares must not reach the sums.
        """
        totals, count = self.gain, 0
        for cell in x:
            totals[cell.column] = 0.0
        for cell in x:
            totals[cell.column] += cell.value
        for cell in x:
            if totals[cell.column]:
                self.merged[count].column = cell.column
                self.merged[count].value = totals[cell.column]
                totals[cell.column] = 0.0
                count += 1
        return count

    def fit(self, arm: int, x: Records, reward: float, weight: float) -> None:
        self.fade_sums(arm)
        x = self.merged[: self.merge_repeats(x)]
        gram, cells = self.gram[arm], x[self.first_cell :]
        for cell in cells:
            row, value = gram[cell.column], weight * cell.value
            self.moment[arm, cell.column] += reward * value
            for other in cells:
                row[other.column] += value * other.value
        inverse, drift, error = self.inverse[arm], self.drift[arm], 0.0
        for j in range(len(gram)):
            drift[j] += abs(inverse[j, j])
            error += drift[j] * (gram[j, j] + self.penalty)
        if ROUNDOFF * error <= MAX_DRIFT:
            self.update_inverse(arm, x, reward, weight)
        else:
            self.needs_rebuild[arm] = True
        if self.half_life:
            self.advance_clock(weight / self.half_life)

    def add_to_moment(self, arm: int, x: Records, amount: float) -> None:
        """Add to the rewards of plays that were fitted before."""
        self.fade_sums(arm)
        self.solve(arm, x)
        for cell in x[self.first_cell :]:
            self.moment[arm, cell.column] += amount * cell.value
        for j in range(len(self.gain)):
            self.theta[arm, j] += amount * self.gain[j]

    def fade_sums(self, arm: int) -> None:
        if self.halvings[arm] < self.level[arm]:
            kept = catch_up(self.halvings, arm, self.level[arm])
            shrink(self.moment[arm], kept)
            for j in range(len(self.gain)):
                shrink(self.gram[arm, j], kept)

    def raise_level(self, arm: int, halvings: float) -> None:
        self.level[arm] += halvings
        self.needs_rebuild[arm] = True
        self.fade_sums(arm)

    def advance_clock(self, half_lives: float) -> None:
        """Arms fade whether or not they are played, so each step has them all rebuilt."""
        self.clock.add(0, half_lives)
        level = stepped(self.clock.total[0])
        if self.least_level[0] < level:
            self.least_level[0] = level
            for arm in range(len(self.level)):
                self.needs_rebuild[arm] |= self.level[arm] < level

    def update_inverse(self, arm: int, x: Records, reward: float, weight: float) -> None:
        """By Sherman and Morrison, M⁻¹ loses w·(M⁻¹x)(M⁻¹x)ᵀ / (1 + w·xᵀM⁻¹x)."""
        scale = weight / (1 + weight * self.solve(arm, x))
        step = scale * (reward - self.estimate(arm, x))
        inverse, theta, gain = self.inverse[arm], self.theta[arm], self.gain
        self.dense.is_copied[arm] = False
        for j in range(len(gain)):
            theta[j] += step * gain[j]
        for i in range(0, len(gain), 4):  # four rows at a time; the width is a multiple of 8
            a, b, c, d = inverse[i], inverse[i + 1], inverse[i + 2], inverse[i + 3]
            for_a, for_b = scale * gain[i], scale * gain[i + 1]
            for_c, for_d = scale * gain[i + 2], scale * gain[i + 3]
            for j in range(len(gain)):
                along = gain[j]
                a[j] -= for_a * along
                b[j] -= for_b * along
                c[j] -= for_c * along
                d[j] -= for_d * along

    def estimates(self, request: Request) -> list[ArmEstimate]:
        return [self.estimate_with(self.theta[arm], request.x) for arm in request.arms]

    def estimate_with(self, weights: Floats, x: Records) -> ArmEstimate:
        terms = (weights[cell.column] * cell.value for cell in x[self.first_cell :])
        return ArmEstimate(float(sum(terms)), weights)

    def rebuild(self, totals: "Ridge", arms: Ints, catalogue: "Catalogue") -> None:
        self.level[arms] = np.maximum(totals.halvings, stepped(totals.clock.own[0]))
        self.least_level[0] = self.level.min() if self.half_life else 0.0
        kept = np.exp2(totals.halvings - self.level[arms])[:, None]
        identity = np.eye(len(self.gain))
        matrix = totals.gram * kept[:, None] + self.penalty * identity
        diagonal = np.maximum(np.diagonal(matrix, axis1=1, axis2=2), self.penalty)
        scale = diagonal**-0.5
        scales = scale[:, :, None] * scale[:, None, :]
        matrix *= scales
        unsafe = diagonal.max(axis=1) > _SAFE_RATIO * self.penalty
        floored = _floored_inverse(matrix[unsafe])
        matrix[unsafe] = identity
        inverse = np.linalg.inv(matrix + 1e-14 * identity)  # seeded runs depend on this last digit
        inverse[unsafe] = floored
        inverse *= scales
        self.inverse[arms] = inverse = (inverse + inverse.transpose(0, 2, 1)) / 2
        self.theta[arms] = np.einsum("aij,aj->ai", inverse, totals.moment * kept)
        self.drift[arms] = 0
        self.dense.is_copied[arms] = False


def _floored_inverse(matrices: Floats) -> Floats:
    """Invert symmetric matrices with a unit diagonal, even if rounding has left them indefinite."""
    values, vectors = np.linalg.eigh(matrices)
    values = np.maximum(np.abs(values), LEAST_EIGENVALUE * matrices.shape[-1])
    return np.asarray(vectors / values[:, None, :] @ vectors.transpose(0, 2, 1))
