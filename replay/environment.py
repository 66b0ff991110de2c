"""The environment that a policy acts in: what each arm pays each user.

A reward is a pure function of the seed, the round, the row, the arm and its slot. So the simulator,
an oracle and that oracle's replacement all give the same answer, and every policy meets the same
luck.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.numeric.draws import scramble, to_unit
from evenhand.bandits.numeric.jit import compiled, specialise
from evenhand.bandits.numeric.layout import Floats, Ints
from evenhand.replay.datasets.dataset import Dataset
from evenhand.replay.datasets.payoffs import ClickModel, DensePayoffs, Payoffs, SparsePayoffs

Shown = tuple[int, int, Sequence[str]]  # a decision's round, its row, and its arms in order

_SHUFFLES = 64  # under drift, the arms' rewards cycle through this many orders
_PAYING, _FLIPPING, _DROPPING = range(3)


@compiled
class Environment(NamedTuple):
    payoffs: Payoffs
    orders: Ints  # which arm's rewards each arm has, by period of drift
    drift: int
    flip: float
    seed: int

    def expected(self, round_: int, row: int, arm: int, slot: int) -> float:
        """Return the chance that the arm pays, before any flip."""
        if self.drift:
            arm = self.orders[round_ // self.drift % len(self.orders), arm]
        return self.payoffs.pay_chance(round_, row, arm, slot)

    def after_flips(self, chance: float) -> float:
        return chance + self.flip * (1 - 2 * chance)

    def draw_uniform(self, round_: int, arm: int, purpose: int) -> float:
        word: Any = scramble(np.uint64(self.seed) + np.uint64(1)) + np.uint64(round_)
        return to_unit(scramble(scramble(word) + np.uint64(4 * arm + purpose)))

    def draw_reward(self, round_: int, arm: int, chance: float) -> float:
        paid = self.draw_uniform(round_, arm, _PAYING) < chance
        if self.flip and self.draw_uniform(round_, arm, _FLIPPING) < self.flip:
            paid = not paid
        return 1.0 if paid else 0.0


def make_environment(dataset: Dataset, seed: int, drift: int = 0, flip: float = 0.0) -> Environment:
    """With `drift`, the arms trade their rewards every so many rounds. `flip` is a chance."""
    if drift and dataset.schedule:
        raise InvalidInput(f"--drift does not apply to {dataset.name}, whose arms come and go")
    generator, arms = np.random.default_rng([seed, 1]), len(dataset.arms)
    orders = [np.arange(arms)]
    while drift and arms > 1 and len(orders) < _SHUFFLES:
        if not np.array_equal(order := generator.permutation(arms), orders[-1]):
            orders.append(order)
    payoffs = _for_kernels(dataset.for_seed(seed).payoffs)
    return Environment(payoffs, np.array(orders, np.int64), drift, float(flip), seed)


def _for_kernels(payoffs: Any) -> Payoffs:
    if isinstance(payoffs, ClickModel):
        return payoffs
    if isinstance(payoffs, np.ndarray):
        return DensePayoffs(np.require(payoffs, np.float32, ["C", "W"]))
    arms = payoffs.sorted_indices().indices
    return SparsePayoffs(payoffs.indptr.astype(np.int64), arms.astype(np.int64))


class RewardFunction:
    """What decisions earn, for whole batches. `drop` is the chance that a round's is lost."""

    def __init__(
        self, dataset: Dataset, seed: int, drift: int = 0, flip: float = 0.0, drop: float = 0.0
    ) -> None:
        self._fixed = make_environment(dataset, seed, drift, flip), len(dataset), float(drop)
        self._number_of = dataset.arm_number
        no_slots = np.zeros((0, 4), np.int64), np.zeros((2, 0))
        self._fill_rewards = specialise(_fill_rewards, *self._fixed, *no_slots)

    def __call__(self, decisions: Sequence[Shown]) -> list[float]:
        """Return a reward for each slot, end to end. NaN stands for one that is lost."""
        return self.with_expected(decisions)[0]

    def with_expected(self, decisions: Sequence[Shown]) -> tuple[list[float], list[float]]:
        """Also return what each slot earns on average, which is its reward without the luck."""
        number_of = self._number_of
        slots = [
            (round_, row, number_of(arm), slot)
            for round_, row, arms in decisions
            for slot, arm in enumerate(arms)
        ]
        out = np.zeros((2, len(slots)))
        self._fill_rewards(*self._fixed, np.array(slots, np.int64).reshape(-1, 4), out)
        rewards, expected = out.tolist()
        return rewards, expected


def _fill_rewards(
    environment: Environment, rows: int, drop: float, slots: Ints, out: Floats
) -> None:
    for i in range(len(slots)):
        round_, row, arm, slot = slots[i, 0], slots[i, 1], slots[i, 2], slots[i, 3]
        if row >= rows or (drop and environment.draw_uniform(round_, 0, _DROPPING) < drop):
            out[0, i] = np.nan
        elif arm >= 0:  # an arm that the dataset lacks pays nothing
            chance = environment.expected(round_, row, arm, slot)
            out[0, i] = environment.draw_reward(round_, arm, chance)
            out[1, i] = environment.after_flips(chance)
