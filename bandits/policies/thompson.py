"""Thompson sampling without context: play each arm as often as it is likely to be the best."""

from typing import NamedTuple

from evenhand.bandits.numeric.layout import Floats
from evenhand.bandits.policies.base import (
    ArmEstimate,
    MeanSumPaths,
    Observation,
    Policy,
    Request,
    policy_state,
)
from evenhand.bandits.policies.components.pooled import MEAN_SUMS, ArmMeans, means


class Thompson(Policy, frozen=True, kw_only=True):
    """Choose the arm with the highest draw from Beta(1 + S, 1 + N − S).

    A reward between 0 and 1 counts as that share of a success.

    References
    ----------
    Thompson (1933), Biometrika 25, 285-294.
    """

    def state_layout(self, partitions: int) -> "ThompsonState":
        return ThompsonState(means())

    def is_drawn(self) -> bool:
        return True

    def audited_sums(self) -> MeanSumPaths | None:
        return MEAN_SUMS


@policy_state
class ThompsonState(NamedTuple):
    means: ArmMeans

    def score(self, request: Request, index: Floats) -> None:
        for i, arm in enumerate(request.arms):
            plays, earned = self.means.plays.total[arm], self.means.rewards.total[arm]
            index[i] = request.draws.beta(1 + earned, 1 + plays - earned)

    def learn(self, observation: Observation) -> None:
        self.means.observe(observation.arm, observation.reward, 1.0)

    def explain(self, request: Request, index: Floats) -> list[ArmEstimate]:
        return self.means.estimates(request)
