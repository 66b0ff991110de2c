"""How often each user has been shown each arm, and whether it earned them anything.

It is always kept, since any request may bring `max_shows` or `skip_rewarded`.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenhand.bandits.numeric.jit import compiled, unpack
from evenhand.bandits.numeric.layout import SHOWS, Floats
from evenhand.bandits.policies.base import NO_ARM, NO_USER
from evenhand.bandits.policies.components.history import UserHistory, history

_SHOWN, _OUTCOME = range(2)
_REWARDED, _INTERACTED = 1.0, 2.0  # outcomes, of which the higher stays
SHOW_HISTORY = history(2, SHOWS)


@compiled
class ShowCounts(NamedTuple):
    history: UserHistory
    changed_users: NDArray[np.bool_]

    def add_show(self, user: int, arm: int, shows: float, is_rewarded: bool) -> None:
        if user != NO_USER and arm != NO_ARM:
            own = self.history.values[self.history.record(user, arm)]
            own[_SHOWN] = max(0.0, own[_SHOWN] + shows)
            own[_OUTCOME] = max(own[_OUTCOME], _REWARDED * is_rewarded)
            self.changed_users[user] = True

    def add_interaction(self, user: int, arm: int) -> bool:
        """Say whether it is the first of this user and arm."""
        own = self.history.values[self.history.record(user, arm)]
        is_new: bool = own[_OUTCOME] != _INTERACTED
        own[_OUTCOME] = _INTERACTED
        self.changed_users[user] |= is_new
        return is_new


def add_shows(counts: ShowCounts, user: int, arms: bytes, shows: float, rewarded: bool) -> None:
    """A kernel, for what happens outside the batches: a show is adopted or given back, or pays."""
    for arm in unpack(arms, np.int64):
        counts.add_show(user, arm, shows, rewarded)


def read_shows(
    counts: ShowCounts, user: int, rewarded: float, totals: Floats, interacted: NDArray[np.bool_]
) -> None:
    """A kernel that adds a user's shows to `totals`, by arm, and `rewarded` for one that paid.

    Every policy holds each interaction, and it counts as one show. So those are only flagged.
    """
    held = counts.history
    row = held.first[user]
    while row:
        arm, outcome = held.arm[row], held.values[row, _OUTCOME]
        totals[arm] += held.values[row, _SHOWN] + rewarded * (outcome >= _REWARDED)
        interacted[arm] |= outcome == _INTERACTED
        row = held.following[row]
