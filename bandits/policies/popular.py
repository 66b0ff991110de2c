"""The bestseller list: a baseline that any recommender should beat."""

from typing import NamedTuple

from evenhand.bandits.numeric.draws import RandomDraws
from evenhand.bandits.numeric.layout import ARMS, Floats
from evenhand.bandits.policies.base import (
    NO_ARM,
    ArmEstimate,
    MeanSumPaths,
    Observation,
    Policy,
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


class Popular(Policy, frozen=True, kw_only=True):
    """Choose the arm that has earned the most in all, counting 1 for each interaction."""

    fills_list = True

    def state_layout(self, partitions: int) -> "PopularState":
        return PopularState(means(), pooled(ARMS))

    def audited_sums(self) -> MeanSumPaths:
        return MEAN_SUMS


@policy_state
class PopularState(NamedTuple):
    means: ArmMeans
    interactions: PooledSum

    def score(self, request: Request, index: Floats) -> None:
        earned, interactions = self.means.rewards.total, self.interactions.total
        for i, arm in enumerate(request.arms):
            index[i] = earned[arm] + interactions[arm]

    def learn(self, observation: Observation) -> None:
        self.means.observe(observation.arm, observation.reward, 1.0)

    def interact(self, user: int, arm: int, draws: RandomDraws) -> int:
        self.interactions.add(arm, 1.0)
        return NO_ARM

    def explain(self, request: Request, index: Floats) -> list[ArmEstimate]:
        return self.means.estimates(request)
