"""Thompson sampling without context: play each arm as often as it is likely to be the best."""

from typing import NamedTuple

from evenhand.bandits.numeric.layout import Floats
from evenhand.bandits.policies.base import (
    ArmEstimate,
    MeanSumPaths,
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


class Thompson(PublishedPolicy, frozen=True, kw_only=True):
    """Choose the arm with the highest draw from Beta(1 + S, 1 + N − S).

    A reward between 0 and 1 counts as that share of a success. With `pending`, a play counts as a
    failure until its reward comes.

    References
    ----------
    Thompson (1933), Biometrika 25, 285-294.
    """

    def state_layout(self, partitions: int) -> "ThompsonState":
        return ThompsonState(means(), pending_plays(self.pending))

    def is_drawn(self) -> bool:
        return True

    def audited_sums(self) -> MeanSumPaths | None:
        return MEAN_SUMS


@policy_state
class ThompsonState(NamedTuple):
    means: ArmMeans
    pending: PendingPlays

    def score(self, request: Request, index: Floats) -> None:
        for i, arm in enumerate(request.arms):
            plays, earned = self.means.plays.total[arm], self.means.rewards.total[arm]
            pending = self.pending.plays.total[arm]
            index[i] = request.draws.beta(1 + earned, 1 + plays - earned + pending)

    def add_pending(self, arm: int, amount: float) -> None:
        self.pending.add_pending(arm, amount)

    def learn(self, observation: Observation) -> None:
        self.means.observe(observation.arm, observation.reward, 1.0)

    def explain(self, request: Request, index: Floats) -> list[ArmEstimate]:
        return self.means.estimates(request)
