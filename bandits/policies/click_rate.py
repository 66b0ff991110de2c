"""The highest click rate so far: the strongest baseline that treats every user alike."""

from typing import NamedTuple

from evenhand.bandits.numeric.layout import Floats
from evenhand.bandits.policies.base import (
    ArmEstimate,
    MeanSumPaths,
    Observation,
    Policy,
    Positive,
    Request,
    policy_state,
)
from evenhand.bandits.policies.components.pooled import (
    MEAN_SUMS,
    ArmMeans,
    PooledSum,
    means,
    pooled,
)


class ClickRate(Policy, frozen=True, kw_only=True):
    """Choose the arm with the highest (S + c)/(N + c/m), where m is the mean reward of all arms.

    An untried arm thus counts as average, and one lucky click does not make a winner.

    Parameters
    ----------
    prior
        The number of clicks c that this first guess is worth.
    """

    prior: Positive = 1.0

    fills_list = True

    def state_layout(self, partitions: int) -> "ClickRateState":
        return ClickRateState(self.prior, means(), pooled(1))

    def audited_sums(self) -> MeanSumPaths:
        return MEAN_SUMS


@policy_state
class ClickRateState(NamedTuple):
    clicks: float
    means: ArmMeans
    earned: PooledSum  # over all arms

    def score(self, request: Request, index: Floats) -> None:
        shows = self.clicks * (self.means.rounds.total[0] + 2) / (self.earned.total[0] + 1)
        earned, plays = self.means.rewards.total, self.means.plays.total
        for i, arm in enumerate(request.arms):
            index[i] = (earned[arm] + self.clicks) / (plays[arm] + shows)

    def learn(self, observation: Observation) -> None:
        self.means.observe(observation.arm, observation.reward, 1.0)
        self.earned.add(0, observation.reward)

    def explain(self, request: Request, index: Floats) -> list[ArmEstimate]:
        return self.means.estimates(request)
