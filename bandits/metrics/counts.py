"""Reading a partition's tallies into the counts that it reports."""

import math

import numpy as np

from evenhand.bandits.metrics.arm_use import LISTED_ARMS, PackedPlays
from evenhand.bandits.metrics.difference import UserSums
from evenhand.bandits.metrics.measures import BINS, PartitionCounts, UnservedRule
from evenhand.bandits.metrics.tallies import (
    EDGES,
    FRACTIONS,
    FURTHER_REWARD,
    FURTHER_SLOTS,
    HOLDER,
    LEADERS,
    LIFETIME,
    REWARD,
    ROUNDS,
    RoundTallies,
    read_row,
)
from evenhand.bandits.metrics.user_cells import UserCell
from evenhand.bandits.numeric.jit import helper, specialise
from evenhand.bandits.numeric.layout import Floats, Ints
from evenhand.bandits.numeric.stored_array import StoredArray

_ROUNDING = 1e-9  # so that 3 of 10 is not pushed over 0.3
_LOWER_EDGES = np.append(1.0, EDGES)  # by range

_BANDS = np.array([*range(16), *(n << shift for shift in range(2, 18) for n in range(4, 8))])
_STEPS = 342
_FINEST_ROUNDS = 2048


def read_counts(
    tallies: RoundTallies, period: int, unserved: UnservedRule, others: tuple[int, float] = (0, 0.0)
) -> PartitionCounts:
    """Report the LIFETIME, or what is recent in `period`.

    Users are judged against the global accuracy, so this needs the `others`: the rounds and the
    reward of all the other partitions.
    """
    columns, extras = (_read_all(rows, period) for rows in (tallies.columns, tallies.extras))
    rounds, reward = int(columns[0, ROUNDS]), float(columns[0, REWARD])
    accuracy = (reward + others[1]) / max(1, rounds + others[0])
    enough = unserved.rewards / accuracy if accuracy else math.inf
    _, users = _read_used(tallies.users, period)
    own = users[:, REWARD] / users[:, ROUNDS]
    is_judged = users[:, ROUNDS] >= enough - _ROUNDING
    bins = np.minimum(BINS, np.ceil(own * BINS - _ROUNDING)).astype(np.int64)
    is_unserved = own[is_judged] <= unserved.fraction * accuracy + _ROUNDING
    counts = PartitionCounts(
        rounds=rounds,
        reward=reward,
        histogram=np.bincount(bins, minlength=BINS + 1).tolist(),
        judged_users=len(is_unserved),
        unserved_users=int(np.count_nonzero(is_unserved)),
        column_rounds=columns[:, ROUNDS].astype(int).tolist(),
        column_reward=columns[:, REWARD].tolist(),
        further_reward=float(extras[FURTHER_REWARD, REWARD]),
        further_slots=int(extras[FURTHER_SLOTS, REWARD]),
        fractions=float(extras[FRACTIONS, REWARD]),
        user_sums=UserSums.of(users[:, ROUNDS], users[:, REWARD]),
        user_cells=user_cells(users),
        number_columns=np.flatnonzero(tallies.ranges[:, 1:, ROUNDS].any(axis=1)).tolist(),
    )
    rows, arms = _read_used(tallies.arms, period)
    if len(tallies.arms) <= LISTED_ARMS:
        counts.arm_plays = _read_all(tallies.arms, period)[:, ROUNDS].astype(int).tolist()
    else:
        counts.packed_plays = PackedPlays.of(rows, arms[:, ROUNDS].astype(np.int64))
    if period == LIFETIME:
        counts.ranges = StoredArray.of(_ranges(tallies))
        counts.leaders = StoredArray.of(_leaders(tallies, counts.number_columns, rows, arms))
        counts.least_users = np.bitwise_count(tallies.user_bits).tolist()
    return counts


def user_cells(users: Floats) -> list[UserCell]:
    """Group users, given as rows of rounds and reward, with those whose counts are alike."""
    cells = np.zeros((len(_BANDS), _STEPS, 3))
    specialise(_fill_cells, users, cells)(users, cells)
    bands, steps = np.nonzero(cells[:, :, 0])
    sizes, rounds, reward = cells[bands, steps].T
    fields = _BANDS[bands], steps, sizes.astype(int), rounds, reward
    return list(map(UserCell, *(field.tolist() for field in fields)))


def clear_leaders(tallies: RoundTallies, rows: Ints) -> None:
    """Free the places of arms whose rows have changed hands."""
    tallies.leaders[np.isin(tallies.leaders[:, :, HOLDER], rows + 1)] = 0


def _ranges(tallies: RoundTallies) -> Floats:
    columns, ranges = np.nonzero(tallies.ranges[:, :, ROUNDS])
    return np.column_stack([columns, _LOWER_EDGES[ranges], tallies.ranges[columns, ranges]])


def _leaders(tallies: RoundTallies, numbers: list[int], rows: Ints, arms: Floats) -> Floats:
    """List the leading arms of each column but the numbers. Those of column 0 lead overall."""
    is_held = tallies.leaders[:, :, HOLDER] > 0
    is_held[numbers] = False
    columns, places = np.nonzero(is_held)
    held = tallies.leaders[columns, places]
    most = np.argpartition(-arms[:, ROUNDS], LEADERS)[:LEADERS] if len(rows) > LEADERS else ...
    overall = np.column_stack([0 * rows[most], rows[most], arms[most]])
    by_column = np.column_stack([columns, held[:, HOLDER] - 1, held[:, ROUNDS], held[:, REWARD]])
    return np.vstack([overall, by_column])


def _read_all(rows: Floats, period: int) -> Floats:
    read = np.zeros((len(rows), 2))
    used, counts = _read_used(rows, period)
    read[used] = counts
    return read


def _read_used(rows: Floats, period: int) -> tuple[Ints, Floats]:
    """Return the rows that have any rounds, and the rounds and the reward of each."""
    used, read = np.empty(len(rows), np.int64), np.empty((len(rows), 2))
    count = specialise(_read_into, rows, period, used, read)(rows, period, used, read)
    return used[:count], read[:count]


def _read_into(rows: Floats, period: int, used: Ints, read: Floats) -> int:
    count = 0
    for i in range(len(rows)):
        rounds, reward = read_row(rows[i], period)
        if rounds:
            used[count], read[count, ROUNDS], read[count, REWARD] = i, rounds, reward
            count += 1
    return count


def _fill_cells(users: Floats, cells: Floats) -> None:
    for user in users:
        rounds, accuracy = user[ROUNDS], user[REWARD] / user[ROUNDS]
        band = int(rounds) if rounds < 16 else np.searchsorted(_BANDS, rounds + 0.5) - 1
        step = _step(min(accuracy, 1 - accuracy) * min(_BANDS[band], _FINEST_ROUNDS))
        cell = cells[band, step if accuracy <= 0.5 else _STEPS - 1 - step]
        cell[0] += 1
        cell[1] += rounds
        cell[2] += user[REWARD]


@helper
def _step(hits: float) -> int:
    """A step is half a standard deviation of a count. The logarithm parts small rewards."""
    return round(4 * math.sqrt(hits) + 3 * math.log1p(1000 * hits)) if hits > 0 else 0
