"""Thompson sampling on a linear estimate of each arm's reward."""

import math
from typing import Any, NamedTuple

from evenhand.bandits.layout import Floats
from evenhand.bandits.policies.base import ArmEstimate, Lesson, NonNegative, Visit, policy_state
from evenhand.bandits.policies.ridge import LinearPolicy, Ridge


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

    def blueprint(self, partitions: int) -> Any:
        return LinThompsonState(self.v, self.regression())

    def is_drawn(self) -> bool:
        return True


@policy_state
class LinThompsonState(NamedTuple):
    v: float
    ridge: Ridge

    def score(self, visit: Visit, index: Floats) -> None:
        for i, arm in enumerate(visit.arms):
            spread = self.v * math.sqrt(self.ridge.variance(arm, visit.x))
            index[i] = self.ridge.estimate(arm, visit.x) + spread * visit.draws.normal()

    def learn(self, lesson: Lesson) -> None:
        self.ridge.fit(lesson.arm, lesson.x, lesson.reward, 1.0)

    def explain(self, visit: Visit, index: Floats) -> list[ArmEstimate]:
        return self.ridge.estimates(visit)
