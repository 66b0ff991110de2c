"""What a log can and cannot show: which rounds are of use, and the reasons to doubt a result."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import msgspec

from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.numeric.layout import Floats
from evenhand.experiments.evaluation.estimators import effective_size, mean
from evenhand.replay.logs import Log

ENOUGH_ROUNDS = 100
ENOUGH_REWARDS = 10
_LEAST_PROPENSITY = 1e-12  # below this, squared weights lose all meaning
_EXPLORE = "serve a policy that explores, such as linucb:explore=0.1, and evaluate that log"


def usable(log: Log) -> Log:
    """Keep the rounds of each logging policy that explored and said how much. List every offer."""
    notes, rounds = list(log.notes), log.rounds
    if any(round_.eligible is None for round_ in rounds):
        arms = sorted({arm for round_ in rounds for arm in round_.arms})
        rounds = [r if r.eligible else msgspec.structs.replace(r, eligible=arms) for r in rounds]
        notes.append(f"Took all {len(arms):,} arms that the log shows to be on offer throughout.")
    if any(len(round_.arms) > 1 for round_ in rounds):
        notes.append(
            "The log holds lists, and only their top slot is evaluated: the lower slots depend on "
            "those above. Compare whole lists with an A/B split."
        )
    log, by_policy, kept = replace(log, rounds=rounds), defaultdict(list), []
    for row, round_ in enumerate(rounds):
        by_policy[round_.policy].append(row)
    flaws = {policy: _flaw(log, rows) for policy, rows in by_policy.items()}
    for policy, rows in by_policy.items():
        if flaws[policy]:
            notes.append(f"Left out the {len(rows):,} rounds of {policy!r}: {flaws[policy]}.")
        else:
            kept += rows
    if len(kept) < 2:
        flaw = next(filter(None, flaws.values()), "it has only one round")
        raise InvalidInput(f"{log.path} cannot support an estimate: {flaw}")
    kept.sort()
    return Log(log.path, [rounds[i] for i in kept], [log.places[i] for i in kept], log.unit, notes)


def _flaw(log: Log, rows: Sequence[int]) -> str | None:
    propensities = [log.rounds[row].propensities[0] for row in rows]
    missing = [row for row, p in zip(rows, propensities, strict=True) if p is None]
    if len(missing) == len(rows):
        return (
            "no round has a propensity, the probability that its arm had of being shown. Name "
            f"a table's column with --propensity, or {_EXPLORE}"
        )
    if missing:
        return (
            f"the propensity is missing in {len(missing):,} of {len(rows):,} rounds, first at "
            f"{log.unit} {log.places[missing[0]]}. Fill them in, or cut out that period"
        )
    if (least := min(filter(None, propensities))) < _LEAST_PROPENSITY:
        place = log.places[rows[propensities.index(least)]]
        return (
            f"the propensity at {log.unit} {place} is {least:g}, too small to be true; correct it"
        )
    choices = [log.rounds[row] for row in rows if len(log.rounds[row].eligible or ()) > 1]
    certain = sum(round_.propensities[0] == 1 for round_ in choices)
    if 2 * certain >= len(choices):
        return (
            "the logging policy was deterministic (its propensity is 1, or there was one arm), so "
            f"nothing shows what another choice would have earned. Instead, {_EXPLORE}"
        )
    return None


def doubts_about_log(log: Log) -> Iterator[str]:
    """Give the reasons to distrust every estimate."""
    rewards = [round_.rewards[0] for round_ in log.rounds]
    if min(rewards) == max(rewards):
        yield f"Every round earned {rewards[0]:g}. A log needs its misses as well as its hits."
    for name, values in ("reward", rewards), ("arm", [round_.arms[0] for round_ in log.rounds]):
        runs = [len(list(run)) for _, run in groupby(values)]
        if len(runs) == len(set(values)) > 1 and sorted(runs)[-2] >= ENOUGH_REWARDS:
            yield f"The rounds are sorted by {name}, which gives each one away. Sort them by time."
    if telling := _features_of_the_arm(log):
        yield (
            f"The feature {min(telling)!r} has one value for each arm, so it describes the arm "
            "shown and not the visit. Leave it out, in a table with --ignore."
        )


def _features_of_the_arm(log: Log) -> set[str]:
    """Find what tells the arms apart. Nothing known before a random choice among them can."""
    if any(round_.eligible != log.rounds[0].eligible for round_ in log.rounds):
        return set()
    by_arm = defaultdict(list)
    for round_ in log.rounds:
        by_arm[round_.arms[0]].append(round_.features)
    groups = [group for group in by_arm.values() if len(group) >= ENOUGH_REWARDS]

    def is_constant(name: str, contexts: Sequence[dict[str, Any]]) -> bool:
        return all(context.get(name) == contexts[0].get(name) for context in contexts)

    firsts = [group[0] for group in groups]
    differing = (name for name in set().union(*firsts) if not is_constant(name, firsts))
    return {name for name in differing if all(is_constant(name, group) for group in groups)}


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
