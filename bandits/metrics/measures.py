"""How well a policy serves users: the counts that partitions report, and what they add up to.

Counts merge by addition, so every figure is that of the whole, never an average of averages.
The measures follow Gutowski, Amghar, Camp and Chhel (SAC 2019, doi:10.1145/3297280.3297440);
the unserved share is ours.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Any, TypeVar

import msgspec
import numpy as np

BINS = 1000  # bin i of a histogram holds the users with (i − 1)/BINS < accuracy ≤ i/BINS
PERCENTILES = (10, 25, 50, 75, 90)
MAX_SEGMENT_VALUES = 20
OTHER = "(other)"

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


class SegmentMeasures(msgspec.Struct, frozen=True):
    """The rounds in which a feature had one value."""

    rounds: int
    accuracy: float


class Measures(msgspec.Struct, frozen=True):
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
    arm_plays: dict[str, int]
    segments: dict[str, dict[str, SegmentMeasures]]  # by feature, then by value
    member_rounds: dict[str, int]  # a portfolio's rounds by member; empty for other policies

    def summary(self) -> dict[str, Any]:
        """Return the headline figures, as `--json` and `Recommender.summary` give them."""
        return {name: getattr(self, name) for name in _HEADLINES}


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
    arms: Mapping[str, bool],
    columns: Sequence[str] = (),
    segments: Iterable[str] = (),
    reward_range: tuple[float, float] = (0.0, 1.0),
) -> Measures:
    """Merge the partitions' counts. `arms` says, in catalogue order, which are still offered."""
    rounds = sum(counts.rounds for counts in partitions)
    reward = float(sum(counts.reward for counts in partitions))
    judged = sum(counts.judged_users for counts in partitions)
    histogram = _add([[0] * (BINS + 1), *(counts.histogram for counts in partitions)])
    plays = _add([[0] * len(arms), *(counts.arm_plays for counts in partitions)])
    # A retired arm that nobody played would only drag diversity down.
    arm_plays = {arm: n for arm, n in zip(arms, plays, strict=False) if n or arms[arm]}
    column_rounds = _add([counts.column_rounds for counts in partitions])
    column_reward = _add([counts.column_reward for counts in partitions])
    by_column = list(zip(columns, column_rounds, column_reward, strict=False))
    members: Counter[str] = Counter()
    for counts in partitions:
        members.update(counts.member_rounds)
    low, high = reward_range
    slots = rounds + sum(counts.further_slots for counts in partitions)
    earned = reward + sum(counts.further_reward for counts in partitions)
    is_shown = [n > 0 for arm, n in arm_plays.items() if arms[arm]]
    return Measures(
        rounds=rounds,
        reward=reward,
        accuracy=reward / rounds if rounds else 0.0,
        reward_per_round=(low * slots + (high - low) * earned) / rounds if rounds else 0.0,
        coverage=sum(is_shown) / max(1, len(is_shown)),
        diversity=diversity(list(arm_plays.values())),
        users=sum(histogram),
        judged_users=judged,
        unserved_share=sum(counts.unserved_users for counts in partitions) / judged
        if judged
        else 0.0,
        user_accuracy={f"p{rank}": percentile(histogram, rank) for rank in PERCENTILES},
        histogram=histogram,
        arm_plays=arm_plays,
        segments={name: _segments(name, by_column, rounds, reward) for name in segments},
        member_rounds=dict(members),
    )


def diversity(plays: Sequence[int]) -> float:
    """Return 1 − cv(plays)/√k, with the sample deviation: 0 for one arm alone, 1 for even use.

    >>> diversity([5, 5]), diversity([10, 0])
    (1.0, 0.0)
    """
    if len(plays) < 2 or not any(plays):
        return 0.0
    return max(0.0, 1 - float(np.sqrt(np.var(plays, ddof=1) / len(plays)) / np.mean(plays)))


def percentile(histogram: Sequence[int], rank: int) -> float:
    """Return the least accuracy that `rank` percent of users do not exceed (`inverted_cdf`)."""
    at_or_below = np.cumsum(histogram)
    return int(np.searchsorted(100 * at_or_below, rank * at_or_below[-1])) / BINS


def _add(lists: Sequence[Sequence[_Number]]) -> list[_Number]:
    return [sum(values) for values in zip_longest(*lists, fillvalue=0)]


def _segments(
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
