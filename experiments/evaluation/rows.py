"""What a policy's whole rows would have earned, if a slot's reward depends on no slot below it.

The weight of slot s is that of the row down to it, where each probability is given the arms above:

    Wₛ = Πⱼ≤ₛ π(aⱼ)/pⱼ        V = Σₛ (the share of rows that reach s)·ΣWₛrₛ/ΣWₛ

So an arm may take clicks from those below it, or lead the eye to them, and no bias follows.
"""

from array import array
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.metrics.off_policy.weighted_sums import ENOUGH_REWARDS, WeightedSums
from evenhand.bandits.numeric.layout import Floats, Ints
from evenhand.experiments.evaluation.diagnostics import doubts_about_policy
from evenhand.experiments.evaluation.estimators import Estimate, floor_for, mean
from evenhand.experiments.evaluation.passes import Target
from evenhand.experiments.evaluation.usable_log import SKIP_MISSING, UsableLog

_LEAST_CHANCE = 1e-150  # of a whole row, so that a squared weight stays finite
_RARE_SLOT = 0.01  # of the rows: a slot that fewer reach cannot move the estimate much


class RowEvaluation(msgspec.Struct):
    """The sum of a row's rewards. Any doubt means that the estimates are not to be used."""

    logged: Estimate
    reward: Estimate
    gain: Estimate  # over `logged`, paired by round
    effective_sample_sizes: list[float]  # by slot
    doubts: list[str]


class LoggedSlots(NamedTuple):
    """One entry for each slot of each round."""

    rounds: Ints
    positions: Ints
    rewards: Floats

    def by_round(self, values: Floats) -> Floats:
        return np.bincount(self.rounds, values).astype(float)


def evaluate_rows(
    log: UsableLog, targets: Sequence[Target], advance: Callable[[int], None]
) -> list[RowEvaluation]:
    """Run each policy beside the logging one: it is scored on a row, and then learns all of it."""
    rounds, positions, rewards = array("q"), array("q"), array("d")
    weights = [array("d") for _ in targets]
    for number, (place, logged) in enumerate(log):
        try:
            logged_chances = _logged_chances(logged.propensities)
            for target, own in zip(targets, weights, strict=True):
                target.set_round(logged, place, len(logged.arms))
                own.extend(target.row_chances(logged.arms) / logged_chances)
                target.choose()
                target.learn_logged(logged)
        except InvalidInput as error:
            raise log.error_at(place, error) from None
        rounds.extend([number] * len(logged.arms))
        positions.extend(range(len(logged.arms)))
        rewards.extend(logged.rewards)
        advance(1)
    slots = LoggedSlots(np.array(rounds), np.array(positions), np.array(rewards))
    return [estimate_rows(slots, np.array(own), log.counts) for own in weights]


def estimate_rows(
    slots: LoggedSlots, weights: Floats, counts: Floats | None = None
) -> RowEvaluation:
    """Normalise each position's weights. The interval is by the delta method, over rounds."""
    rounds, positions, rewards = slots
    counts = np.ones(rounds.max() + 1) if counts is None else counts
    own = counts[rounds]  # of each slot's round
    at = [positions == position for position in range(positions.max() + 1)]
    sums = [WeightedSums.of(rewards[here], (weights * own)[here] / own[here].mean()) for here in at]
    scales = np.array([each.mean_weight or 1.0 for each in sums])[positions]
    by_position = np.bincount(positions, own * weights * rewards / scales) / np.bincount(
        positions, own
    )
    values = by_position[positions]
    terms = slots.by_round(values + weights * (rewards - values) / scales)
    earned = slots.by_round(rewards)
    doubts = list(_doubts(sums, slots.by_round(weights * rewards)))
    sizes = [each.effective_rounds for each in sums]
    reward, gain = (
        mean(each, sum(floor_for(factors[here], rewards[here], own[here]) for here in at), counts)
        for each, factors in ((terms, weights / scales), (terms - earned, weights / scales - 1))
    )
    return RowEvaluation(mean(earned, counts=counts), reward, gain, sizes, doubts)


def _logged_chances(propensities: list[float | None]) -> Floats:
    known = [each for each in propensities if each is not None]
    if len(known) < len(propensities):
        raise InvalidInput(
            f"--rows needs a propensity for every slot, and this row lacks one. Fill such rows in, "
            f"{SKIP_MISSING}"
        )
    return np.cumprod(known, dtype=float).clip(_LEAST_CHANCE)


def _doubts(sums: Sequence[WeightedSums], weighted_rewards: Floats) -> Iterator[str]:
    """Stop at the first slot that is in doubt, since those below it are no better."""
    for position, each in enumerate(sums, 1):
        if each.rounds >= _RARE_SLOT * sums[0].rounds and set(each.flaws()) - {"few rewards"}:
            yield " ".join([f"In slot {position}:", *doubts_about_policy(each)])
            return
    ones = np.ones(len(weighted_rewards))
    if WeightedSums.of(weighted_rewards, ones).effective_rewards < ENOUGH_REWARDS:
        yield f"Too few rewards: an interval needs {ENOUGH_REWARDS}. Log for longer."
