"""Newest first: what a news site does before it has a recommender."""

from typing import NamedTuple

from evenhand.bandits.numeric.layout import Floats
from evenhand.bandits.policies.base import Observation, Policy, Request, policy_state
from evenhand.bandits.policies.components.publish_times import PublishTimes, publish_times

_LONG_AGO = -1e12


class Newest(Policy, frozen=True, kw_only=True):
    """Choose the arm with the latest `published`. Those that have none come last, at random."""

    fills_list = True

    def state_layout(self, partitions: int) -> "NewestState":
        return NewestState(publish_times())


@policy_state
class NewestState(NamedTuple):
    times: PublishTimes

    def score(self, request: Request, index: Floats) -> None:
        for i, arm in enumerate(request.arms):
            index[i] = max(_LONG_AGO, self.times.published[arm])

    def learn(self, observation: Observation) -> None:
        pass
