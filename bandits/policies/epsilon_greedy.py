"""ε-greedy: the best arm so far, and now and then any arm. It ignores the context."""

import math
from typing import NamedTuple

from evenhand.bandits.numeric.layout import Floats
from evenhand.bandits.policies.base import (
    ArmEstimate,
    MeanSumPaths,
    Observation,
    Positive,
    Probability,
    Request,
    policy_state,
    share_among_best,
)
from evenhand.bandits.policies.components.pooled import (
    MEAN_SUMS,
    ArmMeans,
    PendingPlays,
    PublishedPolicy,
    means,
    pending_plays,
)

_EPSILON = 0.1


class EpsilonGreedy(PublishedPolicy, frozen=True, kw_only=True):
    """Choose the arm with the highest S/N, or with probability ε a uniform one.

    An untried arm counts as the highest.

    Parameters
    ----------
    epsilon
        A constant ε; 0.1 unless `c` is given.
    c
        Makes ε decrease as min(1, c·k/t), with k arms.

    References
    ----------
    Auer, Cesa-Bianchi and Fischer (2002), Machine Learning 47, 235-256.
    """

    epsilon: Probability | None = None
    c: Positive | None = None

    def __post_init__(self) -> None:
        if self.epsilon is not None and self.c is not None:
            raise ValueError("give epsilon for a constant rate or c for a decreasing one, not both")

    def state_layout(self, partitions: int) -> "EpsilonGreedyState":
        epsilon = _EPSILON if self.epsilon is None else self.epsilon
        return EpsilonGreedyState(epsilon, self.c or 0.0, means(), pending_plays(self.pending))

    def audited_sums(self) -> MeanSumPaths | None:
        return MEAN_SUMS


@policy_state
class EpsilonGreedyState(NamedTuple):
    epsilon: float
    c: float  # 0 for a constant ε
    means: ArmMeans
    pending: PendingPlays

    def score(self, request: Request, index: Floats) -> None:
        for i, arm in enumerate(request.arms):
            plays = self.means.plays.total[arm]
            unknown = 0.0 if self.pending.plays.total[arm] else math.inf
            index[i] = self.means.rewards.total[arm] / plays if plays else unknown

    def weigh(self, request: Request, index: Floats, chances: Floats) -> None:
        decreasing = min(1.0, self.c * request.offered / (self.means.rounds.total[0] + 1))
        share_among_best(index, chances, decreasing if self.c else self.epsilon)

    def add_pending(self, arm: int, amount: float) -> None:
        self.pending.add_pending(arm, amount)

    def learn(self, observation: Observation) -> None:
        self.means.observe(observation.arm, observation.reward, 1.0)

    def explain(self, request: Request, index: Floats) -> list[ArmEstimate]:
        return self.means.estimates(request)
