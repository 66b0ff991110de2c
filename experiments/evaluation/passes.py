"""Leading policies through a log. No round is learned from until it has been scored."""

from array import array
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.numeric.layout import Floats
from evenhand.experiments.evaluation.python_target import PythonTarget
from evenhand.experiments.evaluation.reward_models import RewardModel
from evenhand.experiments.evaluation.target_policy import TargetPolicy
from evenhand.experiments.evaluation.usable_log import UsableLog

Target = TargetPolicy | PythonTarget


class RoundScores(NamedTuple):
    """By policy and round."""

    chances: Floats  # the policy's probability of the arm that was shown
    expected: Floats  # what the reward model expects of the policy's own choice
    predicted: Floats  # what it expects of the arm shown; by round only


def score_rounds(
    log: UsableLog,
    targets: Sequence[Target],
    reward_model: RewardModel,
    advance: Callable[[int], None],
) -> RoundScores:
    """Run each policy beside the logging one: it chooses, and then learns the logged outcome."""
    shape = (len(targets), len(log))
    scores = RoundScores(np.zeros(shape), np.zeros(shape), np.zeros(len(log)))
    offer: list[str] = []
    for row, (place, logged) in enumerate(log):
        assert logged.eligible is not None
        if logged.eligible is not offer:
            offer, position = logged.eligible, cache(logged.eligible.index)
        shown = position(logged.arms[0])
        try:
            predictions = reward_model.predict_then_learn(logged, place)
            scores.predicted[row] = predictions[shown]
            for number, target in enumerate(targets):
                target.set_round(logged, place)
                chances = target.chances()
                scores.chances[number, row] = chances[shown]
                scores.expected[number, row] = chances @ predictions
                target.choose()
                target.learn_logged(logged)
        except InvalidInput as error:
            raise log.error_at(place, error) from None
        advance(1)
    return scores


def replay(log: UsableLog, targets: Sequence[Target], sampled: NDArray[np.bool_]) -> list[Floats]:
    """Return each policy's rewards in the rounds where it chose as the log did, and learn those.

    That needs every arm to be shown equally often, which the `sampled` rounds must ensure.

    References
    ----------
    Li, Chu, Langford and Wang (2011), arXiv:1003.5956.
    """
    rewards = [array("d") for _ in targets]
    for is_sampled, (place, logged) in zip(sampled, log, strict=True):
        for target, earned in zip(targets, rewards, strict=True) if is_sampled else ():
            target.set_round(logged, place)
            if target.choose() == logged.arms[0]:
                earned.append(logged.rewards[0])
                target.learn_own(logged.rewards[0])
    return [np.array(earned) for earned in rewards]
