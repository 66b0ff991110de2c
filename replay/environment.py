"""The environment that a policy acts in: who comes, and what each arm pays them.

A reward is a pure function of the round, the row, the arm and the seed. So the simulator, an
oracle and that oracle's replacement all give the same answer, and every policy meets the same luck.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenhand.bandits.numeric.draws import scramble, to_unit
from evenhand.bandits.numeric.jit import compiled, specialise
from evenhand.bandits.numeric.layout import Floats, Ints
from evenhand.replay.datasets.dataset import Dataset

_ROWS_AT_ONCE = 1 << 16
_SHUFFLES = 64  # under drift, the arms' rewards cycle through this many orders
_PAYING, _FLIPPING, _DROPPING = range(3)


@compiled
class Environment(NamedTuple):
    payoffs: NDArray[np.float32]
    orders: Ints  # which arm's rewards each arm has, by period of drift
    drift: int
    flip: float
    seed: int

    def expected(self, round_: int, row: int, arm: int) -> float:
        """Return the chance that the arm pays, before any flip."""
        period = round_ // self.drift % len(self.orders) if self.drift else 0
        return float(self.payoffs[row, self.orders[period, arm]])

    def draw_uniform(self, round_: int, arm: int, purpose: int) -> float:
        word: Any = scramble(np.uint64(self.seed) + np.uint64(1)) + np.uint64(round_)
        return to_unit(scramble(scramble(word) + np.uint64(4 * arm + purpose)))

    def draw_reward(self, round_: int, row: int, arm: int) -> float:
        paid = self.draw_uniform(round_, arm, _PAYING) < self.expected(round_, row, arm)
        if self.flip and self.draw_uniform(round_, arm, _FLIPPING) < self.flip:
            paid = not paid
        return 1.0 if paid else 0.0


def make_environment(dataset: Dataset, seed: int, drift: int = 0, flip: float = 0.0) -> Environment:
    """With `drift`, the arms trade their rewards every so many rounds. `flip` is a chance."""
    generator, arms = np.random.default_rng([seed, 1]), len(dataset.arms)
    orders = [np.arange(arms)]
    while drift and arms > 1 and len(orders) < _SHUFFLES:
        if not np.array_equal(order := generator.permutation(arms), orders[-1]):
            orders.append(order)
    payoffs = np.require(dataset.payoffs, np.float32, ["C", "W"])
    return Environment(payoffs, np.array(orders, np.int64), drift, float(flip), seed)


def draw_rows(dataset: Dataset, seed: int, in_order: bool = False) -> Iterator[Ints]:
    """Yield the row of each round, many at a time and without end."""
    generator, start = np.random.default_rng([seed, 0]), 0
    while True:
        if in_order:
            yield np.arange(start, start := start + _ROWS_AT_ONCE) % len(dataset)
        else:
            yield generator.choice(len(dataset), _ROWS_AT_ONCE, p=dataset.weights)


class RewardFunction:
    """The oracle's reward function, for whole batches."""

    def __init__(self, environment: Environment, arms: Sequence[str], drop: float = 0.0) -> None:
        self._environment, self._drop = environment, float(drop)
        self._index = {arm: number for number, arm in enumerate(arms)}
        self._fill_rewards = specialise(
            _fill_rewards, environment, np.zeros((0, 3), np.int64), 0.0, np.zeros(0)
        )

    def __call__(self, choices: Sequence[tuple[int, int, str]]) -> list[float]:
        """Answer each (round, row, arm). NaN stands for a round whose reward is lost."""
        index = self._index
        numbers = [(round_, row, index.get(arm, -1)) for round_, row, arm in choices]
        rewards = np.zeros(len(numbers))
        self._fill_rewards(
            self._environment, np.array(numbers, np.int64).reshape(-1, 3), self._drop, rewards
        )
        listed: list[float] = rewards.tolist()
        return listed


def _fill_rewards(environment: Environment, choices: Ints, drop: float, rewards: Floats) -> None:
    for i in range(len(choices)):
        round_, row, arm = choices[i, 0], choices[i, 1], choices[i, 2]
        if row >= len(environment.payoffs) or (
            drop and environment.draw_uniform(round_, 0, _DROPPING) < drop
        ):
            rewards[i] = np.nan
        elif arm >= 0:  # an arm that the dataset lacks pays nothing
            rewards[i] = environment.draw_reward(round_, row, arm)
