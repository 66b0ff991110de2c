"""Reading a partition's tallies into the counts that it reports."""

import math

import numpy as np

from evenhand.bandits.metrics.measures import BINS, PartitionCounts, UnservedRule
from evenhand.bandits.metrics.tallies import (
    FURTHER_REWARD,
    FURTHER_SLOTS,
    REWARD,
    ROUNDS,
    RoundTallies,
    read_row,
)
from evenhand.bandits.numeric.jit import specialise
from evenhand.bandits.numeric.layout import Floats, Ints

_ROUNDING = 1e-9  # so that 3 of 10 is not pushed over 0.3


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
    extras = _read_rows(tallies.extras, period)[:, REWARD].tolist()
    return PartitionCounts(
        rounds=rounds,
        reward=reward,
        arm_plays=arms[:, ROUNDS].astype(int).tolist(),
        histogram=histogram.tolist(),
        judged_users=judged,
        unserved_users=unserved_users,
        column_rounds=columns[:, ROUNDS].astype(int).tolist(),
        column_reward=columns[:, REWARD].tolist(),
        further_reward=extras[FURTHER_REWARD],
        further_slots=int(extras[FURTHER_SLOTS]),
    )


def _read_rows(rows: Floats, period: int) -> Floats:
    read = np.zeros((len(rows), 2))
    specialise(_read_into, rows, period, read)(rows, period, read)
    return read


def _read_into(rows: Floats, period: int, read: Floats) -> None:
    for i in range(len(rows)):
        read[i, ROUNDS], read[i, REWARD] = read_row(rows[i], period)


def _judge_users(
    users: Floats, period: int, enough: float, too_little: float, histogram: Ints
) -> tuple[int, int]:
    judged = unserved = 0
    for user in range(len(users)):
        rounds, reward = read_row(users[user], period)
        if rounds:
            histogram[min(BINS, math.ceil(reward / rounds * BINS - _ROUNDING))] += 1
            if rounds >= enough - _ROUNDING:
                judged += 1
                unserved += reward / rounds <= too_little + _ROUNDING
    return judged, unserved
