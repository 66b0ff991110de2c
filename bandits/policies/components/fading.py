"""Sums by arm that can be made to forget; `numeric/totals.py` says how they still add up.

An arm's *level* is how often its sums should have been halved by now. It never falls.
"""

import math
from typing import TYPE_CHECKING, NamedTuple

from evenhand.bandits.numeric.jit import compiled, helper
from evenhand.bandits.numeric.layout import ARMS, Floats, Ints, derived, summed

if TYPE_CHECKING:  # or each edit of the catalogue would compile the kernels anew
    from evenhand.bandits.catalogue.catalogue import Catalogue

_STEPS = 32  # in a half-life
_LN_2 = math.log(2)


@helper
def stepped(half_lives: float) -> float:
    """Round an age down to a level, so that most rounds have nothing to fade."""
    return math.floor(half_lives * _STEPS) / _STEPS


@helper
def share_kept(halvings: float, level: float) -> float:
    """Return what is left at this level of a sum that has been halved so often."""
    return math.exp(_LN_2 * (halvings - level)) if halvings < level else 1.0


@helper
def catch_up(halvings: Floats, place: int, level: float) -> float:
    """Raise a count to the level, and return the factor by which its sums must then shrink."""
    kept = share_kept(halvings[place], level)
    halvings[place] = max(halvings[place], level)
    return kept


@helper
def shrink(sums: Floats, kept: float) -> None:
    for i in range(len(sums)):
        sums[i] *= kept


@compiled
class FadingSum(NamedTuple):
    """As a `PooledSum` by arm. Whoever raises an arm's level has the arm rebuilt."""

    own: Floats
    halvings: Floats
    total: Floats

    def add_at_level(self, arm: int, amount: float, level: float) -> None:
        self.own[arm] = self.own[arm] * catch_up(self.halvings, arm, level) + amount
        self.total[arm] += amount

    def rebuild(self, totals: "FadingSum", arms: Ints, catalogue: "Catalogue") -> None:
        self.total[arms] = totals.own


def fading_sum() -> FadingSum:
    return FadingSum(summed(ARMS), summed(ARMS), derived(ARMS))
