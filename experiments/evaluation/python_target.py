"""A policy in plain Python under evaluation, which is led through a log as a `TargetPolicy` is."""

from collections import defaultdict

import numpy as np

from evenhand.bandits.numeric.layout import Floats
from evenhand.experiments.python_policy import PolicyRequest, PythonPolicy, PythonPolicySpec
from evenhand.replay.logs import LoggedRound


class PythonTarget:
    """It chooses once a round. If it does so at random, one draw is noisier but still unbiased."""

    def __init__(self, spec: PythonPolicySpec, random: np.random.Generator) -> None:
        self._policy, self._random = PythonPolicy(spec), random

    def set_round(self, logged: LoggedRound, place: int = 0, slots: int = 1) -> None:
        assert logged.eligible is not None
        self._eligible = logged.eligible
        self._request = PolicyRequest(
            user=logged.user,
            features=logged.features,
            arms=list(logged.eligible),
            slots=slots,
            arm_features=defaultdict(dict, logged.arm_features),
            time=None if logged.time is None else logged.time / 1000,
            published={},
            random=self._random,
        )
        self._row = self._policy.choose(self._request, logged.eligible.__contains__)
        self._arm = self._row[0]

    def chances(self) -> Floats:
        chances = np.zeros(len(self._eligible))
        chances[self._eligible.index(self._arm)] = 1
        return chances

    def row_chances(self, row: list[str]) -> Floats:
        return np.cumprod(np.equal(self._row, row), dtype=float)

    def choose(self) -> str:
        return self._arm

    def learn_own(self, reward: float) -> None:
        self._policy.learn(self._request, {self._arm: reward})

    def learn_logged(self, logged: LoggedRound) -> None:
        shown = logged.arms[: len(self._row)]
        self._policy.learn(self._request, dict(zip(shown, logged.rewards, strict=False)))
