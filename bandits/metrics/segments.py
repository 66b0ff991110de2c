"""Finding the segments that do worst, among all the features that contexts have had.

A segment is the rounds with one value of a text feature, with a flag true or false, or with a
number on one side of an edge. Each is compared with all the other rounds, by a G-test.

Two things would otherwise raise false alarms. Many segments are tried, so the level is shared
among them (Bonferroni). And a user's rounds are alike, so a segment's rounds are counted as fewer,
by Kish's design effect: 1 + ρ·(how many other rounds a round's user has).
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import NormalDist
from typing import NamedTuple

import msgspec
import numpy as np

from evenhand.bandits.inputs.vectors import VECTOR_COLUMNS
from evenhand.bandits.metrics.arm_use import OTHER
from evenhand.bandits.metrics.difference import UserSums
from evenhand.bandits.numeric.layout import Floats

MAX_SEGMENT_VALUES = 20
MAX_WORST_SEGMENTS = 5
LEAST_USERS = 20  # so that a feature which identifies a user is never shown

_FALSE_ALARMS = 0.001  # the chance of naming any segment, if none matters; pages look often
_LEAST_SHORTFALL = 0.05  # of the others' accuracy
_LISTED_ARMS = 3
_ROUNDS, _REWARD, _PAIRS, _FIRST_ROUNDS = range(4)


class SegmentMeasures(msgspec.Struct, frozen=True):
    """The rounds in which a feature had one value."""

    rounds: int
    accuracy: float


class SegmentArm(msgspec.Struct, frozen=True):
    arm: str
    share: float  # of the segment's shows
    accuracy: float  # of those shows


class WorstSegment(msgspec.Struct, frozen=True):
    """A segment that earns less than the other rounds, beyond chance."""

    name: str  # such as "plan = free", "member = false" or "age < 25"
    feature: str
    value: str  # such as "free", "false" or "< 25"
    rounds: int
    users: int  # who were in it at their first round; a round with no user counts as one
    share: float  # of all rounds
    accuracy: float
    interval: tuple[float, float]  # 95%
    others: float  # the accuracy of all the other rounds
    offered: list[SegmentArm]  # the arms most shown; this and the next are empty for a number
    taken: list[SegmentArm]  # the arms that most surely earn


class ColumnCounts(NamedTuple):
    """What all the partitions have counted by column. Column 0 has every round."""

    names: Sequence[str]
    numbers: set[int]  # the columns that have had a value other than 1
    ranges: Floats  # rows of column, lower edge, rounds, reward, pairs and first rounds
    leaders: Floats  # rows of column, arm, shows and reward
    least_users: Sequence[int]
    slots: float  # in the average round

    def is_flag(self, name: str) -> bool:
        is_text = any(other.startswith(f"{name}=") for other in self.names)
        return name in self.names and self.names.index(name) not in self.numbers and not is_text


class _Segment(NamedTuple):
    feature: str
    value: str
    counts: Floats
    column: int
    is_absent: bool = False  # it is a flag that is false


def split_by_value(
    feature: str, by_column: Sequence[tuple[str, int, float]], rounds: int, reward: float
) -> dict[str, SegmentMeasures]:
    """Split the rounds by the feature's commonest values. A number or a flag is set or not."""
    values = [
        ("set" if column == feature else column.removeprefix(f"{feature}="), n, earned)
        for column, n, earned in by_column
        if n and (column == feature or column.startswith(f"{feature}="))
    ]
    kept = sorted(values, key=lambda value: -value[1])[:MAX_SEGMENT_VALUES]
    kept.append((OTHER, rounds - sum(v[1] for v in kept), reward - sum(v[2] for v in kept)))
    return {
        value: SegmentMeasures(n, min(1.0, max(0.0, earned / n)))
        for value, n, earned in kept
        if n > 0
    }


def worst_segments(
    columns: ColumnCounts, sums: UserSums, variance: float, arms: Sequence[str]
) -> list[WorstSegment]:
    """Return the segments that are surely worst first. `variance` is that of a round's reward."""
    everyone = columns.ranges[columns.ranges[:, 0] == 0, 2:].sum(axis=0)
    segments = list(_candidates(columns, everyone))
    if not (segments and variance > 0 and 0 < everyone[_REWARD] < everyone[_ROUNDS]):
        return []
    mean = everyone[_REWARD] / everyone[_ROUNDS]
    excess = sums.variance * sums.rounds**2 / variance - sums.rounds
    correlation = min(1.0, max(0.0, excess / max(1.0, sums.rounds_squared - sums.rounds)))

    def as_clicks(counts: Floats) -> tuple[Floats, Floats]:
        """Return how many independent clicks or misses would tell as much, and their rate."""
        rounds = counts[:, _ROUNDS]
        effect = (1 + correlation * 2 * counts[:, _PAIRS] / rounds) * variance / (mean - mean**2)
        return rounds / effect, np.clip(counts[:, _REWARD] / rounds, 0, 1)

    inside = np.array([segment.counts for segment in segments])
    (sizes, rates), (other_sizes, others) = as_clicks(inside), as_clicks(everyone - inside)
    pooled = (sizes * rates + other_sizes * others) / (sizes + other_sizes)
    evidence = 2 * (sizes * _divergence(rates, pooled) + other_sizes * _divergence(others, pooled))
    is_worse = (evidence > NormalDist().inv_cdf(_FALSE_ALARMS / len(segments)) ** 2) & (
        rates < (1 - _LEAST_SHORTFALL) * others
    )
    found: dict[object, WorstSegment] = {}
    for i in sorted(np.flatnonzero(is_worse).tolist(), key=lambda i: -evidence[i]):
        feature, value, counts, column, _ = segment = segments[i]
        is_range = column in columns.numbers
        if (key := (column, value[0] if is_range else value)) in found:
            continue  # a number has a segment for each edge, and the surest stands for them
        shows = {} if is_range else _shows(columns.leaders, segment)
        found[key] = WorstSegment(
            f"{feature} {value}" if is_range else f"{feature} = {value}",
            feature,
            value,
            int(counts[_ROUNDS]),
            int(_least_users(columns, segment)),
            float(counts[_ROUNDS] / everyone[_ROUNDS]),
            float(rates[i]),
            wilson_interval(float(rates[i]), float(sizes[i])),
            float(others[i]),
            *_offered_and_taken(shows, arms, float(counts[_ROUNDS]) * columns.slots),
        )
    return sorted(found.values(), key=lambda worst: worst.interval[1])[:MAX_WORST_SEGMENTS]


def wilson_interval(rate: float, size: float) -> tuple[float, float]:
    """Return a 95% interval for a share, which holds near 0 and 1 too.

    >>> [round(end, 2) for end in wilson_interval(0.0, 100)]
    [0.0, 0.04]
    """
    pull = 1.96**2 / size
    margin = math.sqrt(pull * rate * (1 - rate) + pull**2 / 4)
    low, high = ((rate + pull / 2 + side * margin) / (1 + pull) for side in (-1, 1))
    return max(0.0, min(rate, low)), min(1.0, max(rate, high))


def _candidates(columns: ColumnCounts, everyone: Floats) -> Iterator[_Segment]:
    ranges = columns.ranges[np.lexsort(columns.ranges.T[1::-1])]
    numbers, starts = np.unique(ranges[:, 0].astype(int), return_index=True)
    for column, held in zip(numbers.tolist(), np.split(ranges, starts[1:]), strict=False):
        # Hashed columns and those of vectors mean nothing to a reader.
        if 0 < column < len(columns.names) and columns.names[column] not in VECTOR_COLUMNS:
            for segment in _of_column(columns, column, held[:, 1], held[:, 2:], everyone):
                is_many = _least_users(columns, segment) >= LEAST_USERS
                if is_many and 0 < segment.counts[_ROUNDS] < everyone[_ROUNDS]:
                    yield segment


def _of_column(
    columns: ColumnCounts, column: int, edges: Floats, counts: Floats, everyone: Floats
) -> Iterator[_Segment]:
    name, present = columns.names[column], counts.sum(axis=0)
    if column in columns.numbers:
        # A context leaves out a 0, so the rounds that lack the column stand at 0.
        edges, counts = np.append(edges, 0), np.vstack([counts, everyone - present])
        for edge in np.unique(edges[counts[:, _ROUNDS] > 0])[1:].tolist():
            above = counts[edges >= edge].sum(axis=0)
            yield _Segment(name, f">= {edge:g}", above, column)
            yield _Segment(name, f"< {edge:g}", everyone - above, column)
    elif "=" in name:
        feature, _, value = name.partition("=")
        yield _Segment(feature, value, present, column)
    else:
        yield _Segment(name, "true", present, column)
        yield _Segment(name, "false", everyone - present, column, is_absent=True)


def _least_users(columns: ColumnCounts, segment: _Segment) -> float:
    """A feature that changes may be in no user's first round, so its column counts users too."""
    is_whole_column = not segment.is_absent and segment.column not in columns.numbers
    first_rounds = float(segment.counts[_FIRST_ROUNDS])
    return max(first_rounds, columns.least_users[segment.column] * is_whole_column)


def _divergence(rates: Floats, pooled: Floats) -> Floats:
    p, q = np.clip([rates, pooled], 1e-15, 1 - 1e-15)
    divergence: Floats = p * np.log(p / q) + (1 - p) * np.log((1 - p) / (1 - q))
    return divergence


def _shows(leaders: Floats, segment: _Segment) -> dict[int, Floats]:
    """Return the shows and the reward of a segment's leading arms, by row."""
    signs = {0: 1, segment.column: -1} if segment.is_absent else {segment.column: 1}
    shows: dict[int, Floats] = {}
    for column, sign in signs.items():
        for held in leaders[leaders[:, 0] == column]:
            shows[int(held[1])] = shows.get(int(held[1]), np.zeros(2)) + sign * held[2:]
    return {row: counts for row, counts in sorted(shows.items()) if counts[_ROUNDS] > 0}


def _offered_and_taken(
    shows: Mapping[int, Floats], arms: Sequence[str], total: float
) -> tuple[list[SegmentArm], list[SegmentArm]]:
    listed = [
        SegmentArm(arms[row], min(1.0, n / total), min(1.0, max(0.0, reward / n)))
        for row, (n, reward) in ((row, counts.tolist()) for row, counts in shows.items())
    ]
    offered = sorted(listed, key=lambda arm: -arm.share)
    taken = sorted(
        (arm for arm in listed if arm.accuracy),
        key=lambda arm: -wilson_interval(arm.accuracy, arm.share * total)[0],
    )
    return offered[:_LISTED_ARMS], taken[:_LISTED_ARMS]
