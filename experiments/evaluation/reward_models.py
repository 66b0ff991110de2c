"""What each candidate is expected to earn, going by the earlier rounds: a ridge regression."""

from collections.abc import Collection
from typing import Protocol

import numpy as np

from evenhand.bandits.numeric.layout import Floats
from evenhand.bandits.policies.spec import parse_spec
from evenhand.experiments.evaluation.target_policy import TargetPolicy
from evenhand.replay.logs import LoggedRound

MOST_ARMS_WITH_FEATURES = 500  # a regression on every feature takes up to 1.4 MB an arm
_PENALTY = 10
# With no bonus, LinUCB's index is a ridge regression's prediction.
REGRESSION = parse_spec(f"linucb:alpha=0,ridge={_PENALTY}")


class RewardModel(Protocol):
    def predict_then_learn(self, logged: LoggedRound, place: int) -> Floats:
        """Return a number in [0, 1] for each eligible arm. Only then learn the top slot."""


class FeatureRewardModel:
    """A regression on the context's features, for each arm."""

    def __init__(self, regression: TargetPolicy) -> None:
        self._regression = regression

    def predict_then_learn(self, logged: LoggedRound, place: int) -> Floats:
        self._regression.set_round(logged, place)
        predictions = np.minimum(np.maximum(self._regression.indices(), 0.0), 1.0)
        self._regression.learn_logged(logged)
        return predictions


class MeanRewardModel:
    """The same regression with no features, which comes to Σr / (n + penalty) for each arm."""

    def __init__(self, arms: Collection[str]) -> None:
        self._row_of = {arm: row for row, arm in enumerate(arms)}
        self._means, self._weights = np.zeros(len(arms)), np.full(len(arms), float(_PENALTY))
        self._offer: list[str] | None = None
        self._rows = np.zeros(0, np.int64)

    def predict_then_learn(self, logged: LoggedRound, place: int) -> Floats:
        if logged.eligible is not self._offer:
            self._offer = logged.eligible
            self._rows = np.fromiter(map(self._row_of.__getitem__, self._offer or ()), np.int64)
        predictions, row = self._means.take(self._rows), self._row_of[logged.arms[0]]
        self._weights[row] += 1
        self._means[row] += (logged.rewards[0] - self._means[row]) / self._weights[row]
        return predictions
