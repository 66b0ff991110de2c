"""For a real catalogue: learn about an arm from similar arms, and a user from similar users."""

import math
from typing import NamedTuple

import numpy as np

from evenhand.bandits.numeric.draws import RandomDraws
from evenhand.bandits.numeric.jit import helper
from evenhand.bandits.numeric.layout import Floats, Ints
from evenhand.bandits.policies.base import (
    NO_ARM,
    NO_USER,
    ArmEstimate,
    MeanSumPaths,
    NonNegative,
    Observation,
    Policy,
    Probability,
    Request,
    UserRecords,
    policy_state,
)
from evenhand.bandits.policies.components.collaborative.algebra import sigmoid
from evenhand.bandits.policies.components.collaborative.feature_model import (
    FeatureModel,
    feature_model,
)
from evenhand.bandits.policies.components.collaborative.taste_model import (
    PLAYS,
    REWARD,
    TasteModel,
    taste_model,
)
from evenhand.bandits.policies.components.pooled import (
    MEAN_SUMS,
    ArmMeans,
    PendingPlays,
    PooledSum,
    means,
    pending_plays,
    pooled,
)

_SQUARINGS, _SQUARINGS_OVERALL = 5, 3  # of an index and of a click rate: the powers 32 and 8
_REWARDS_OVERALL = 0.003  # a round, that come from the draws by click rate
_REPEATS = 4.0  # about the most that one user's plays of one arm count for
_TRIES = 8  # at drawing an arm that some user took
_LOW_SLOPE = 1 / 30


class Collaborative(Policy, frozen=True, kw_only=True):
    """Draw arms with a chance in proportion to (μ + γ·v·z)³².

    μ comes from the features of the arm and the context, and v·z from users with similar tastes;
    see `feature_model.py` and `taste_model.py`. One model serves all the positions of a list.

    Parameters
    ----------
    alpha
        The bonus on an arm's logit, in standard deviations of its bias. Pending plays shrink it.
    overall
        The most top slots, as a share, that are drawn by the arms' click rates among all users.
        Simpler policies choose those arms, so this lets the log evaluate them, at far less cost
        than `explore`. Where rewards are common, fewer such draws are needed and made.

    References
    ----------
    Agarwal and Chen (2009), doi:10.1145/1557019.1557029.
    """

    alpha: NonNegative = 0.6
    overall: Probability = 0.15
    explore: Probability = 0.005

    fills_list = True

    def state_layout(self, partitions: int) -> "CollaborativeState":
        return CollaborativeState(
            alpha=self.alpha,
            overall=self.overall,
            features=feature_model(),
            tastes=taste_model(),
            means=means(),
            earned=pooled(1),
            pending=pending_plays(),
        )

    def reads_arm_features(self) -> bool:
        return True

    def audited_sums(self) -> MeanSumPaths:
        return MEAN_SUMS


@helper
def _sharpened(ratio: float, squarings: int) -> float:
    if ratio < 1e-3:  # which also keeps clear of the slow, subnormal numbers
        return 0.0
    for _ in range(squarings):
        ratio *= ratio
    return ratio


@policy_state
class CollaborativeState(NamedTuple):
    alpha: float
    overall: float
    features: FeatureModel
    tastes: TasteModel
    means: ArmMeans
    earned: PooledSum  # over all arms
    pending: PendingPlays

    def reward_rate(self) -> float:
        return float((self.earned.total[0] + 1) / (self.means.rounds.total[0] + 2))

    def score(self, request: Request, index: Floats) -> None:
        features, say, rate = self.features, self.tastes.say(), self.reward_rate()
        features.set_request(request.x, request.user)
        self.tastes.find_taste(request.user if say else NO_USER)
        shared, pending = features.shared_logit(), self.pending.plays.total
        for i, arm in enumerate(request.arms):
            bonus = self.alpha / math.sqrt(features.bias.precision[arm, 0] + rate * pending[arm])
            index[i] = sigmoid(shared + features.arm_logit(arm, request.time) + bonus)
        for i, arm in enumerate(request.arms[: len(index) if say else 0]):
            index[i] += say * self.tastes.affinity(arm)

    def weigh(self, request: Request, index: Floats, chances: Floats) -> None:
        best, total = index[0], 0.0
        for each in index:
            best = max(best, each)
        for i in range(len(index)):
            ratio = index[i] / best if best > 0 else 1.0 * (index[i] == best)
            chances[i] = _sharpened(ratio, _SQUARINGS)
            total += chances[i]
        share = min(self.overall, _REWARDS_OVERALL / self.reward_rate()) * (request.position == 0)
        for i in range(len(index)):
            chances[i] *= (1 - share) / total
        if share:
            self.add_overall(request, chances, share)

    def add_overall(self, request: Request, chances: Floats, share: float) -> None:
        shows, best, total = 1 / self.reward_rate(), 0.0, 0.0
        earned, plays = self.means.rewards.total, self.means.plays.total
        for arm in request.arms:
            best = max(best, (earned[arm] + 1) / (plays[arm] + shows))
        for arm in request.arms:
            total += _sharpened((earned[arm] + 1) / (plays[arm] + shows) / best, _SQUARINGS_OVERALL)
        for i, arm in enumerate(request.arms):
            ratio = (earned[arm] + 1) / (plays[arm] + shows) / best
            chances[i] += share / total * _sharpened(ratio, _SQUARINGS_OVERALL)

    def add_pending(self, arm: int, amount: float) -> None:
        self.pending.add_pending(arm, amount)

    def learn(self, observation: Observation) -> None:
        user, arm, reward, tastes = (
            observation.user,
            observation.arm,
            observation.reward,
            self.tastes,
        )
        self.means.observe(arm, reward, 1.0)
        self.earned.add(0, reward)
        row = 0 if user == NO_USER else tastes.history.record(user, arm)
        own = tastes.history.values[row]
        weight = (_REPEATS / (_REPEATS + own[PLAYS])) ** 2
        chance = self.features.fit_reward(observation, reward, weight)
        if row:
            tastes.find_taste(user)
            tastes.fit_residual(arm, reward, chance, weight)
            tastes.note_residual(row, reward, chance)
            own[PLAYS] += 1
            own[REWARD] += reward

    def interact(self, user: int, arm: int, draws: RandomDraws) -> int:
        """Where no history has placed the arm, contrast it with one that another user took."""
        tastes, popularity, other = self.tastes, self.features.popularity, NO_ARM
        usual = popularity.count_interaction(user, arm)
        self.features.fit_interaction(user, arm, usual)
        for _ in range(0 if popularity.imported[arm] else _TRIES):
            drawn = draws.below(len(popularity.imported))
            if drawn != arm and popularity.interactions.total[drawn]:
                other = drawn
        if other != NO_ARM:
            tastes.find_taste(user)
            tastes.fit_residual(arm, 1.0, 0.5, 1.0)
            tastes.fit_residual(other, 0.0, 0.5, 1.0)
        tastes.note_residual(tastes.history.record(user, arm), 1.0, usual)
        return other

    def search_vectors(self, arms: Ints, time: float) -> Floats:
        features, pending = self.features, self.pending.plays.total[arms]
        vectors = np.hstack([*features.logit_inputs(arms, time), *self.tastes.taste_inputs(arms)])
        precision = features.bias.precision[arms, 0] + self.reward_rate() * pending
        vectors[:, 0] += self.alpha / np.sqrt(precision)
        return vectors

    def search_queries(self) -> list[Floats]:
        """μ is not linear in the logit. Take its slope at the arms usually shown, and far below."""
        logit, taste = self.features.logit_weights(), self.tastes.taste_weights()
        slope = self.reward_rate() * (1 - self.reward_rate())
        scales = (1.0, _LOW_SLOPE) if taste.any() else (1.0,)
        return [np.concatenate([scale * logit, taste / slope]) for scale in scales]

    def explain(self, request: Request, index: Floats) -> list[ArmEstimate]:
        """The weights say what each column adds to μ, to a first approximation."""
        features, say = self.features, self.tastes.say()
        shared, estimates = features.shared_logit(), []
        for arm in request.arms:
            chance = sigmoid(shared + features.arm_logit(arm, request.time))
            weights = chance * (1 - chance) * np.dot(features.contexts.mean, features.vectors[arm])
            estimates.append(ArmEstimate(float(chance + say * self.tastes.affinity(arm)), weights))
        return estimates

    def user_records(self, user: int) -> UserRecords:
        held, records = self.tastes.history, {}
        row = 0 if user == NO_USER else held.first[user]
        while row:
            records[int(held.arm[row])] = (
                int(held.values[row, PLAYS]),
                float(held.values[row, REWARD]),
            )
            row = held.following[row]
        return records
