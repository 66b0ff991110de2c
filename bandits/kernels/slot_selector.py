"""Choosing the arm for one slot, with any policy: ties, exploration, propensities and lists.

A list has one selector per position, each with its own instance of the policy. Under a policy that
`fills_list` they share one, and the first selector that is asked fills all the positions left.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from evenhand.bandits.numeric.draws import RandomDraws
from evenhand.bandits.numeric.jit import compiled, helper
from evenhand.bandits.numeric.layout import Floats, Ints, Records
from evenhand.bandits.policies.base import NO_ARM, Observation, Request


def pick_dtype(memo_words: int) -> np.dtype[Any]:
    """Describe what is kept of one position's choice until its reward comes."""
    return np.dtype(
        [
            ("arm", "<i4"),  # the arm shown
            ("own", "<i4"),  # the arm picked; another one, if a ranked list had shown it higher up
            ("propensity", "<f8"),  # of `arm`, given the positions above; NaN if unknown
            ("chance", "<f8"),  # of `own`
            ("memo", "<i8", (max(1, memo_words),)),
        ]
    )


@helper
def _is_shown(picks: Records, arm: int) -> bool:
    for pick in picks:  # noqa: SIM110 (kernels have no generators)
        if pick.arm == arm:
            return True
    return False


@compiled
class SlotSelector(NamedTuple):
    state: Any
    position: int
    explore: float
    ranked: bool
    fills_list: bool
    knows_propensity: bool
    draws: RandomDraws
    indices: Floats  # this and the next two are working space, one entry per arm
    chances: Floats
    left: Ints

    def consider(self, request: Request) -> None:
        """Fill `indices` and `chances` for the request's arms."""
        self.state.score(request, self.indices[: len(request.arms)])
        self.find_chances(request)

    def find_chances(self, request: Request) -> None:
        count = len(request.arms)
        chances = self.chances[:count]
        self.state.weigh(request, self.indices[:count], chances)
        if self.explore:
            for i in range(count):
                chances[i] += self.explore * (1 / count - chances[i])

    def pin(self, arm: int, picks: Records) -> None:
        """Put an arm in this position without asking the policy. Its memo stays zeros."""
        pick = picks[self.position]
        pick.arm, pick.own, pick.propensity, pick.chance = arm, arm, 1.0, 1.0
        self.state.add_pending(arm, 1.0)

    def choose(
        self,
        x: Records,
        user: int,
        eligible: Ints,
        offered: int,
        picks: Records,
        pinned: int,
        time: float,
    ) -> None:
        """Fill in this position of `picks`, whose first `pinned` arms are not among `eligible`."""
        if self.fills_list and self.position > pinned:
            return
        above, arms = picks[pinned : self.position], eligible
        if self.fills_list or (len(above) and not self.ranked):
            arms = self.left[: self.list_left(eligible, above)]
        for position in range(self.position, len(picks) if self.fills_list else self.position + 1):
            pick = picks[position]
            for word in range(len(pick.memo)):
                pick.memo[word] = 0
            request = Request(x, user, arms, offered, self.draws, pick.memo[:], position, time)
            if position == self.position:
                self.state.score(request, self.indices[: len(arms)])
            self.find_chances(request)
            drawn = self.draw_arm(request, pick, above)
            if self.fills_list:
                last = len(arms) - 1
                arms[drawn], self.indices[drawn], arms = arms[last], self.indices[last], arms[:last]

    def draw_arm(self, request: Request, pick: Any, above: Records) -> int:
        """Fill in the pick, and return the place of the arm shown among the request's."""
        arms = request.arms
        chances = self.chances[: len(arms)]
        i = self.draws.among(chances)
        pick.own, pick.chance = arms[i], chances[i]
        self.state.chosen(request, arms[i])
        self.state.add_pending(arms[i], 1.0)
        replacement_chance = 0.0
        if len(above) and self.ranked:
            for j in range(len(arms)):
                if chances[j] and _is_shown(above, arms[j]):
                    replacement_chance += chances[j] / (len(arms) - len(above))
            while _is_shown(above, arms[i]):
                i = self.draws.below(len(arms))
        pick.arm = arms[i]
        pick.propensity = chances[i] + replacement_chance if self.knows_propensity else math.nan
        return i

    def list_left(self, eligible: Ints, above: Records) -> int:
        """Put the arms that are not yet shown in `left`, and count them."""
        count = 0
        for arm in eligible:
            if not _is_shown(above, arm):
                self.left[count] = arm
                count += 1
        return count

    def count_pending(self, picks: Records, amount: float) -> None:
        """Count this position's play as awaiting its reward, or with -1 as no longer doing so."""
        pick = picks[self.position]
        if pick.own != NO_ARM:
            self.state.add_pending(np.int64(pick.own), amount)

    def learn_pick(
        self, x: Records, user: int, picks: Records, rewards: Floats, time: float
    ) -> None:
        """Learn this position's part of a round.

        In a ranked list (Radlinski, Kleinberg and Joachims, 2008) a position earns only what it
        adds to those above, which with clicks means that only the first one counts.
        """
        pick, reward = picks[self.position], rewards[self.position]
        if pick.own == NO_ARM:
            return
        if self.ranked:
            best_above = 0.0
            for earned in rewards[: self.position]:
                best_above = max(best_above, earned)
            reward = max(0.0, reward - best_above) if pick.own == pick.arm else 0.0
        arm: Any = np.int64(pick.own)
        chance, memo, position = pick.chance, pick.memo[:], self.position
        self.state.learn(
            Observation(x, user, arm, reward, chance, self.draws, memo, position, time)
        )
