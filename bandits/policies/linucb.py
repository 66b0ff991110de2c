"""LinUCB: a linear estimate of each arm's reward, plus a bonus for what is still unknown."""

import math
import sys
from typing import Annotated, NamedTuple

from msgspec import Meta

from evenhand.bandits.numeric.layout import Floats
from evenhand.bandits.policies.base import (
    ArmEstimate,
    NonNegative,
    Observation,
    Request,
    policy_state,
)
from evenhand.bandits.policies.components.ridge import LinearPolicy, Ridge


class LinearUCBPolicy(LinearPolicy, frozen=True, kw_only=True):
    """The parameters of an upper confidence bound on a `Ridge`.

    Parameters
    ----------
    alpha
        The width α of the bound. By default 1 + √(ln(2/δ)/2).
    delta
        The chance δ that the bound fails. Ignored if `alpha` is given.
    """

    alpha: NonNegative | None = None
    delta: Annotated[float, Meta(gt=0, lt=1)] = 0.1

    def width(self) -> float:
        if self.alpha is not None:
            return self.alpha
        return 1 + math.sqrt(math.log(min(2 / self.delta, sys.float_info.max)) / 2)


class LinUCB(LinearUCBPolicy, frozen=True, kw_only=True):
    """Choose the arm with the highest θᵀx + α√(xᵀM⁻¹x).

    >>> round(LinUCB().width(), 3)
    2.224

    References
    ----------
    Li, Chu, Langford and Schapire (2010), arXiv:1003.0146.
    """

    def state_layout(self, partitions: int) -> "LinUCBState":
        return LinUCBState(self.width(), self.regression())


@policy_state
class LinUCBState(NamedTuple):
    alpha: float
    ridge: Ridge

    def score(self, request: Request, index: Floats) -> None:
        self.ridge.write_variances(request.arms, request.x, index)
        for i, arm in enumerate(request.arms):
            bonus = self.alpha * math.sqrt(self.ridge.narrowed(arm, request.x, index[i]))
            index[i] = self.ridge.estimate(arm, request.x) + bonus

    def add_pending(self, arm: int, amount: float) -> None:
        self.ridge.pending.add_pending(arm, amount)

    def learn(self, observation: Observation) -> None:
        self.ridge.fit(observation.arm, observation.x, observation.reward, 1.0)

    def explain(self, request: Request, index: Floats) -> list[ArmEstimate]:
        return self.ridge.estimates(request)
