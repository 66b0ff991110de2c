"""LinUCB that marks down the arms that it has chosen lately, to serve more kinds of user."""

import math
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from evenhand.bandits.numeric.layout import ARMS, Floats, Ints, local
from evenhand.bandits.policies.base import NO_ARM, ArmEstimate, Observation, Request, policy_state
from evenhand.bandits.policies.components.ridge import Ridge
from evenhand.bandits.policies.linucb import LinearUCBPolicy

_LONGEST_WINDOW = 10_000
_RING = _LONGEST_WINDOW + 1  # room for the longest window, so that `window` is free to change


class SlidingWindowLinUCB(LinearUCBPolicy, frozen=True, kw_only=True):
    """Choose the arm with the highest (1 − Occ/w)·θᵀx + α√(xᵀM⁻¹x).

    Occ counts the arm among the last w choices for all users, and is 0 until w have been made.
    Nothing is forgotten. Each partition has its own window, a fair sample of the whole traffic.

    Parameters
    ----------
    window
        The length w. By default, the number of arms, up to 10,000.

    References
    ----------
    Gutowski, Amghar, Camp and Chhel (2019), doi:10.1145/3297280.3297440.
    """

    window: Annotated[int, Meta(ge=1, le=_LONGEST_WINDOW)] | None = None

    def state_layout(self, partitions: int) -> "SlidingWindowLinUCBState":
        return SlidingWindowLinUCBState(
            alpha=self.width(),
            window=self.window or 0,
            ridge=self.regression(),
            ring=local(_RING, dtype=np.int32),
            ends=local(2, dtype=np.int64),
            occurrences=local(ARMS, dtype=np.int64, whole=True),
        )


@policy_state
class SlidingWindowLinUCBState(NamedTuple):
    alpha: float
    window: int
    ridge: Ridge
    ring: Ints
    ends: Ints  # how many choices have left the window, and how many have entered it
    occurrences: Ints

    def length(self, request: Request) -> int:
        return self.window or min(request.offered, _LONGEST_WINDOW)

    def score(self, request: Request, index: Floats) -> None:
        held = self.ends[1] - self.ends[0]
        markdown = 1 / held if held >= self.length(request) else 0.0
        self.ridge.write_variances(request.arms, request.x, index)
        for i, arm in enumerate(request.arms):
            bonus = self.alpha * math.sqrt(self.ridge.narrowed(arm, request.x, index[i]))
            kept = 1 - markdown * self.occurrences[arm]
            index[i] = kept * self.ridge.estimate(arm, request.x) + bonus

    def chosen(self, request: Request, arm: int) -> None:
        self.ring[self.ends[1] % _RING] = arm
        self.occurrences[arm] += 1
        self.ends[1] += 1
        while self.ends[1] - self.ends[0] > self.length(request):
            oldest = self.ends[0] % _RING
            if self.ring[oldest] != NO_ARM:
                self.occurrences[self.ring[oldest]] -= 1
            self.ring[oldest] = 0  # zeros cost a snapshot next to nothing
            self.ends[0] += 1

    def clear_arms(self, is_gone: NDArray[np.bool_]) -> None:
        held = np.arange(*self.ends) % _RING
        self.ring[held[is_gone[self.ring[held]]]] = NO_ARM

    def add_pending(self, arm: int, amount: float) -> None:
        self.ridge.pending.add_pending(arm, amount)

    def learn(self, observation: Observation) -> None:
        self.ridge.fit(observation.arm, observation.x, observation.reward, 1.0)

    def explain(self, request: Request, index: Floats) -> list[ArmEstimate]:
        return self.ridge.estimates(request)
