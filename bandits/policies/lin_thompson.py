"""Thompson sampling on a linear estimate of each arm's reward."""

import math
from typing import Any, NamedTuple

from evenhand.bandits.numeric.layout import Floats
from evenhand.bandits.policies.base import (
    ArmEstimate,
    NonNegative,
    Observation,
    Request,
    policy_state,
)
from evenhand.bandits.policies.components.ridge import LinearPolicy, Ridge


class LinThompson(LinearPolicy, frozen=True, kw_only=True):
    """Choose the arm with the highest draw from N(θᵀx, v²·xᵀM⁻¹x).

    That is the law of the paper's draw of a whole θ, once multiplied by x.

    Parameters
    ----------
    v
        The spread of the draws. No reward in [0, 1] has a standard deviation above the default.

    References
    ----------
    Agrawal and Goyal (2013), arXiv:1209.3352.
    """

    v: NonNegative = 0.5

    def state_layout(self, partitions: int) -> Any:
        return LinThompsonState(self.v, self.regression())

    def is_drawn(self) -> bool:
        return True


@policy_state
class LinThompsonState(NamedTuple):
    v: float
    ridge: Ridge

    def score(self, request: Request, index: Floats) -> None:
        self.ridge.write_variances(request.arms, request.x, index)
        for i, arm in enumerate(request.arms):
            spread = self.v * math.sqrt(self.ridge.narrowed(arm, request.x, index[i]))
            index[i] = self.ridge.estimate(arm, request.x) + spread * request.draws.normal()

    def add_pending(self, arm: int, amount: float) -> None:
        self.ridge.pending.add_pending(arm, amount)

    def learn(self, observation: Observation) -> None:
        self.ridge.fit(observation.arm, observation.x, observation.reward, 1.0)

    def explain(self, request: Request, index: Floats) -> list[ArmEstimate]:
        return self.ridge.estimates(request)
