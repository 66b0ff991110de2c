"""The second stage: what similar users say about the rest of a reward, r − μ.

    r − μ = v_arm·z_user + noise of variance n = μ(1 − μ) + 0.02,     z ~ N(0, I)

A user's z is its posterior mean over their latest records, misses included. An arm's v starts from
an imported history's factors, or else from small noise. Its first places are then fitted to
r − μ, on z as it was before that reward. The stage earns its say γ by predicting those rewards.
"""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenhand.bandits.catalogue.factors import FACTOR_WIDTH
from evenhand.bandits.numeric.jit import compiled, helper
from evenhand.bandits.numeric.layout import ARMS, FACTORS, Floats, Ints, derived, scratch
from evenhand.bandits.policies.base import NO_USER
from evenhand.bandits.policies.components.collaborative.algebra import dot, factorise, solve
from evenhand.bandits.policies.components.collaborative.arm_vectors import ID_WIDTH, id_vectors
from evenhand.bandits.policies.components.collaborative.weights import (
    IndependentWeights,
    independent_weights,
)
from evenhand.bandits.policies.components.history import UserHistory, history
from evenhand.bandits.policies.components.pooled import PooledSum, pooled

if TYPE_CHECKING:  # or each edit of the catalogue would compile the kernels anew
    from evenhand.bandits.catalogue.catalogue import Catalogue

LEARNED = ID_WIDTH  # places of v; an imported history gives the others

# What is kept for a user and an arm: Σ 1/n, Σ (r − μ)/n, and the plain record.
_WEIGHT, _RESIDUAL, PLAYS, REWARD = range(4)
_LATEST_RECORDS = 200

_RIDGE = 10.0
_NOISE_LENGTH = 0.2
_MOST_HISTORY_USERS = 1000  # so that rounds can still overrule a long history

_AGREEMENT, _SIZE = range(2)  # Σ g·(r − μ)/n and Σ g²/n, where g = v·z
_DOUBT, _HISTORY_CREDIT = 30.0, 1000.0


@helper
def _noise(chance: float) -> float:
    return chance * (1 - chance) + 0.02


@compiled
class TasteModel(NamedTuple):
    learned: IndependentWeights
    factors: NDArray[np.float32]  # its first places only serve as the prior of `learned`
    history: UserHistory
    record_of_fit: PooledSum
    taste: Floats  # z of the user at hand
    matrix: Floats
    vector: Floats

    def say(self) -> float:
        """Return γ: the regression of r − μ on its predictions, less two standard errors."""
        credit = _HISTORY_CREDIT if self.factors.shape[1] else 0.0
        agreement, size = self.record_of_fit.total[_AGREEMENT], self.record_of_fit.total[_SIZE]
        beyond_chance = agreement + credit - 2 * math.sqrt(size)
        return float(min(1.0, max(0.0, beyond_chance / (size + credit + _DOUBT))))

    def find_taste(self, user: int) -> None:
        size = max(LEARNED, self.factors.shape[1])
        matrix, taste, v = self.matrix, self.taste, self.vector
        for i in range(size):
            taste[i] = 0.0
            for j in range(i + 1):
                matrix[i, j] = i == j
        row, count = 0 if user == NO_USER else self.history.first[user], 0
        while row and count < _LATEST_RECORDS:
            arm, own = self.history.arm[row], self.history.values[row]
            for i in range(size):
                v[i] = self.learned.mean[arm, i] if i < LEARNED else self.factors[arm, i]
            for i in range(size):
                taste[i] += own[_RESIDUAL] * v[i]
                weighted, line = own[_WEIGHT] * v[i], matrix[i]
                for j in range(i + 1):
                    line[j] += weighted * v[j]
            row, count = self.history.following[row], count + 1
        if count:
            factorise(matrix, size)
            solve(matrix, taste, size)

    def affinity(self, arm: int) -> float:
        """Return v·z, after `find_taste`."""
        imported = dot(self.factors[arm][LEARNED:], self.taste[LEARNED:])
        return dot(self.learned.mean[arm], self.taste) + imported

    def taste_inputs(self, arms: Ints) -> list[NDArray[Any]]:
        """Return the columns of v."""
        return [self.learned.mean[arms], self.factors[arms, LEARNED:]]

    def taste_weights(self) -> Floats:
        """Return γ·z, after `find_taste`."""
        return self.say() * self.taste[: max(LEARNED, self.factors.shape[1])]

    def fit_residual(self, arm: int, reward: float, chance: float, weight: float) -> None:
        """Teach an arm, and γ, what the user at hand made of it."""
        predicted, residual = self.affinity(arm), reward - chance
        self.record_of_fit.add(_AGREEMENT, weight * predicted * residual / _noise(chance))
        self.record_of_fit.add(_SIZE, weight * predicted**2 / _noise(chance))
        step = (residual - predicted) / (1 + self.learned.row_variance(arm, self.taste))
        self.learned.update_row(arm, self.taste, weight * step, weight)

    def note_residual(self, row: int, reward: float, chance: float) -> None:
        own = self.history.values[row]
        own[_WEIGHT] += 1 / _noise(chance)
        own[_RESIDUAL] += (reward - chance) / _noise(chance)

    def rebuild(self, totals: "TasteModel", arms: Ints, catalogue: "Catalogue") -> None:
        ids, imported = catalogue.arms.ids_of(arms), catalogue.factors
        self.factors[arms] = factors = imported.vectors(ids)
        prior = factors[:, :LEARNED] if imported.history else _NOISE_LENGTH * id_vectors(ids, 1)
        known = min(_MOST_HISTORY_USERS, imported.users()) * factors.any(1)
        self.learned.set_rows(arms, totals.learned, _RIDGE + known, prior)


def taste_model() -> TasteModel:
    return TasteModel(
        learned=independent_weights(ARMS, LEARNED),
        factors=derived(ARMS, FACTORS, dtype=np.float32),
        history=history(4),
        record_of_fit=pooled(2),
        taste=scratch(FACTOR_WIDTH),
        matrix=scratch(FACTOR_WIDTH, FACTOR_WIDTH),
        vector=scratch(FACTOR_WIDTH),
    )
