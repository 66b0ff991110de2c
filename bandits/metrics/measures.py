"""How well a policy serves users: the counts that partitions report, and what they add up to.

Counts merge by addition, so every figure is that of the whole, never an average of averages.
The measures follow Gutowski, Amghar, Camp and Chhel (SAC 2019, doi:10.1145/3297280.3297440);
the unserved share is ours.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import zip_longest
from typing import Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from evenhand.bandits.catalogue.arm_table import ArmTable
from evenhand.bandits.catalogue.catalogue import Catalogue
from evenhand.bandits.metrics.arm_use import (
    OTHER,
    CatalogueMeasures,
    PackedPlays,
    diversity,
    measure_catalogue,
    named_plays,
)
from evenhand.bandits.metrics.difference import UserSums
from evenhand.bandits.metrics.segments import (
    ColumnCounts,
    SegmentMeasures,
    WorstSegment,
    split_by_value,
    worst_segments,
)
from evenhand.bandits.metrics.true_rates import PERCENTILES, RateEstimate, estimate_rates
from evenhand.bandits.metrics.user_cells import UserCell, dispersion, merge_cells
from evenhand.bandits.numeric.layout import Ints
from evenhand.bandits.numeric.stored_array import StoredArray

BINS = 1000  # bin i of a histogram holds the users with (i − 1)/BINS < accuracy ≤ i/BINS

_Number = TypeVar("_Number", int, float)


class UnservedRule(msgspec.Struct, frozen=True):
    """Who counts as unserved.

    A user is judged once an average user would expect `rewards` in as many rounds, and is then
    unserved if their accuracy is at most `fraction` of the global one.
    """

    rewards: float = 3.0
    fraction: float = 0.125


class PartitionCounts(msgspec.Struct):
    """One policy's settled rounds in one partition. Lists are by index in the catalogue."""

    rounds: int = 0
    reward: float = 0.0
    arm_plays: list[int] = []
    histogram: list[int] = []
    judged_users: int = 0
    unserved_users: int = 0
    column_rounds: list[int] = []
    column_reward: list[float] = []
    member_rounds: dict[str, int] = {}
    further_reward: float = 0.0  # of lists, beyond the best of each
    further_slots: int = 0  # of lists, beyond the first of each
    fractions: float = 0.0  # Σr(1 − r), which is 0 for clicks
    packed_plays: PackedPlays | None = None  # in place of `arm_plays`, in a large catalogue
    user_sums: UserSums = msgspec.field(default_factory=UserSums)
    user_cells: list[UserCell] = []
    number_columns: list[int] = []
    # The rest are counted since the start only. `ColumnCounts` describes the first three.
    ranges: StoredArray | None = None
    leaders: StoredArray | None = None
    least_users: list[int] = []
    short_rows: tuple[int, int] = (0, 0)  # shortened by rules, and left empty
    catalogue_version: int | None = None  # as of which the rows are the arms', if not the latest


class Measures(msgspec.Struct, frozen=True, dict=True):
    """One policy's figures over all partitions. With no rounds or no users, they are 0."""

    rounds: int
    reward: float
    accuracy: float
    reward_per_round: float  # a whole list's sum, in the caller's units
    diversity: float
    coverage: float
    users: int
    judged_users: int
    unserved_share: float
    user_accuracy: dict[str, float]  # "p10" to "p90"
    histogram: list[int]  # BINS + 1 long
    arm_plays: dict[str, int]  # in a large catalogue, the most played and then "(other)"
    segments: dict[str, dict[str, SegmentMeasures]]  # by feature, then by value
    member_rounds: dict[str, int]  # a portfolio's rounds by member; empty for other policies
    catalogue: CatalogueMeasures
    worst_segments: list[WorstSegment]  # since the start only
    flags: list[str]  # the features of `segments` that are true or false
    user_sums: UserSums  # in which a round with no user is a unit
    user_cells: list[UserCell]
    dispersion: float  # the variance of a user's rewards, as a share of what clicks would have

    @cached_property
    def estimate(self) -> RateEstimate | None:
        """Users' true rates, or None if there is too little to tell. It takes some 10 ms."""
        return estimate_rates(tuple(self.user_cells), self.dispersion)

    @property
    def segments_by_value(self) -> dict[str, dict[str, SegmentMeasures]]:
        """As `segments`, but a flag is true or false."""
        words = {"set": "true", OTHER: "false"}
        return {
            feature: {words[v] if feature in self.flags else v: each for v, each in values.items()}
            for feature, values in self.segments.items()
        }

    def summary(self) -> dict[str, Any]:
        """Return the headline figures, as `--json` and `Recommender.summary` give them."""
        estimate = self.estimate
        return {name: getattr(self, name) for name in _HEADLINES} | {
            "estimated_user_accuracy": estimate and dict(estimate.percentiles),
            "estimated_user_accuracy_interval": estimate
            and {rank: list(ends) for rank, ends in estimate.intervals.items()},
        }


class PolicyMeasures(msgspec.Struct, frozen=True):
    """A policy's figures since the start, and over the last few minutes."""

    lifetime: Measures
    recent: Measures


_HEADLINES = (
    "rounds",
    "accuracy",
    "diversity",
    "users",
    "judged_users",
    "unserved_share",
    "user_accuracy",
    "reward_per_round",
    "coverage",
)


def measure(
    partitions: Sequence[PartitionCounts],
    catalogue: Catalogue,
    segments: Iterable[str] = (),
    reward_range: tuple[float, float] = (0.0, 1.0),
    now: float | None = None,
) -> Measures:
    """Merge the partitions' counts. `now` is the traffic's time, for arms that have lifetimes."""
    rounds = sum(counts.rounds for counts in partitions)
    reward = float(sum(counts.reward for counts in partitions))
    accuracy = reward / max(1, rounds)
    slots = rounds + sum(counts.further_slots for counts in partitions)
    earned = reward + sum(counts.further_reward for counts in partitions)
    low, high = reward_range

    judged = sum(counts.judged_users for counts in partitions)
    histogram = _add([[0] * (BINS + 1), *(counts.histogram for counts in partitions)])
    fractions = sum(counts.fractions for counts in partitions) / max(1, rounds)
    sums = UserSums.total(counts.user_sums for counts in partitions).with_anonymous(rounds, reward)
    cells = merge_cells(cell for counts in partitions for cell in counts.user_cells)
    if sum(cell.users for cell in cells) < sum(histogram):  # an earlier release wrote some counts
        sums, cells = UserSums(), []

    arms = catalogue.arms
    plays = plays_by_row(partitions, arms)
    # A retired arm that nobody played would only drag diversity down.
    counted = np.flatnonzero(arms.is_offered(slice(None), None) | (plays > 0))
    shortened, empty = _add([(0, 0), *(counts.short_rows for counts in partitions)])
    used = measure_catalogue(plays, arms, now, (shortened, empty))

    columns = _column_counts(partitions, catalogue, slots / max(1, rounds))
    column_rounds = _add([counts.column_rounds for counts in partitions])
    column_reward = _add([counts.column_reward for counts in partitions])
    by_column = list(zip(columns.names, column_rounds, column_reward, strict=False))
    split = {name: split_by_value(name, by_column, rounds, reward) for name in segments}
    variance = accuracy * (1 - accuracy) - fractions

    members: Counter[str] = Counter()
    for counts in partitions:
        members.update(counts.member_rounds)
    return Measures(
        rounds=rounds,
        reward=reward,
        accuracy=accuracy,
        reward_per_round=(low * slots + (high - low) * earned) / max(1, rounds),
        diversity=diversity(plays[counted]),
        coverage=used.shown_arms / max(1, used.live_arms),
        users=sum(histogram),
        judged_users=judged,
        unserved_share=sum(counts.unserved_users for counts in partitions) / max(1, judged),
        user_accuracy={f"p{rank}": percentile(histogram, rank) for rank in PERCENTILES},
        histogram=histogram,
        arm_plays=named_plays(plays, counted, arms),
        segments=split,
        member_rounds=dict(members),
        catalogue=used,
        worst_segments=worst_segments(columns, sums, variance, arms.ids),
        flags=[name for name in split if columns.is_flag(name)],
        user_sums=sums,
        user_cells=cells,
        dispersion=dispersion(cells, fractions),
    )


def plays_by_row(partitions: Iterable[PartitionCounts], arms: ArmTable) -> Ints:
    plays = np.zeros(len(arms.ids), np.int64)
    for counts in partitions:
        if counts.packed_plays:
            rows, played = counts.packed_plays.unpack()
        else:
            rows, played = np.arange(len(counts.arm_plays)), np.array(counts.arm_plays, np.int64)
        is_current = _is_current(rows, counts, arms)
        plays[rows[is_current]] += played[is_current]
    return plays


def percentile(histogram: Sequence[int], rank: int) -> float:
    """Return the least accuracy that `rank` percent of users do not exceed (`inverted_cdf`)."""
    at_or_below = np.cumsum(histogram)
    return int(np.searchsorted(100 * at_or_below, rank * at_or_below[-1])) / BINS


def _add(lists: Sequence[Sequence[_Number]]) -> list[_Number]:
    return [sum(values) for values in zip_longest(*lists, fillvalue=0)]


def _is_current(rows: Ints, counts: PartitionCounts, arms: ArmTable) -> NDArray[np.bool_]:
    """Say which rows still hold the arms that were counted in them."""
    is_current = rows < len(arms.ids)
    if counts.catalogue_version is not None and counts.catalogue_version < arms.last_reuse:
        is_current[is_current] = ~arms.is_reused(rows[is_current], counts.catalogue_version)
    return is_current


def _column_counts(
    partitions: Sequence[PartitionCounts], catalogue: Catalogue, slots: float
) -> ColumnCounts:
    ranges, leaders = [np.zeros((0, 6))], [np.zeros((0, 4))]
    for counts in partitions:
        if counts.ranges and counts.leaders:
            held = counts.leaders.values()
            ranges.append(counts.ranges.values())
            leaders.append(held[_is_current(held[:, 1].astype(np.int64), counts, catalogue.arms)])
    numbers = {column for counts in partitions for column in counts.number_columns}
    least_users = _add([counts.least_users for counts in partitions])
    names = catalogue.columns.names
    return ColumnCounts(names, numbers, np.vstack(ranges), np.vstack(leaders), least_users, slots)
