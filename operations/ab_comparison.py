"""Whether one policy earns more than another, with an interval over users."""

import math
from typing import NamedTuple

import msgspec
import numpy as np

from evenhand.bandits.metrics.difference import UserSums, critical_value, difference_interval
from evenhand.bandits.numeric.layout import Floats

TRAINED_MODELS = (
    "This compares these trained models, not the methods: two copies of one policy learn "
    "differently, and one can really be ahead."
)


class RewardSample(NamedTuple):
    """One policy's rounds and reward: by user, and in all, which includes rounds with no user."""

    users: Floats  # two columns; a row is the same user under every policy
    rounds: float
    reward: float


class PolicyComparison(msgspec.Struct):
    """`policy`'s mean reward less `baseline`'s. The intervals are None while it is too early."""

    policy: str
    baseline: str
    difference: float | None
    interval: tuple[float, float] | None
    paired_users: int  # who were served by both
    relative: float | None = None  # the difference as a share of the baseline, if that is above 0
    relative_interval: tuple[float, float] | None = None


def compare(
    policy: str, baseline: str, samples: dict[str, RewardSample], level: float = 0.95
) -> PolicyComparison:
    """Estimate the difference in reward per round, as `difference.py` describes.

    A user who met only one policy adds nothing to the covariance, so one formula serves an A/B
    split and a paired replay.
    """
    both = samples[policy], samples[baseline]
    ours, theirs = (UserSums.of(*s.users.T).with_anonymous(s.rounds, s.reward) for s in both)
    paired = int(np.count_nonzero(both[0].users[:, 0] * both[1].users[:, 0]))
    if not (ours.rounds and theirs.rounds):
        return PolicyComparison(policy, baseline, None, None, paired)
    covariance = float(_influence(both[0]) @ _influence(both[1]))
    interval = difference_interval(ours, theirs, covariance, level)
    found = PolicyComparison(policy, baseline, ours.mean - theirs.mean, interval, paired)
    if theirs.mean > 0:
        found.relative = ours.mean / theirs.mean - 1
        found.relative_interval = _relative_interval(ours, theirs, covariance, level)
    return found


def _influence(sample: RewardSample) -> Floats:
    rounds, reward = sample.users.T
    influence: Floats = (reward - sample.reward / sample.rounds * rounds) / sample.rounds
    return influence


def _relative_interval(
    ours: UserSums, theirs: UserSums, covariance: float, level: float
) -> tuple[float, float] | None:
    """Fieller's interval: the ratios ρ for which μ − ρμ′ is within chance of 0, each less 1.

    So it holds 0 exactly when the difference's interval does. It has no ends while μ′ could be 0.
    """
    spans = critical_value(ours, theirs, level)
    if spans is None or (square := theirs.mean**2 - spans**2 * theirs.variance) <= 0:
        return None
    centre = (ours.mean * theirs.mean - spans**2 * covariance) / square
    margin = math.sqrt(max(0.0, centre**2 - (ours.mean**2 - spans**2 * ours.variance) / square))
    return centre - margin - 1, centre + margin - 1
