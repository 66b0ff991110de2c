"""Which member of a portfolio plays next: the one whose recent rounds had the most merit."""

import math
from typing import NamedTuple

import numpy as np

from evenhand.bandits.numeric.jit import compiled
from evenhand.bandits.numeric.layout import Floats, Ints, local

_RECENT_SHARE = 0.25  # of all the rounds so far, over which a member's record fades
_LONGEST_MEMORY = 100_000.0  # rounds
_STANDARD_ERRORS = 2.0


@compiled
class MemberSelector(NamedTuple):
    """Discounted UCB over the members. All but `rounds` fade, since members improve."""

    rounds: Ints
    started: Floats  # counted at once, so that late rewards do not hand one member a long run
    settled: Floats
    merit: Floats
    squares: Floats  # of merit

    def best_member(self) -> int:
        settled = merit = squares = 0.0
        for member in range(len(self.rounds)):
            settled += self.settled[member]
            merit += self.merit[member]
            squares += self.squares[member]
        mean = merit / max(1.0, settled)
        variance = (max(0.0, squares - merit * mean) + 1) / (settled + 1)
        best, highest = 0, -math.inf
        for member in range(len(self.rounds)):
            if not self.started[member]:
                return member
            bound = (self.merit[member] + mean) / (self.settled[member] + 1)
            bound += _STANDARD_ERRORS * math.sqrt(variance / self.started[member])
            if bound > highest:
                best, highest = member, bound
        return best

    def count_choice(self, member: int) -> None:
        self.started[member] += 1

    def add_merit(self, member: int, merit: float) -> None:
        self.rounds[member] += 1
        rounds = 0
        for count in self.rounds:
            rounds += count
        kept = 1 - 1 / min(_LONGEST_MEMORY, 100 + _RECENT_SHARE * rounds)
        for other in range(len(self.rounds)):
            self.started[other] *= kept
            self.settled[other] *= kept
            self.merit[other] *= kept
            self.squares[other] *= kept
        self.settled[member] += 1
        self.merit[member] += merit
        self.squares[member] += merit**2


def member_selector(members: int) -> MemberSelector:
    return MemberSelector(local(members, dtype=np.int64), *(local(members) for _ in range(4)))
