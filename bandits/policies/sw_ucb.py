"""UCB over the latest rounds only, for arms whose rewards change. It ignores the context."""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from evenhand.bandits.numeric.layout import ARMS, Floats, Ints, local
from evenhand.bandits.policies.base import NO_ARM, ArmEstimate, Observation, Request, policy_state
from evenhand.bandits.policies.components.pooled import ArmMeans, PooledSum, means, pooled
from evenhand.bandits.policies.ucb import UCB


class SlidingWindowUCB(UCB, frozen=True, kw_only=True):
    """Choose the arm with the highest S/N + √(c·ln min(t, τ) / 2N), over the last τ rounds.

    An arm with no play in the window goes first. Each partition keeps its share of the window,
    and the shares add up.

    Beyond the paper, the bonus also counts the plays whose rewards have yet to come. Otherwise an
    arm that left the window would take all the traffic until then, in every window anew.

    Parameters
    ----------
    window
        The length τ.
    pending
        False gives the paper's rule.

    References
    ----------
    Garivier and Moulines (2008), arXiv:0805.3415.
    """

    window: Annotated[int, Meta(ge=2, le=1_000_000)] = 2000
    pending: bool = True

    def state_layout(self, partitions: int) -> Any:
        share = math.ceil(self.window / partitions)
        return SlidingWindowUCBState(
            c=self.c,
            window=self.window,
            counts_pending=self.pending,
            means=means(whole=True),
            past_arms=local(share, dtype=np.int32),
            past_rewards=local(share),
            lessons=local(1, dtype=np.int64),
            shown=pooled(ARMS, whole=True),
            shown_arms=local(share, dtype=np.int32),
            choices=local(1, dtype=np.int64),
        )

    def structure(self) -> dict[str, Any]:
        return {"window": self.window}

    def memo_words(self) -> int:
        return 1

    def audited_sums(self) -> None:
        return None  # they hold only the window


@policy_state
class SlidingWindowUCBState(NamedTuple):
    c: float
    window: int
    counts_pending: bool
    means: ArmMeans  # of the rounds in the window
    past_arms: Ints  # this and the next are a ring
    past_rewards: Floats
    lessons: Ints  # how many observations it has learned; the name is part of the stored format
    shown: PooledSum  # the arms of the last τ choices, which run ahead of the observations
    shown_arms: Ints  # a ring
    choices: Ints

    def score(self, request: Request, index: Floats) -> None:
        rounds = self.means.rounds.total[0]
        confidence = self.c * math.log(min(rounds + 1, self.window)) / 2
        for i, arm in enumerate(request.arms):
            plays, earned = self.means.plays.total[arm], self.means.rewards.total[arm]
            mean = earned / plays if plays else 0.0
            tries = max(plays, self.shown.total[arm]) if self.counts_pending else plays
            index[i] = mean + math.sqrt(confidence / tries) if rounds and tries else math.inf
        request.memo[0] = 1

    def chosen(self, request: Request, arm: int) -> None:
        if not request.memo[0]:  # another member of a portfolio chose, so no observation may follow
            return
        oldest = self.choices[0] % len(self.shown_arms)
        if self.choices[0] >= len(self.shown_arms) and self.shown_arms[oldest] != NO_ARM:
            self.shown.add(self.shown_arms[oldest], -1.0)
        self.shown_arms[oldest] = arm
        self.choices[0] += 1
        self.shown.add(arm, 1.0)

    def clear_arms(self, is_gone: NDArray[np.bool_]) -> None:
        for ring, count in ((self.past_arms, self.lessons), (self.shown_arms, self.choices)):
            held = ring[: count[0]]
            held[is_gone[held]] = NO_ARM

    def on_load(self) -> None:
        """Fill the rings with rounds that add up to the loaded sums, so that those expire too."""
        plays, earned = self.means.plays.own, self.means.rewards.own
        counts = np.diff(np.round(np.cumsum(plays)), prepend=0).astype(int)
        arms = np.random.default_rng(0).permutation(np.repeat(np.arange(len(plays)), counts))
        arms = arms[: len(self.past_arms)]
        size, rewards = len(arms), earned[arms] / plays[arms]
        self.past_arms[:size], self.past_rewards[:size], self.shown_arms[:size] = (
            arms,
            rewards,
            arms,
        )
        self.lessons[0] = self.choices[0] = self.means.rounds.own[0] = size
        plays[:] = self.shown.own[:] = np.bincount(arms, minlength=len(plays))
        earned[:] = np.bincount(arms, rewards, len(plays))

    def learn(self, observation: Observation) -> None:
        oldest = self.lessons[0] % len(self.past_arms)
        if self.lessons[0] >= len(self.past_arms):
            if self.past_arms[oldest] == NO_ARM:
                self.means.rounds.add(0, -1.0)
            else:
                self.means.observe(self.past_arms[oldest], self.past_rewards[oldest], -1.0)
        self.past_arms[oldest], self.past_rewards[oldest] = observation.arm, observation.reward
        self.lessons[0] += 1
        self.means.observe(observation.arm, observation.reward, 1.0)

    def explain(self, request: Request, index: Floats) -> list[ArmEstimate]:
        return self.means.estimates(request)
