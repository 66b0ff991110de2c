"""For a real catalogue: learn about an arm from similar arms, and a user from similar users."""

import math
from typing import NamedTuple

import numpy as np

from evenhand.bandits.numeric.draws import RandomDraws
from evenhand.bandits.numeric.jit import helper
from evenhand.bandits.numeric.layout import ARMS, Floats, Ints, scratch
from evenhand.bandits.policies.base import (
    NO_ARM,
    NO_USER,
    ArmEstimate,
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
    ArmMeans,
    PendingPlays,
    PooledSum,
    means,
    pending_plays,
    pooled,
)

_LEAST_SQUARINGS, _MOST_SQUARINGS = 5, 8  # of an index
_SQUARINGS_OVERALL = 3  # of a click rate
_REWARDS_OVERALL = 0.003  # a round, that come from the draws by click rate
_REPEATS = 4.0  # about the most that one user's plays of one arm count for
_MOST_CLICKS = 3.0  # that one reward counts for
_SUM, _SQUARES = range(2)
_TRIES = 8  # at drawing an arm that some user took
_LOW_SLOPE = 1 / 30


class Collaborative(Policy, frozen=True, kw_only=True):
    """Draw arms with a chance in proportion to a high power of μ + γ·v·z.

    μ comes from the features of the arm and the context, and v·z from users with similar tastes;
    see `feature_model.py` and `taste_model.py`. One model serves all the positions of a list.
    The power is 32 where rewards are rare, and up to 256 where they are common, since such a log
    has less need to spread its draws.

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

    alpha: NonNegative = 0.3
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
            earned=pooled(2),
            pending=pending_plays(),
            click_rates=scratch(ARMS),
        )

    def reads_arm_features(self) -> bool:
        return True


@helper
def _sharpened(ratio: float, squarings: int) -> float:
    if ratio < max(1e-3, 1 - 20 / (1 << squarings)):  # the power would be next to 0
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
    earned: PooledSum  # the _SUM of all rewards, and of their _SQUARES
    pending: PendingPlays
    click_rates: Floats  # working space

    def reward_unit(self) -> float:
        """Return the reward that counts as one click: twice a typical one, and at most 1."""
        earned = self.earned.total
        return float(min(1.0, 2 * earned[_SQUARES] / earned[_SUM])) if earned[_SQUARES] else 1.0

    def reward_rate(self) -> float:
        clicks = self.earned.total[_SUM] / self.reward_unit()
        return float((clicks + 1) / (self.means.rounds.total[0] + 2))

    def score(self, request: Request, index: Floats) -> None:
        features, say, rate = self.features, self.tastes.say(), self.reward_rate()
        features.set_request(request.x, request.user)
        self.tastes.find_taste(request.user if say else NO_USER)
        shared, pending, unit = (
            features.shared_logit(),
            self.pending.plays.total,
            self.reward_unit(),
        )
        for i, arm in enumerate(request.arms):
            bonus = self.alpha / math.sqrt(features.bias.precision[arm, 0] + rate * pending[arm])
            index[i] = unit * sigmoid(shared + features.arm_logit(arm, request.time) + bonus)
        for i, arm in enumerate(request.arms[: len(index) if say else 0]):
            index[i] += unit * say * self.tastes.affinity(arm)

    def weigh(self, request: Request, index: Floats, chances: Floats) -> None:
        best, total, rate = index[0], 0.0, self.reward_rate()
        squarings = min(_MOST_SQUARINGS, max(_LEAST_SQUARINGS, int(math.log2(1 + 1500 * rate))))
        for each in index:
            best = max(best, each)
        for i in range(len(index)):
            ratio = index[i] / best if best > 0 else 1.0 * (index[i] == best)
            chances[i] = _sharpened(ratio, squarings)
            total += chances[i]
        share = min(self.overall, _REWARDS_OVERALL / rate) * (request.position == 0)
        for i in range(len(index)):
            chances[i] *= (1 - share) / total
        if share:
            self.add_overall(request, chances, share)

    def add_overall(self, request: Request, chances: Floats, share: float) -> None:
        unit, shows, best, total = self.reward_unit(), 1 / self.reward_rate(), 0.0, 0.0
        earned, plays, weights = self.means.rewards.total, self.means.plays.total, self.click_rates
        for i, arm in enumerate(request.arms):
            weights[i] = (earned[arm] + unit) / (plays[arm] + shows)
            best = max(best, weights[i])
        for i in range(len(chances)):
            weights[i] = _sharpened(weights[i] / best, _SQUARINGS_OVERALL)
            total += weights[i]
        for i in range(len(chances)):
            chances[i] += share / total * weights[i]

    def add_pending(self, arm: int, amount: float) -> None:
        self.pending.add_pending(arm, amount)

    def learn(self, observation: Observation) -> None:
        """Each stage learns what the other leaves unexplained."""
        user, arm, tastes = observation.user, observation.arm, self.tastes
        row = 0 if user == NO_USER else tastes.history.record(user, arm)
        own = tastes.history.values[row]
        weight = (_REPEATS / (_REPEATS + own[PLAYS])) ** 2
        self.means.observe(arm, observation.reward, weight)
        self.earned.add(_SUM, weight * observation.reward)
        self.earned.add(_SQUARES, weight * observation.reward**2)
        reward = min(_MOST_CLICKS, observation.reward / self.reward_unit())

        tastes.find_taste(user)
        explained = tastes.say() * tastes.affinity(arm)
        chance = self.features.fit_reward(observation, reward - explained, weight)
        self.features.advance_clock(weight * reward)
        if row:
            tastes.fit_residual(arm, reward, chance, weight)
            tastes.note_residual(row, reward, chance)
            own[PLAYS] += 1
            own[REWARD] += observation.reward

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
        features, say, unit = self.features, self.tastes.say(), self.reward_unit()
        shared, estimates = features.shared_logit(), []
        for arm in request.arms:
            chance = sigmoid(shared + features.arm_logit(arm, request.time))
            weights = chance * (1 - chance) * np.dot(features.contexts.mean, features.vectors[arm])
            expected = chance + say * self.tastes.affinity(arm)
            estimates.append(ArmEstimate(float(unit * expected), unit * weights))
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
