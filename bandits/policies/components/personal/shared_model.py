"""The part of `personal` that all users share: what each arm pays in a context, and how surely.

It forgets in two ways. An arm's level of reward follows its recent plays, and grows uncertain
while it has none. And when the arm is found to have changed, most of its past is dropped.
"""

import math
from typing import NamedTuple

from evenhand.bandits.numeric.jit import compiled
from evenhand.bandits.numeric.layout import ARMS, Records
from evenhand.bandits.policies.components.fading import FadingSum, fading_sum
from evenhand.bandits.policies.components.personal.recent_fit import RecentFit
from evenhand.bandits.policies.components.pooled import PooledSum, pooled
from evenhand.bandits.policies.components.reward_scale import RewardScale, RewardSizes
from evenhand.bandits.policies.components.ridge import Ridge

_PRIOR_PLAYS = 2.0  # the weight of a guess: at an arm's mean, and that its recent mean is the same
_UNTRIED_HITS = 3.0  # an arm is tried once it has had the plays that usually earn this many
_HALF_LIFE_HITS = 200.0  # a half-life is the rounds that earn this many for each arm
_SKEW = 4.5  # the weight of the second term of a Bernstein bound, on the recent plays
_HALVINGS_AT_CHANGE = 4.0


class FadingMeans(NamedTuple):
    plays: FadingSum
    rewards: FadingSum
    rounds: PooledSum


class PlayTimes(NamedTuple):
    """When each arm was played. A model that was stored without these has other plays too."""

    plays: PooledSum
    rounds: PooledSum  # the sum over those plays of the rounds that came before


def fading_means() -> FadingMeans:
    return FadingMeans(fading_sum(), fading_sum(), pooled(1))


def play_times() -> PlayTimes:
    return PlayTimes(pooled(ARMS), pooled(ARMS))


class SharedEstimate(NamedTuple):
    reward: float
    uncertainty: float  # its variance, in units of the noise
    recent_plays: float
    share: float  # of `reward` that comes from the regression


@compiled
class SharedModel(NamedTuple):
    """A view of a state's arrays, with the figures that hold for one round."""

    ridge: Ridge
    means: FadingMeans
    earned: PooledSum
    sizes: RewardSizes
    recent: RecentFit
    times: PlayTimes
    scale: RewardScale
    age: float  # in half-lives
    untimed_share: float  # that is still recent, of the plays that `times` lacks

    def predict(self, arm: int, x: Records, leverage: float) -> SharedEstimate:
        """Estimate an arm's reward, given xᵀM⁻¹x.

        Context is expected to move a reward rate by about its own size, so the regression counts
        once its error is smaller than that. Until then, the arm's overall mean stands in.
        """
        (_, rate, noise), plays = self.scale, self.means.plays.total[arm]
        mean = (self.means.rewards.total[arm] + _PRIOR_PLAYS * rate) / (plays + _PRIOR_PLAYS)
        share = rate**2 / (rate**2 + noise * leverage)
        # The ridge pulls its intercept towards 0, which would shut out a new arm where rewards
        # are common. This is the same regression, pulled towards the overall rate.
        fitted, pull = self.ridge.estimate(arm, x), self.ridge.inverse[arm, 0]
        for cell in x:
            fitted += rate * self.ridge.penalty * pull[cell.column] * cell.value

        recent, misfit = self.recent.plays_and_misfit(arm, self.age + self.ridge.level[arm])
        recent += self.untimed_share * max(0.0, plays - self.times.plays.total[arm])
        reward = mean + share * (fitted - mean) + misfit / (recent + _PRIOR_PLAYS)
        uncertainty = share * leverage + (1 - share) / (plays + _PRIOR_PLAYS)
        return SharedEstimate(reward, uncertainty, recent, share)

    def standard_error(self, estimate: SharedEstimate) -> float:
        return math.sqrt(self.scale.noise * estimate.uncertainty)

    def pending_discount(self, arm: int) -> float:
        """Return the factor by which an estimate falls if an untried arm's pending plays all miss.

        Otherwise the guess that it earns the overall rate could hold all the traffic.
        """
        plays, pending = self.means.plays.total[arm], self.ridge.pending.plays.total[arm]
        if not pending:
            return 1.0
        trial = _UNTRIED_HITS * self.scale.unit / self.scale.rate
        return float(1 - trial * pending / ((trial + plays) * (trial + plays + pending)))

    def optimism(self, arm: int, estimate: SharedEstimate, offered: int) -> float:
        """Return s: how far above its estimate an arm's reward could well be."""
        unit, rate, noise = self.scale
        plays, pending = self.means.plays.total[arm], self.ridge.pending.plays.total[arm]
        # A pending play will tell as much as any other, so it narrows the error at once.
        extra = _PRIOR_PLAYS + pending
        each = 1 / (plays + extra)
        staleness = max(0.0, 1 / (estimate.recent_plays + extra) - each)
        variance = estimate.uncertainty * (plays + _PRIOR_PLAYS) * each + staleness

        # The rounds since its average play: a new arm has not been neglected.
        timed = max(plays, self.times.plays.total[arm])
        rounds = self.means.rounds.total[0] - self.times.rounds.total[arm] / timed if timed else 0.0
        even_split = offered * (plays + pending + 1)
        if rounds > even_split:
            variance *= 1 + math.log(rounds / even_split)
        return float(math.sqrt(noise * variance) + _SKEW * (unit - rate) * staleness)

    def drop_past(self, arm: int) -> None:
        """Forget most of an arm. This takes effect with the round that is learned next."""
        self.ridge.raise_level(arm, _HALVINGS_AT_CHANGE)

    def add_round(self, arm: int, x: Records, reward: float, weight: float) -> None:
        self.ridge.fit(arm, x, reward, weight)
        self.add_to_means(arm, x, weight * reward, weight)
        self.times.plays.add(arm, weight)
        self.times.rounds.add(arm, weight * self.means.rounds.total[0])
        self.means.rounds.add(0, weight)
        self.earned.add(0, weight * reward)
        self.sizes.add_reward(reward, weight)

    def take_back(self, arm: int, x: Records, amount: float) -> None:
        """Unlearn this much reward, and keep the plays."""
        self.ridge.add_to_moment(arm, x, -amount)
        self.add_to_means(arm, x, -amount, 0.0)

    def add_to_means(self, arm: int, x: Records, earned: float, weight: float) -> None:
        level = self.ridge.level[arm]
        self.means.plays.add_at_level(arm, weight, level)
        self.means.rewards.add_at_level(arm, earned, level)
        self.recent.add_recent(arm, x, earned, weight, self.age + level)
        self.recent.measure_misfit(arm, self.ridge, self.means.plays.total[arm])

    def grow_older(self, rounds: float, offered: int) -> None:
        """Move the clock on. Rare rewards and many arms make for a long memory."""
        hits = rounds * self.scale.rate / self.scale.unit
        self.recent.clock.add(0, hits / (_HALF_LIFE_HITS * offered))
