"""UCB: each arm's mean, plus a bonus that shrinks as the arm is played. It ignores the context."""

import math
from typing import NamedTuple

from evenhand.bandits.numeric.layout import Floats
from evenhand.bandits.policies.base import (
    ArmEstimate,
    MeanSumPaths,
    NonNegative,
    Observation,
    Policy,
    Request,
    policy_state,
)
from evenhand.bandits.policies.components.pooled import MEAN_SUMS, ArmMeans, means


class UCB(Policy, frozen=True, kw_only=True):
    """Choose the arm with the highest S/N + √(c·ln t / 2N). An untried arm goes first.

    Parameters
    ----------
    c
        The width of the bonus; 4 gives UCB1.

    References
    ----------
    Auer, Cesa-Bianchi and Fischer (2002), Machine Learning 47, 235-256.
    """

    c: NonNegative = 1.0

    def state_layout(self, partitions: int) -> "UCBState":
        return UCBState(self.c, means())

    def audited_sums(self) -> MeanSumPaths | None:
        return MEAN_SUMS


@policy_state
class UCBState(NamedTuple):
    c: float
    means: ArmMeans

    def score(self, request: Request, index: Floats) -> None:
        confidence = self.c * math.log(self.means.rounds.total[0] + 1) / 2
        for i, arm in enumerate(request.arms):
            plays, earned = self.means.plays.total[arm], self.means.rewards.total[arm]
            index[i] = earned / plays + math.sqrt(confidence / plays) if plays else math.inf

    def learn(self, observation: Observation) -> None:
        self.means.observe(observation.arm, observation.reward, 1.0)

    def explain(self, request: Request, index: Floats) -> list[ArmEstimate]:
        return self.means.estimates(request)
