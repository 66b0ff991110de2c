"""The reasons to doubt a result."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from evenhand.bandits.numeric.layout import Floats
from evenhand.experiments.evaluation.estimators import effective_size, mean
from evenhand.experiments.evaluation.usable_log import UsableLog

ENOUGH_ROUNDS = 100
ENOUGH_REWARDS = 10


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


def doubts_about_policy(rewards: Floats, weights: Floats) -> Iterator[str]:
    """Give the reasons to distrust one policy's weighted estimates."""
    if (size := effective_size(weights)) < ENOUGH_ROUNDS:
        yield (
            f"The effective sample is {size:.0f} of {len(weights):,} rounds, and an interval needs "
            f"{ENOUGH_ROUNDS}. Log for longer, or with a larger explore."
        )
    elif (earners := effective_size(weights * rewards)) < ENOUGH_REWARDS:
        yield (
            f"Too few rewards: the estimates rest on about {earners:.0f}, and an interval needs "
            f"{ENOUGH_REWARDS}. Log for longer."
        )
    # True propensities that give every arm a chance make the weights average 1.
    average = mean(weights)
    if abs(average.value - 1) > max(0.02, average.high - average.low):
        cause = (
            "the logging policy seldom or never made some of this policy's choices. Log with a "
            "larger explore, and check the propensities and the eligible arms"
            if average.value < 1
            else "the propensities are too small to be the true ones. Check how they were logged"
        )
        yield f"The weights average {average.value:.2f} instead of 1: {cause}."
