"""Whether one policy earns more than another, with an interval over users."""

import math
from typing import NamedTuple

import msgspec
import numpy as np
from scipy.special import stdtrit

from evenhand.bandits.numeric.layout import Floats

# Below these, the normal approximation would promise more than it keeps.
_LEAST_USERS = 30
_LEAST_REWARDED = 10


class RewardSample(NamedTuple):
    """One policy's rounds and reward: by user, and in all, which includes rounds with no user."""

    users: Floats  # two columns; a row is the same user under every policy
    rounds: float
    reward: float


class PolicyComparison(msgspec.Struct):
    """`policy`'s accuracy less `baseline`'s. The interval is None while it is too early."""

    policy: str
    baseline: str
    difference: float | None
    interval: tuple[float, float] | None  # 95%
    paired_users: int  # who were served by both


def compare(policy: str, baseline: str, samples: dict[str, RewardSample]) -> PolicyComparison:
    """Estimate the difference in reward per round by the delta method, clustered by user.

        μ = Σr/N        z = (r − μn)/N        Var(μ₁ − μ₂) = Σ (z₁ − z₂)²

    n and r are one user's rounds and reward, and N counts all rounds. A user who met only one
    policy has z = 0 under the other, so one formula serves an A/B split and a paired replay. A
    round with no user is an observation by itself.
    """
    both = ours, theirs = samples[policy], samples[baseline]
    paired = int(np.count_nonzero(ours.users[:, 0] * theirs.users[:, 0]))
    if not (ours.rounds and theirs.rounds):
        return PolicyComparison(policy, baseline, None, None, paired)
    difference = ours.reward / ours.rounds - theirs.reward / theirs.rounds
    sizes, rewarded = zip(*map(_observations, both), strict=True)
    fewest = min(sizes)
    # Each side is judged by the pooled rate, or a policy that earns nothing would wait for ever.
    if fewest < _LEAST_USERS or fewest * sum(rewarded) / sum(sizes) < _LEAST_REWARDED:
        return PolicyComparison(policy, baseline, difference, None, paired)
    variance = np.sum((_influence(ours) - _influence(theirs)) ** 2) + sum(map(_anonymous, both))
    margin = float(stdtrit(fewest - 1, 0.975)) * math.sqrt(variance * fewest / (fewest - 1))
    interval = difference - margin, difference + margin
    return PolicyComparison(policy, baseline, difference, interval, paired)


def _without_user(sample: RewardSample) -> Floats:
    rest: Floats = np.maximum(0, [sample.rounds, sample.reward] - sample.users.sum(axis=0))
    return rest


def _observations(sample: RewardSample) -> Floats:
    """Count the observations, and those that earned something."""
    counts: Floats = np.count_nonzero(sample.users, axis=0) + _without_user(sample)
    return counts


def _influence(sample: RewardSample) -> Floats:
    rounds, reward = sample.users.T
    influence: Floats = (reward - sample.reward / sample.rounds * rounds) / sample.rounds
    return influence


def _anonymous(sample: RewardSample) -> float:
    """Return Σz² over the rounds with no user, taking r² as r: exact for clicks, else cautious."""
    (rounds, reward), mean = _without_user(sample), sample.reward / sample.rounds
    return max(0.0, float(reward * (1 - 2 * mean) + rounds * mean**2)) / sample.rounds**2
