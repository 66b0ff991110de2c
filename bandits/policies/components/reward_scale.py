"""The size of the rewards, so that a policy chooses alike whether a sale earns 1 or 0.04."""

from typing import NamedTuple

from evenhand.bandits.numeric.jit import compiled
from evenhand.bandits.numeric.layout import Floats, local
from evenhand.bandits.policies.components.pooled import PooledSum, pooled

_LEAST_UNIT = 1e-12  # below it, rounding decides


class RewardScale(NamedTuple):
    """Rewards have the mean and variance of a coin that pays `unit` or nothing."""

    unit: float  # Σr²/Σr, which is 1 for clicks
    rate: float  # the mean
    noise: float  # the variance


@compiled
class RewardSizes(NamedTuple):
    shortfall: PooledSum  # Σr(1 − r); unlike Σr², it is right at 0 for a stored model of clicks
    largest: Floats  # that this partition has seen

    def reward_scale(self, earned: float, rounds: float, guess: float) -> RewardScale:
        """Describe the rewards, given their sum. Until that is above 0, `guess` is the unit."""
        unit = max(1 - self.shortfall.total[0] / earned, earned / rounds) if earned > 0 else guess
        unit = max(unit, _LEAST_UNIT)
        rate = (earned + unit) / (rounds + 2)
        return RewardScale(unit, rate, rate * (unit - rate))

    def add_reward(self, reward: float, weight: float) -> None:
        self.shortfall.add(0, weight * reward * (1 - reward))
        self.largest[0] = max(self.largest[0], reward)


def reward_sizes() -> RewardSizes:
    return RewardSizes(pooled(1), local(1))
