"""Comparing policies by one rule, and naming a winner only if chance does not explain it.

A policy's own unserved share is measured against its own accuracy, so a policy that serves
everyone badly has few unserved users. Here all are measured against their pooled accuracy.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from statistics import NormalDist

import msgspec
import numpy as np
from msgspec.structs import replace

from evenhand.bandits.metrics.difference import LEAST_UNITS, difference_interval, paired_interval
from evenhand.bandits.metrics.measures import Measures, UnservedRule
from evenhand.bandits.metrics.segments import wilson_interval
from evenhand.bandits.metrics.user_cells import merge_cells
from evenhand.bandits.numeric.layout import Floats

# Stricter than the 95% for accuracy, so that a second measure adds few false winners.
_UNSERVED_LEVEL = 0.99
_UNSERVED_SCORE = NormalDist().inv_cdf((1 + _UNSERVED_LEVEL) / 2)
_ROUNDING = 1e-9

_Bands = dict[int, Floats]  # judged and unserved users, by the least rounds of a band


class UnservedShare(msgspec.Struct, frozen=True):
    """With no judged users, the share is 0 and its interval is from 0 to 1."""

    judged_users: int
    share: float
    interval: tuple[float, float]  # 95%


class FairComparison(msgspec.Struct, frozen=True):
    """A winner is None unless it is ahead of every other policy, beyond chance."""

    threshold: float  # a judged user with at most this accuracy is unserved
    least_rounds: int | None  # that a user needs to be judged; None if no user has them
    unserved: dict[str, UnservedShare]
    best_accuracy: str | None
    fewest_unserved: str | None


def compare_policies(
    policies: Mapping[str, Measures], rule: UnservedRule | None = None
) -> FairComparison:
    """Compare the policies that have settled a round."""
    rule = rule or UnservedRule()
    playing = {label: measures for label, measures in policies.items() if measures.rounds}
    rounds = sum(measures.rounds for measures in playing.values())
    accuracy = sum(measures.reward for measures in playing.values()) / max(1, rounds)
    enough = rule.rewards / accuracy - _ROUNDING if accuracy else math.inf
    threshold = rule.fraction * accuracy
    bands = {label: _judge(measures, enough, threshold) for label, measures in policies.items()}
    unserved = {label: _share(each) for label, each in bands.items()}

    def earns_more(ours: str, theirs: str) -> bool:
        interval = difference_interval(playing[ours].user_sums, playing[theirs].user_sums)
        return interval is not None and interval[0] > 0

    def leaves_fewer(ours: str, theirs: str) -> bool:
        both = unserved[ours], unserved[theirs]
        is_enough = min(each.judged_users for each in both) >= LEAST_UNITS
        is_lower = both[0].share < both[1].share
        return is_enough and is_lower and _score(bands[ours], bands[theirs]) > _UNSERVED_SCORE

    least = min((band for each in bands.values() for band in each), default=None)
    winners = (_winner(list(playing), beats) for beats in (earns_more, leaves_fewer))
    return FairComparison(threshold, least, unserved, *winners)


def compare_runs(
    runs: Mapping[str, Sequence[Measures]], rule: UnservedRule | None = None
) -> FairComparison:
    """Compare policies that ran once for each of the same seeds.

    Over several runs the unit of chance is the seed, which also covers the luck of learning.
    The judged users, and the intervals, are those of an average run.
    """
    if all(len(each) == 1 for each in runs.values()):
        return compare_policies({label: each[0] for label, each in runs.items()}, rule)
    pools = {label: _pool(each) for label, each in runs.items()}
    pooled = compare_policies(pools, rule)
    enough = pooled.least_rounds or math.inf
    accuracy = {label: [run.accuracy for run in each] for label, each in runs.items()}
    served = {
        label: [1 - unserved_under(pooled, run).share for run in each]
        for label, each in runs.items()
    }
    unserved = {
        label: _share(_judge(pool, enough, pooled.threshold), len(runs[label]))
        for label, pool in pools.items()
    }
    is_judged = all(each.judged_users >= LEAST_UNITS for each in unserved.values())
    return replace(
        pooled,
        unserved=unserved,
        best_accuracy=_winner_over_seeds(accuracy, 0.95),
        fewest_unserved=_winner_over_seeds(served, _UNSERVED_LEVEL) if is_judged else None,
    )


def unserved_under(comparison: FairComparison, measures: Measures) -> UnservedShare:
    """Judge one run's users by the rule of a comparison."""
    return _share(_judge(measures, comparison.least_rounds or math.inf, comparison.threshold))


def _pool(runs: Sequence[Measures]) -> Measures:
    rounds, reward = sum(run.rounds for run in runs), sum(run.reward for run in runs)
    cells = merge_cells(cell for run in runs for cell in run.user_cells)
    return replace(runs[0], rounds=rounds, reward=reward, user_cells=cells)


def _winner_over_seeds(values: Mapping[str, Sequence[float]], level: float) -> str | None:
    def is_higher(ours: str, theirs: str) -> bool:
        return paired_interval(values[ours], values[theirs], level)[0] > 0

    return _winner(list(values), is_higher)


def _winner(labels: list[str], beats: Callable[[str, str], bool]) -> str | None:
    for label in labels if len(labels) > 1 else ():
        if all(beats(label, other) for other in labels if other != label):
            return label
    return None


def _judge(measures: Measures, enough: float, threshold: float) -> _Bands:
    bands: _Bands = {}
    for band, _, users, rounds, reward in measures.user_cells:
        if band >= enough:
            counts = bands.setdefault(band, np.zeros(2))
            counts += users, users * (reward / rounds <= threshold + _ROUNDING)
    return bands


def _share(bands: _Bands, runs: int = 1) -> UnservedShare:
    if not bands:
        return UnservedShare(0, 0.0, (0.0, 1.0))
    judged, unserved = np.sum(list(bands.values()), axis=0).tolist()
    share, users = unserved / judged, math.ceil(judged / runs)
    return UnservedShare(users, share, wilson_interval(share, users))


def _score(ours: _Bands, theirs: _Bands) -> float:
    """Return by how many standard errors we leave fewer unserved (Cochran-Mantel-Haenszel).

    A user with fewer rounds is more often unserved by chance, so like is compared with like.
    """
    shortfall = variance = 0.0
    for band in ours.keys() & theirs.keys():
        (users, unserved), (all_users, all_unserved) = ours[band], ours[band] + theirs[band]
        share = all_unserved / all_users
        shortfall += users * share - unserved
        variance += share * (1 - share) * users * (all_users - users) / (all_users - 1)
    return (shortfall - 0.5) / math.sqrt(variance) if variance else 0.0
