"""Counting one policy's settled rounds in one partition: by user, by arm and by feature column.

Each row counts rounds and reward for all time, for its latest period, and for the period before.
"Recent" is the current period and the one before it. Rows roll over when next touched.

Every policy's kernels are compiled again when this file changes, so it holds only the counting.
`counts.py` reads what it has counted.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenhand.bandits.numeric.jit import compiled, helper
from evenhand.bandits.numeric.layout import ARMS, COLUMNS, USERS, Floats, Records, local, scratch
from evenhand.bandits.policies.base import NO_ARM, NO_USER

ROUNDS, REWARD, _PERIOD, _ROUNDS_NOW, _REWARD_NOW, _ROUNDS_BEFORE, _REWARD_BEFORE = range(7)
LIFETIME = -1

# The rows of `extras`: a list's reward beyond its best, its slots beyond the first, and r(1 − r).
FURTHER_REWARD, FURTHER_SLOTS, FRACTIONS = range(3)

# A column's range 0 holds the value 1, as of a flag. Its other ranges each start at an edge.
EDGES = np.concatenate(
    [
        (-np.inf, -2, -1, -0.5, 0, 0.1, 0.25, 0.5, 0.75, 1, 2, 3, 5, 10, 15, 20),
        (25, 30, 40, 50, 60, 70, 80, 100, 200, 500, 1e3, 2e3, 5e3, 1e4, 3e4, 1e5),
    ]
)
PAIRS, FIRST_ROUNDS = 2, 3  # of a range: the earlier rounds of its users, and those that had none

LEADERS = 32
HOLDER, VOTES = 2, 3  # of a leader: its row plus 1, and what it has left to keep its place
_VOTES_A_SHOW = 8


@helper
def _count(row: Floats, reward: float, period: int) -> None:
    if period > row[_PERIOD]:
        follows = period == row[_PERIOD] + 1
        row[_ROUNDS_BEFORE] = row[_ROUNDS_NOW] * follows
        row[_REWARD_BEFORE] = row[_REWARD_NOW] * follows
        row[_PERIOD], row[_ROUNDS_NOW], row[_REWARD_NOW] = period, 0.0, 0.0
    row[ROUNDS] += 1
    row[REWARD] += reward
    row[_ROUNDS_NOW] += 1
    row[_REWARD_NOW] += reward


@helper
def read_row(row: Floats, period: int) -> tuple[float, float]:
    if period == LIFETIME:
        return row[ROUNDS], row[REWARD]
    if period <= row[_PERIOD]:
        return row[_ROUNDS_NOW] + row[_ROUNDS_BEFORE], row[_REWARD_NOW] + row[_REWARD_BEFORE]
    if period == row[_PERIOD] + 1:
        return row[_ROUNDS_NOW], row[_REWARD_NOW]
    return 0.0, 0.0


@helper
def _range_of(value: float) -> int:
    if value == 1:
        return 0
    place = 0
    for step in range(4, -1, -1):  # a binary search of the 32 edges
        place |= (value >= EDGES[place | 1 << step]) << step
    return place + 1


@helper
def _vote(leader: Floats, arm: int, reward: float) -> None:
    """Count a show in the place that this arm shares with every 32nd other.

    An arm keeps the place while it has over a ninth of the place's shows, so the counts are exact
    in a small catalogue, and follow the most shown arms in a large one.
    """
    if leader[HOLDER] != arm + 1:
        leader[VOTES] -= 1
        if leader[VOTES] > 0:
            return
        leader[ROUNDS], leader[REWARD], leader[HOLDER], leader[VOTES] = 0.0, 0.0, arm + 1, 0.0
    leader[ROUNDS] += 1
    leader[REWARD] += reward
    leader[VOTES] += _VOTES_A_SHOW


@compiled
class RoundTallies(NamedTuple):
    users: Floats
    arms: Floats
    columns: Floats  # every round has the intercept, so row 0 counts them all
    extras: Floats  # all are 0 for a single slot that earns 0 or 1
    ranges: Floats  # by column and range of its value, for all time
    leaders: Floats  # by column, the arms most shown with it
    user_bits: NDArray[np.int64]  # by column, a bit for each user's row modulo 63
    changed_users: NDArray[np.bool_]  # since the last snapshot
    changed_arms: NDArray[np.bool_]

    def tally(self, x: Records, user: int, picks: Records, rewards: Floats, period: int) -> None:
        """Count a round, which earns the best reward in its list."""
        best = total = earlier = 0.0
        for position in range(len(picks)):
            arm, reward = picks[position].arm, rewards[position]
            if arm != NO_ARM:
                _count(self.arms[arm], reward, period)
                for cell in x[1:]:
                    _vote(self.leaders[cell.column, arm % LEADERS], arm, reward)
            best, total = max(best, reward), total + reward
        if len(picks) > 1:
            _count(self.extras[FURTHER_REWARD], total - best, period)
            _count(self.extras[FURTHER_SLOTS], len(picks) - 1.0, period)
        if 0 < best < 1:
            _count(self.extras[FRACTIONS], best * (1 - best), period)
        bit = 0
        if user != NO_USER:
            earlier, bit = self.users[user, ROUNDS], 1 << user % 63
            _count(self.users[user], best, period)
        for cell in x:
            _count(self.columns[cell.column], best, period)
            self.user_bits[cell.column] |= bit
            counts = self.ranges[cell.column, _range_of(cell.value)]
            counts[ROUNDS] += 1
            counts[REWARD] += best
            counts[PAIRS] += earlier
            counts[FIRST_ROUNDS] += earlier == 0

    def touch(self, user: int, picks: Records) -> None:
        for pick in picks:
            for arm in (pick.arm, pick.own):
                if arm != NO_ARM:
                    self.changed_arms[arm] = True
        if user != NO_USER:
            self.changed_users[user] = True


TALLIES = RoundTallies(
    users=local(USERS, 7),
    arms=local(ARMS, 7),
    columns=local(COLUMNS, 7),
    extras=local(3, 7),
    ranges=local(COLUMNS, len(EDGES) + 1, 4),
    leaders=local(COLUMNS, LEADERS, 4),
    user_bits=local(COLUMNS, dtype=np.int64),
    changed_users=scratch(USERS, dtype=np.bool_),
    changed_arms=scratch(ARMS, dtype=np.bool_),
)
