"""The odds that a user has interacted with an arm: (n + ½)/((users + ½)·(1 − s)).

n counts the arm's interactions. s is the share of an imported history's users who took it, which
stands in for n/users so that one more user does not change every arm. With no interactions, the
odds are 1.
"""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from evenhand.bandits.numeric.jit import compiled
from evenhand.bandits.numeric.layout import ARMS, USERS, Floats, Ints, derived, local
from evenhand.bandits.policies.components.pooled import PooledSum, pooled

if TYPE_CHECKING:  # or each edit of the catalogue would compile the kernels anew
    from evenhand.bandits.catalogue.catalogue import Catalogue


@compiled
class Popularity(NamedTuple):
    interactions: PooledSum
    users: PooledSum  # who have any
    has_interacted: Ints
    imported: Floats  # s
    log_odds: Floats  # less `log_users`

    def log_users(self) -> float:
        return math.log(1 + 2 * self.users.total[0])

    def count_interaction(self, user: int, arm: int) -> float:
        """Count it, and return the share of the users who take this arm."""
        self.users.add(0, 1.0 - self.has_interacted[user])
        self.has_interacted[user] = 1
        self.interactions.add(arm, 1.0)
        count, imported = self.interactions.total[arm], self.imported[arm]
        self.log_odds[arm] = math.log((1 + 2 * count) / (1 - imported))
        return float(imported if imported else min(0.9, count / (self.users.total[0] + 2)))

    def rebuild(self, totals: "Popularity", arms: Ints, catalogue: "Catalogue") -> None:
        self.imported[arms] = shares = catalogue.factors.shares(catalogue.arms.ids_of(arms))
        self.log_odds[arms] = np.log((1 + 2 * totals.interactions.own) / (1 - shares))


def popularity() -> Popularity:
    flags = local(USERS, dtype=np.int8)
    return Popularity(pooled(ARMS), pooled(1), flags, derived(ARMS), derived(ARMS))
