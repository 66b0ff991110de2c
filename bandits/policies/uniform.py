"""Uniform choice: the baseline, and the best source of logs for evaluating other policies."""

from typing import NamedTuple

from evenhand.bandits.numeric.layout import Floats
from evenhand.bandits.policies.base import Observation, Policy, Request, policy_state


class Uniform(Policy, frozen=True, kw_only=True):
    """Give every arm the same index, so that each is as likely as the next."""

    def state_layout(self, partitions: int) -> "UniformState":
        return UniformState(0.0)


@policy_state
class UniformState(NamedTuple):
    level: float

    def score(self, request: Request, index: Floats) -> None:
        for i in range(len(index)):
            index[i] = self.level

    def learn(self, observation: Observation) -> None:
        pass
