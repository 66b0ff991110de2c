"""The reasons to doubt a result."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from evenhand.bandits.metrics.off_policy.weighted_sums import (
    ENOUGH_REWARDS,
    ENOUGH_ROUNDS,
    WeightedSums,
)
from evenhand.experiments.evaluation.usable_log import UsableLog


def doubts_about_log(log: UsableLog) -> Iterator[str]:
    """Give the reasons to distrust every estimate."""
    rewards = log.rewards
    if rewards.min() == rewards.max():
        yield f"Every round earned {rewards[0]:g}. A log needs its misses as well as its hits."
    for name, values in ("reward", rewards), ("arm", log.shown):
        runs = np.diff(
            np.flatnonzero(values[1:] != values[:-1]), prepend=-1, append=len(values) - 1
        )
        if len(runs) == len(np.unique(values)) > 1 and np.sort(runs)[-2] >= ENOUGH_REWARDS:
            yield f"The rounds are sorted by {name}, which gives each one away. Sort them by time."
    if telling := _features_of_the_arm(log):
        yield (
            f"The feature {min(telling)!r} has one value for each arm, so it describes the arm "
            "shown and not the visit. Leave it out, in a table with --ignore."
        )


def _features_of_the_arm(log: UsableLog) -> set[str]:
    """Find what tells the arms apart. Nothing known before a random choice among them can."""
    if not log.has_one_offer:
        return set()
    is_common = np.bincount(log.shown) >= ENOUGH_REWARDS
    common = np.count_nonzero(is_common)
    firsts: dict[int, dict[str, Any]] = {}
    for arm, (_, round_) in zip(log.shown, log, strict=True):
        if is_common[arm]:
            firsts.setdefault(arm, round_.features)
        if len(firsts) == common:
            break
    one, *others = [*firsts.values()] or [{}]
    names = set().union(one, *others)
    telling = {name for name in names if any(each.get(name) != one.get(name) for each in others)}
    for arm, (_, round_) in zip(log.shown, log, strict=True):
        if not telling:
            break
        if is_common[arm]:
            telling = {
                name for name in telling if round_.features.get(name) == firsts[arm].get(name)
            }
    return telling


def doubts_about_policy(sums: WeightedSums) -> list[str]:
    """Give the reasons to distrust one policy's weighted estimates."""
    average = f"The weights average {sums.mean_weight:.2f} instead of 1"
    doubts = {
        "few rounds": (
            f"The effective sample is {sums.effective_rounds:.0f} of {sums.rounds:,} rounds, and "
            f"an interval needs {ENOUGH_ROUNDS}. Log for longer, or with a larger explore."
        ),
        "few rewards": (
            f"Too few rewards: the estimates rest on about {sums.effective_rewards:.0f}, and an "
            f"interval needs {ENOUGH_REWARDS}. Log for longer."
        ),
        "untried choices": (
            f"{average}: the logging policy seldom or never made some of this policy's choices. "
            "Log with a larger explore, and check the propensities and the eligible arms."
        ),
        "weights too large": (
            f"{average}: the propensities are too small to be the true ones. Check how they were "
            "logged."
        ),
    }
    return [doubts[flaw] for flaw in sums.flaws()]
