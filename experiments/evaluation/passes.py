"""Leading policies through a log. No round is learned from until it has been scored."""

from collections.abc import Callable, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.numeric.layout import Floats
from evenhand.experiments.evaluation.target_policy import TargetPolicy
from evenhand.replay.logs import Log


class RoundScores(NamedTuple):
    """By policy and round."""

    chances: Floats  # the policy's probability of the arm that was shown
    expected: Floats  # what the reward model expects of the policy's own choice
    predicted: Floats  # what it expects of the arm shown; by round only


def score_rounds(
    log: Log,
    targets: Sequence[TargetPolicy],
    reward_model: TargetPolicy,
    sees_features: bool,
    advance: Callable[[int], None],
) -> RoundScores:
    """Run each policy beside the logging one: it chooses, and then learns the logged outcome."""
    shape = (len(targets), len(log.rounds))
    scores = RoundScores(np.zeros(shape), np.zeros(shape), np.zeros(len(log.rounds)))
    for row, logged in enumerate(log.rounds):
        assert logged.eligible is not None
        shown = logged.eligible.index(logged.arms[0])
        try:
            reward_model.set_round(logged if sees_features else replace(logged, features={}))
            predictions = np.minimum(np.maximum(reward_model.indices(), 0.0), 1.0)
            reward_model.learn_logged(logged)
            scores.predicted[row] = predictions[shown]
            for number, target in enumerate(targets):
                target.set_round(logged)
                chances = target.chances()
                scores.chances[number, row] = chances[shown]
                scores.expected[number, row] = chances @ predictions
                target.choose()
                target.learn_logged(logged)
        except InvalidInput as error:
            raise log.error_at(row, error) from None
        advance(1)
    return scores


def replay(log: Log, target: TargetPolicy, sampled: Sequence[bool]) -> Floats:
    """Return the rewards of the rounds where the policy chose as the log did, and learn only those.

    That needs every arm to be shown equally often, which the `sampled` rounds must ensure.

    References
    ----------
    Li, Chu, Langford and Wang (2011), arXiv:1003.5956.
    """
    rewards = []
    for logged in compress(log.rounds, sampled):
        target.set_round(logged)
        if target.choose() == logged.arms[0]:
            rewards.append(logged.rewards[0])
            target.learn_own(rewards[-1])
    return np.array(rewards)
