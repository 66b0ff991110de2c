"""UCB: each arm's mean, plus a bonus that shrinks as the arm is played. It ignores the context."""

import math
from typing import NamedTuple

from evenhand.bandits.numeric.layout import Floats
from evenhand.bandits.policies.base import (
    ArmEstimate,
    MeanSumPaths,
    NonNegative,
    Observation,
    Request,
    policy_state,
)
from evenhand.bandits.policies.components.pooled import (
    MEAN_SUMS,
    ArmMeans,
    PendingPlays,
    PublishedPolicy,
    means,
    pending_plays,
)


class UCB(PublishedPolicy, frozen=True, kw_only=True):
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
        return UCBState(self.c, means(), pending_plays(self.pending))

    def audited_sums(self) -> MeanSumPaths | None:
        return MEAN_SUMS


@policy_state
class UCBState(NamedTuple):
    c: float
    means: ArmMeans
    pending: PendingPlays

    def score(self, request: Request, index: Floats) -> None:
        confidence = self.c * math.log(self.means.rounds.total[0] + 1) / 2
        for i, arm in enumerate(request.arms):
            plays, earned = self.means.plays.total[arm], self.means.rewards.total[arm]
            mean, tries = earned / plays if plays else 0.0, plays + self.pending.plays.total[arm]
            index[i] = mean + math.sqrt(confidence / tries) if tries else math.inf

    def add_pending(self, arm: int, amount: float) -> None:
        self.pending.add_pending(arm, amount)

    def learn(self, observation: Observation) -> None:
        self.means.observe(observation.arm, observation.reward, 1.0)

    def explain(self, request: Request, index: Floats) -> list[ArmEstimate]:
        return self.means.estimates(request)
