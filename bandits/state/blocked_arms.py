"""Which arms a user's own past rules out, at the cost of that past and not of the catalogue."""

from collections.abc import Callable, Collection

import numpy as np

from evenhand.bandits.catalogue.arm_table import RowMask
from evenhand.bandits.catalogue.candidates import NO_ROWS
from evenhand.bandits.inputs.rules import Rules
from evenhand.bandits.numeric.jit import specialise
from evenhand.bandits.numeric.layout import Floats, Ints
from evenhand.bandits.policies.base import NO_USER
from evenhand.bandits.policies.components.history import UserHistory
from evenhand.bandits.state.policy_partition import PolicyPartition


class BlockedArms:
    """Adds up a user's shows under all policies, in arrays that it leaves as zeros."""

    def __init__(self) -> None:
        self._allocate(0)
        self._take: Callable[..., int] | None = None

    def of(self, user: int, rules: Rules, policies: Collection[PolicyPartition], arms: int) -> Ints:
        if user == NO_USER or not (rules.max_shows or rules.skip_rewarded):
            return NO_ROWS
        if arms > len(self._rows):
            self._allocate(arms + arms // 4)
        limit, count = float(rules.max_shows or 2**50), 0
        for policy in policies:
            policy.read_shows(user, limit * rules.skip_rewarded, self._shows, self._interacted)
        for policy in policies:
            history = policy.bound_slots()[0].shows.history
            arguments = history, user, limit, self._shows, self._interacted, self._rows, count
            self._take = self._take or specialise(_take_blocked, *arguments)
            count = self._take(*arguments)
        return np.sort(self._rows[:count])

    def _allocate(self, arms: int) -> None:
        self._shows, self._interacted = np.zeros(arms), np.zeros(arms, np.bool_)
        self._rows = np.zeros(arms, np.int64)


def _take_blocked(
    held: UserHistory,
    user: int,
    limit: float,
    shows: Floats,
    interacted: RowMask,
    rows: Ints,
    count: int,
) -> int:
    """Add to the first `count` of `rows`, and return the new count."""
    record = held.first[user] if user < len(held.first) else 0
    while record:
        arm = held.arm[record]
        if shows[arm] + interacted[arm] >= limit:
            rows[count] = arm
            count += 1
        shows[arm], interacted[arm] = 0.0, False
        record = held.following[record]
    return count
