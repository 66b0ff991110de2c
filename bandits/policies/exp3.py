"""EXP3: exponential weights, which assume nothing about the rewards. It ignores the context."""

import math
from typing import ClassVar, NamedTuple

import numpy as np

from evenhand.bandits.numeric.layout import ARMS, Floats, Ints, local
from evenhand.bandits.policies.base import Observation, Policy, Request, policy_state
from evenhand.bandits.policies.components.pooled import PooledSum, pooled

_LEAST_CHANCE = 1e-12  # a log can claim any propensity, and the losses must stay finite


class Exp3(Policy, frozen=True, kw_only=True):
    """Choose each arm with probability ∝ exp(−η·L), where η = √(ln k / (k·t)).

    L sums (1 − reward)/p over the arm's plays, p being its probability when it was chosen. A
    logged round that lacks p is skipped.

    One addition to the paper, where every arm is always eligible: for the share of the rounds
    that an arm missed, L gains that share of the policy's own loss. Otherwise a new arm would
    start with no loss, and take all the traffic until it had lost as much as the old ones.

    References
    ----------
    Bubeck and Cesa-Bianchi (2012), arXiv:1204.5721, section 3.1.
    """

    off_policy: ClassVar[bool] = False  # dividing by a probability needs every arm to have had one

    def state_layout(self, partitions: int) -> "Exp3State":
        return Exp3State(
            losses=pooled(ARMS),
            own_loss=pooled(1),
            rounds=pooled(1),
            visits=local(1, dtype=np.int64),
            eligible_visits=local(ARMS, dtype=np.int64, whole=True),
        )


@policy_state
class Exp3State(NamedTuple):
    losses: PooledSum
    own_loss: PooledSum
    rounds: PooledSum
    visits: Ints
    eligible_visits: Ints

    def score(self, request: Request, index: Floats) -> None:
        rate = math.sqrt(math.log(request.offered) / (request.offered * (self.rounds.total[0] + 1)))
        loss_per_visit = self.own_loss.total[0] / max(1, self.visits[0])
        for i, arm in enumerate(request.arms):
            missed = self.visits[0] - self.eligible_visits[arm]
            index[i] = -rate * (self.losses.total[arm] + missed * loss_per_visit)

    def weigh(self, request: Request, index: Floats, chances: Floats) -> None:
        best, total = index[0], 0.0
        for value in index:
            best = max(best, value)
        for i in range(len(index)):
            chances[i] = math.exp(index[i] - best)
            total += chances[i]
        for i in range(len(index)):
            chances[i] /= total

    def chosen(self, request: Request, arm: int) -> None:
        self.visits[0] += 1
        for eligible in request.arms:
            self.eligible_visits[eligible] += 1

    def learn(self, observation: Observation) -> None:
        if not math.isnan(observation.chance):
            self.losses.add(
                observation.arm, (1 - observation.reward) / max(observation.chance, _LEAST_CHANCE)
            )
            self.own_loss.add(0, 1 - observation.reward)
            self.rounds.add(0, 1.0)
