"""KL-UCB: UCB with the tightest bound for rewards in [0, 1]. It ignores the context."""

import math
from typing import NamedTuple

from evenhand.bandits.numeric.jit import helper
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

_TOLERANCE = 1e-9


class KLUCB(PublishedPolicy, frozen=True, kw_only=True):
    """Choose the arm with the highest q such that N·kl(S/N, q) ≤ ln t. An untried arm goes first.

    kl is the divergence between two Bernoulli laws.

    References
    ----------
    Garivier and Cappé (2011), arXiv:1102.2490.
    """

    def state_layout(self, partitions: int) -> "KLUCBState":
        return KLUCBState(means(), pending_plays(self.pending))

    def audited_sums(self) -> MeanSumPaths | None:
        return MEAN_SUMS


@helper
def upper_bound(mean: float, allowed: float) -> float:
    """Return the largest q with kl(mean, q) ≤ allowed. For a mean of 0, that is 1 − exp(−allowed).

    >>> upper_bound(0.0, math.log(2)), upper_bound(1.0, math.log(2))
    (0.5, 1.0)
    """
    if mean >= 1:
        return 1.0
    if mean <= 0:
        return 1 - math.exp(-allowed)
    # kl(p, q) ≤ allowed says that the cross-entropy of p and q is at most this.
    limit = allowed - mean * math.log(mean) - (1 - mean) * math.log(1 - mean)
    # Both starting points lie above the root, and kl is convex: Newton's steps cannot overshoot.
    q = min(
        1 - math.exp(-limit / (1 - mean)),
        mean + allowed + math.sqrt(allowed * (allowed + 2 * mean)),
    )
    step = 1.0
    while step > _TOLERANCE and mean < q < 1:
        excess = -mean * math.log(q) - (1 - mean) * math.log(1 - q) - limit
        step = excess * q * (1 - q) / (q - mean)
        q -= step
    return q


@policy_state
class KLUCBState(NamedTuple):
    means: ArmMeans
    pending: PendingPlays

    def score(self, request: Request, index: Floats) -> None:
        confidence = math.log(self.means.rounds.total[0] + 1)
        for i, arm in enumerate(request.arms):
            plays, earned = self.means.plays.total[arm], self.means.rewards.total[arm]
            mean, tries = earned / plays if plays else 0.0, plays + self.pending.plays.total[arm]
            index[i] = upper_bound(mean, confidence / tries) if tries else math.inf

    def add_pending(self, arm: int, amount: float) -> None:
        self.pending.add_pending(arm, amount)

    def learn(self, observation: Observation) -> None:
        self.means.observe(observation.arm, observation.reward, 1.0)

    def explain(self, request: Request, index: Floats) -> list[ArmEstimate]:
        return self.means.estimates(request)
