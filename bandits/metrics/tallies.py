"""Counting one policy's settled rounds in one partition: by user, by arm and by feature column.

Each row counts rounds and reward for all time, for its latest period, and for the period before.
"Recent" is the current period and the one before it. Rows roll over when next touched.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenhand.bandits.metrics.measures import BINS, PartitionCounts, UnservedRule
from evenhand.bandits.numeric.jit import compiled, helper, specialise
from evenhand.bandits.numeric.layout import (
    ARMS,
    COLUMNS,
    USERS,
    Floats,
    Ints,
    Records,
    local,
    scratch,
)
from evenhand.bandits.policies.base import NO_ARM, NO_USER

ROUNDS, REWARD, _PERIOD, _ROUNDS_NOW, _REWARD_NOW, _ROUNDS_BEFORE, _REWARD_BEFORE = range(7)
LIFETIME = -1
_ROUNDING = 1e-9  # so that 3 of 10 is not pushed over 0.3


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
def _read(row: Floats, period: int) -> tuple[float, float]:
    if period == LIFETIME:
        return row[ROUNDS], row[REWARD]
    if period <= row[_PERIOD]:
        return row[_ROUNDS_NOW] + row[_ROUNDS_BEFORE], row[_REWARD_NOW] + row[_REWARD_BEFORE]
    if period == row[_PERIOD] + 1:
        return row[_ROUNDS_NOW], row[_REWARD_NOW]
    return 0.0, 0.0


@compiled
class RoundTallies(NamedTuple):
    users: Floats
    arms: Floats
    columns: Floats  # every round has the intercept, so row 0 counts them all
    changed_users: NDArray[np.bool_]  # since the last snapshot
    changed_arms: NDArray[np.bool_]

    def tally(self, x: Records, user: int, picks: Records, rewards: Floats, period: int) -> None:
        """Count a round, which earns the best reward in its list."""
        best = 0.0
        for position in range(len(picks)):
            if picks[position].arm != NO_ARM:
                _count(self.arms[picks[position].arm], rewards[position], period)
            best = max(best, rewards[position])
        for cell in x:
            _count(self.columns[cell.column], best, period)
        if user != NO_USER:
            _count(self.users[user], best, period)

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
    changed_users=scratch(USERS, dtype=np.bool_),
    changed_arms=scratch(ARMS, dtype=np.bool_),
)


def read_counts(
    tallies: RoundTallies, period: int, unserved: UnservedRule, others: tuple[int, float] = (0, 0.0)
) -> PartitionCounts:
    """Report the LIFETIME, or what is recent in `period`.

    Users are judged against the global accuracy, so this needs the `others`: the rounds and the
    reward of all the other partitions.
    """
    arms, columns = _read_rows(tallies.arms, period), _read_rows(tallies.columns, period)
    rounds, reward = int(columns[0, ROUNDS]), float(columns[0, REWARD])
    accuracy = (reward + others[1]) / max(1, rounds + others[0])
    histogram = np.zeros(BINS + 1, np.int64)
    enough = unserved.rewards / accuracy if accuracy else math.inf
    arguments = (tallies.users, period, enough, float(unserved.fraction * accuracy), histogram)
    judged, unserved_users = specialise(_judge_users, *arguments)(*arguments)
    return PartitionCounts(
        rounds=rounds,
        reward=reward,
        arm_plays=arms[:, ROUNDS].astype(int).tolist(),
        histogram=histogram.tolist(),
        judged_users=judged,
        unserved_users=unserved_users,
        column_rounds=columns[:, ROUNDS].astype(int).tolist(),
        column_reward=columns[:, REWARD].tolist(),
    )


def _read_rows(rows: Floats, period: int) -> Floats:
    read = np.zeros((len(rows), 2))
    specialise(_read_into, rows, period, read)(rows, period, read)
    return read


def _read_into(rows: Floats, period: int, read: Floats) -> None:
    for i in range(len(rows)):
        read[i, ROUNDS], read[i, REWARD] = _read(rows[i], period)


def _judge_users(
    users: Floats, period: int, enough: float, too_little: float, histogram: Ints
) -> tuple[int, int]:
    judged = unserved = 0
    for user in range(len(users)):
        rounds, reward = _read(users[user], period)
        if rounds:
            histogram[min(BINS, math.ceil(reward / rounds * BINS - _ROUNDING))] += 1
            if rounds >= enough - _ROUNDING:
                judged += 1
                unserved += reward / rounds <= too_little + _ROUNDING
    return judged, unserved
