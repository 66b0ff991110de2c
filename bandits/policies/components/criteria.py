"""A round's merit: what it does for the weighted sum of a portfolio's three criteria.

Each partition judges by its own rounds, which are a fair sample of the whole traffic.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenhand.bandits.numeric.jit import compiled
from evenhand.bandits.numeric.layout import ARMS, USERS, Floats, Ints, local
from evenhand.bandits.policies.base import NO_USER

_ROUNDS, _REWARD = range(2)


@compiled
class PortfolioCriteria(NamedTuple):
    """A round's merit is its slope on each criterion, so the best on average raises their sum."""

    accuracy: float
    individual: float
    diversity: float
    users: Floats  # rounds and reward
    everyone: Floats
    plays: Floats  # by arm
    play_sums: Floats  # Σ plays and Σ plays²
    offered: Ints

    def has_seen(self, user: int) -> bool:
        return bool(user != NO_USER and self.users[user, _ROUNDS] > 0)

    def count_round(self, user: int, reward: float) -> None:
        self.everyone[_ROUNDS] += 1
        self.everyone[_REWARD] += reward
        if user != NO_USER:
            self.users[user, _ROUNDS] += 1
            self.users[user, _REWARD] += reward

    def round_merit(self, user: int, arm: int, reward: float) -> float:
        """Return a round's merit, and count the play."""
        merit = reward * (self.accuracy + self.individual * self.user_weight(user))
        merit += self.diversity * self.diversity_slope(arm)
        self.play_sums[0] += 1
        self.play_sums[1] += 2 * self.plays[arm] + 1
        self.plays[arm] += 1
        return merit

    def user_weight(self, user: int) -> float:
        """Return the global accuracy over the user's own: the slope of Σ log(user's accuracy).

        A user starts with the rounds that earn one reward on average, so a new user's weight is 1.
        """
        if user == NO_USER:
            return 1.0
        rate = (self.everyone[_REWARD] + 1) / (self.everyone[_ROUNDS] + 2)
        return float((rate * self.users[user, _ROUNDS] + 1) / (self.users[user, _REWARD] + 1))

    def diversity_slope(self, arm: int) -> float:
        """Return the slope of the diversity, 1 − √((k·Σ share² − 1)/(k − 1)), towards this arm."""
        total, arms = self.play_sums[0], self.offered[0]
        if not total or arms < 2:
            return 0.0
        concentration = self.play_sums[1] / total**2
        # Arms that were played and have since retired can take this below 0.
        unevenness = max((arms * concentration - 1) / (arms - 1), 1 / total)
        gap = concentration - self.plays[arm] / total
        return float(arms / (arms - 1) * gap / math.sqrt(unevenness))

    def clear_arms(self, is_gone: NDArray[np.bool_]) -> None:
        gone = self.plays[is_gone]
        self.play_sums[:] -= gone.sum(), gone @ gone


def criteria(accuracy: float, individual: float, diversity: float) -> PortfolioCriteria:
    total = accuracy + individual + diversity
    return PortfolioCriteria(
        accuracy=accuracy / total,
        individual=individual / total,
        diversity=diversity / total,
        users=local(USERS, 2),
        everyone=local(2),
        plays=local(ARMS),
        play_sums=local(2),
        offered=local(1, dtype=np.int64),
    )
