"""How far each arm's recent rewards lie above its regression, which is fitted to all of them.

The sums fade with a clock. As they keep the contexts, an arm that is merely shown to other people
than before has no misfit. While nothing has faded, no arm has any.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from evenhand.bandits.numeric.jit import compiled
from evenhand.bandits.numeric.layout import ARMS, COLUMNS, Floats, Ints, Records, derived, summed
from evenhand.bandits.policies.components.fading import catch_up, share_kept, shrink
from evenhand.bandits.policies.components.pooled import PooledSum, pooled
from evenhand.bandits.policies.components.ridge import Ridge

if TYPE_CHECKING:  # or each edit of the catalogue would compile the kernels anew
    from evenhand.bandits.catalogue.catalogue import Catalogue

_LEVEL, _PLAYS, _REWARDS, _MISFIT = range(4)


@compiled
class RecentFit(NamedTuple):
    contexts: Floats  # Σ w·x
    rewards: Floats  # Σ w·r
    halvings: Floats
    total_contexts: Floats
    totals: Floats  # by arm, as of its _LEVEL
    clock: PooledSum  # in half-lives

    def plays_and_misfit(self, arm: int, level: float) -> tuple[float, float]:
        """Return the recent plays, and the sum of what they earned beyond the regression."""
        totals = self.totals[arm]
        kept = share_kept(totals[_LEVEL], level)
        return kept * totals[_PLAYS], kept * totals[_MISFIT]

    def add_recent(self, arm: int, x: Records, earned: float, weight: float, level: float) -> None:
        own, pooled, totals = self.contexts[arm], self.total_contexts[arm], self.totals[arm]
        if self.halvings[arm] < level:
            kept = catch_up(self.halvings, arm, level)
            shrink(own, kept)
            self.rewards[arm] *= kept
        if totals[_LEVEL] < level:
            kept = catch_up(totals, _LEVEL, level)
            shrink(pooled, kept)
            totals[_REWARDS] *= kept
        for cell in x:
            own[cell.column] += weight * cell.value
            pooled[cell.column] += weight * cell.value
        self.rewards[arm] += earned
        totals[_REWARDS] += earned
        totals[_PLAYS] = pooled[0]

    def measure_misfit(self, arm: int, ridge: Ridge, plays: float) -> None:
        """Follow a change in an arm's sums or its regression, which has had this many plays."""
        contexts, theta, totals = self.total_contexts[arm], ridge.theta[arm], self.totals[arm]
        misfit = totals[_REWARDS]
        for j in range(len(theta)):
            misfit -= theta[j] * contexts[j]
        # Over all its plays, a ridge regression leaves penalty·θ₀. That much is no news.
        usual = ridge.penalty * theta[0] / plays if plays > 0 else 0.0
        totals[_MISFIT] = misfit - usual * totals[_PLAYS]

    def rebuild_misfits(self, arms: Ints, ridge: Ridge, plays: Floats) -> None:
        """As `measure_misfit`, in plain numpy."""
        theta, totals = ridge.theta[arms], self.totals[arms]
        fitted = np.einsum("aj,aj->a", theta, self.total_contexts[arms])
        usual = ridge.penalty * theta[:, 0] / np.where(plays > 0, plays, np.inf)
        self.totals[arms, _MISFIT] = totals[:, _REWARDS] - fitted - usual * totals[:, _PLAYS]

    def rebuild(self, totals: "RecentFit", arms: Ints, catalogue: "Catalogue") -> None:
        """Set all but the misfits, which need the regression."""
        self.total_contexts[arms] = totals.contexts
        self.totals[arms, _LEVEL] = totals.halvings
        self.totals[arms, _PLAYS] = totals.contexts[:, 0]
        self.totals[arms, _REWARDS] = totals.rewards


def recent_fit() -> RecentFit:
    return RecentFit(
        contexts=summed(ARMS, COLUMNS),
        rewards=summed(ARMS),
        halvings=summed(ARMS),
        total_contexts=derived(ARMS, COLUMNS),
        totals=derived(ARMS, 4),
        clock=pooled(1),
    )
