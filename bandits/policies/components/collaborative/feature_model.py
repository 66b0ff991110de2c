"""The first stage: the chance μ that a user takes to an arm, from what is known about both.

    logit μ = b_arm + a·(Wx + c_user) + u·(1, age, popularity, position)

x is the context. a holds the arm's features and a short vector for its id, which lets a context
favour an arm that has no features. A reward moves every weight in proportion to its variance.

Every b fades with a clock that counts rewards, so an arm that is left aside gets another chance.

References
----------
Graepel, Quiñonero Candela, Borchert and Herbrich (2010), ICML 27, 13-20.
"""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenhand.bandits.numeric.jit import compiled, helper
from evenhand.bandits.numeric.layout import (
    ARMS,
    COLUMNS,
    USERS,
    Floats,
    Ints,
    Records,
    derived,
    local,
    scratch,
)
from evenhand.bandits.policies.base import NO_USER, Observation
from evenhand.bandits.policies.components.collaborative.algebra import dot, sigmoid
from evenhand.bandits.policies.components.collaborative.arm_vectors import (
    FEATURE_WIDTH,
    ID_WIDTH,
    feature_vectors,
    id_vectors,
)
from evenhand.bandits.policies.components.collaborative.popularity import Popularity, popularity
from evenhand.bandits.policies.components.collaborative.weights import (
    IndependentWeights,
    JointWeights,
    independent_weights,
    joint_weights,
)
from evenhand.bandits.policies.components.fading import stepped
from evenhand.bandits.policies.components.pooled import PooledSum, pooled
from evenhand.bandits.policies.components.publish_times import PublishTimes, publish_times

if TYPE_CHECKING:  # or each edit of the catalogue would compile the kernels anew
    from evenhand.bandits.catalogue.catalogue import Catalogue

WIDTH = FEATURE_WIDTH + ID_WIDTH

# Variances of the priors.
_ARM_VARIANCE, _CONTEXT_VARIANCE, _USER_VARIANCE = 0.2, 0.15, 0.4
_ID_LENGTH = 0.4
_HALF_LIFE_REWARDS = 200.0  # for each arm of the catalogue
_MOST_HISTORY_PRECISION = 20.0  # so that rounds can still overrule a long history

# The inputs of u. An age enters as τ/(τ + age) for each τ, and popularity with a weight of 1 + u.
_CONSTANT, _HAS_INTERACTIONS, _POPULARITY, _BELOW_TOP, _DEPTH, _HOURS, _DAYS, _MONTHS = range(8)
_COMMON_VARIANCES = (9.0, 4.0, 0.1, 1.0, 1.0, 1.0, 1.0, 1.0)
_AGE_SCALES = (6 * 3600.0, 4 * 86_400.0, 60 * 86_400.0)

_ADDED_PRECISION, _MEAN = range(2)  # of a user's weights


@helper
def _step_to_mode(score: float, variance: float, reward: float) -> float:
    """Solve step = reward − sigmoid(score + variance·step), so no lucky click overshoots."""
    low, high = reward - 1, reward
    step = 0.0
    for _ in range(12):
        chance = sigmoid(score + variance * step)
        gap = reward - chance - step
        low, high = (step, high) if gap > 0 else (low, step)
        change = gap / (1 + variance * chance * (1 - chance))
        if abs(change) * (1 + variance) < 1e-6:
            break
        step = step + change if low < step + change < high else (low + high) / 2
    return step


@helper
def _tamed(value: float) -> float:
    """Keep an age in years or a price from swamping a context's other features."""
    return value if abs(value) <= 1 else math.copysign(1 + math.log(abs(value)), value)


@compiled
class FeatureModel(NamedTuple):
    vectors: NDArray[np.float32]  # a
    bias: IndependentWeights  # b
    contexts: IndependentWeights  # W
    users: NDArray[np.float32]  # c
    common: JointWeights  # u
    popularity: Popularity
    times: PublishTimes
    half_life: float
    clock: PooledSum  # in half-lives
    faded: Floats  # the level that every b has reached
    query: Floats  # Wx + c of the request at hand
    inputs: Floats

    def set_request(self, x: Records, user: int) -> None:
        """Work out what all arms share in a request."""
        self.common.find_mean()
        for i in range(WIDTH):
            self.query[i] = 0.0
        for cell in x:
            weights, value = self.contexts.mean[cell.column], _tamed(cell.value)
            for i in range(WIDTH):
                self.query[i] += value * weights[i]
        for i in range(FEATURE_WIDTH if user != NO_USER else 0):
            self.query[i] += self.users[user, _MEAN, i]

    def shared_logit(self) -> float:
        """Return the part of a top slot's logit that no arm bears on, after `set_request`."""
        u, users = self.common.mean, self.popularity.users.total[0]
        shift = (1 + u[_POPULARITY]) * self.popularity.log_users()
        return float(u[_CONSTANT] + u[_HAS_INTERACTIONS] * (users > 0) - shift)

    def arm_logit(self, arm: int, time: float) -> float:
        """Return the rest of it."""
        u = self.common.mean
        logit = self.bias.mean[arm, 0] + (1 + u[_POPULARITY]) * self.popularity.log_odds[arm]
        age = time - self.times.published[arm]
        if age < math.inf:  # and so not NaN
            for k in range(3):
                logit += u[_HOURS + k] * _AGE_SCALES[k] / (_AGE_SCALES[k] + max(0.0, age))
        return float(logit + dot(self.vectors[arm], self.query))

    def logit_inputs(self, arms: Ints, time: float) -> list[NDArray[Any]]:
        """Return the columns which, times `logit_weights`, give `arm_logit`. The first is b."""
        ages, scales = time - self.times.published[arms, None], np.array(_AGE_SCALES)
        freshness = np.where(ages < math.inf, scales / (scales + np.maximum(0, ages)), 0.0)
        popularity = self.popularity.log_odds[arms, None]
        return [self.bias.mean[arms], popularity, freshness, self.vectors[arms]]

    def logit_weights(self) -> Floats:
        u = self.common.mean
        return np.concatenate([(1.0, 1 + u[_POPULARITY]), u[_HOURS : _MONTHS + 1], self.query])

    def fit_reward(self, observation: Observation, reward: float, weight: float) -> float:
        """Learn, and return μ as it was before. `weight` holds for what all users share."""
        x, user, arm = observation.x, observation.user, observation.arm
        self.set_request(x, user)
        self.set_inputs(arm, observation.position, observation.time)
        a, one, u = self.vectors[arm], self.inputs[:1], self.common.mean
        score = self.shared_logit() + self.arm_logit(arm, observation.time)
        score += u[_BELOW_TOP] * self.inputs[_BELOW_TOP] + u[_DEPTH] * self.inputs[_DEPTH]

        of_common, of_bias = (
            self.common.joint_variance(self.inputs),
            1 / self.bias.precision[arm, 0],
        )
        variance = of_common + of_bias + self.user_variance(user, arm)
        for cell in x:
            variance += _tamed(cell.value) ** 2 * self.contexts.row_variance(cell.column, a)
        step = _step_to_mode(score, variance, reward)
        after = sigmoid(score + variance * step)
        slope = after * (1 - after)

        # To each weight, the doubt about all the others is noise.
        curvature = slope / (1 + slope * variance)
        self.update_user(user, arm, step, curvature)
        step, curvature = weight * step, weight * curvature
        for cell in x:
            value = _tamed(cell.value)
            self.contexts.limit_precision(cell.column)
            self.contexts.update_row(cell.column, a, step * value, curvature * value**2)
        self.bias.limit_precision(arm)
        self.bias.update_row(arm, one, step, weight * slope / (1 + slope * (variance - of_bias)))
        curvature = weight * slope / (1 + slope * (variance - of_common))
        self.common.update_jointly(self.inputs, step, curvature)
        return sigmoid(score)

    def advance_clock(self, reward: float) -> None:
        arms = len(self.vectors)
        self.clock.add(0, reward / (self.half_life * arms))
        level = stepped(self.clock.total[0])
        for arm in range(arms if level > self.faded[0] else 0):
            self.bias.fade_row(arm, level)
        self.faded[0] = level

    def fit_interaction(self, user: int, arm: int, usual: float) -> None:
        """Move a user towards the features of an arm that this share of the users took."""
        liking = dot(self.users[user, _MEAN], self.vectors[arm])
        chance = sigmoid(math.log(usual / (1 - usual)) + liking)
        self.update_user(user, arm, 1 - chance, max(0.05, chance * (1 - chance)))

    def set_inputs(self, arm: int, position: int, time: float) -> None:
        inputs, age = self.inputs, time - self.times.published[arm]
        inputs[_CONSTANT] = 1.0
        inputs[_HAS_INTERACTIONS] = self.popularity.users.total[0] > 0
        inputs[_POPULARITY] = self.popularity.log_odds[arm] - self.popularity.log_users()
        inputs[_BELOW_TOP], inputs[_DEPTH] = position > 0, math.log(1 + position)
        for k in range(3):
            scale = _AGE_SCALES[k]
            inputs[_HOURS + k] = scale / (scale + max(0.0, age)) if age < math.inf else 0.0

    def user_variance(self, user: int, arm: int) -> float:
        variance = 0.0
        for i in range(FEATURE_WIDTH):
            added = 0.0 if user == NO_USER else self.users[user, _ADDED_PRECISION, i]
            variance += self.vectors[arm, i] ** 2 / (1 / _USER_VARIANCE + added)
        return variance

    def update_user(self, user: int, arm: int, step: float, curvature: float) -> None:
        for i in range(FEATURE_WIDTH if user != NO_USER else 0):
            own, feature = self.users[user], self.vectors[arm, i]
            own[_MEAN, i] += step * feature / (1 / _USER_VARIANCE + own[_ADDED_PRECISION, i])
            own[_ADDED_PRECISION, i] += curvature * feature**2

    def rebuild(self, totals: "FeatureModel", arms: Ints, catalogue: "Catalogue") -> None:
        ids, features = catalogue.arms.ids_of(arms), catalogue.arms.features
        self.vectors[arms, :FEATURE_WIDTH] = feature_vectors([features.get(i, {}) for i in ids])
        self.vectors[arms, FEATURE_WIDTH:] = _ID_LENGTH * id_vectors(ids, 0)
        shares, users = catalogue.factors.shares(ids), catalogue.factors.users()
        known = np.minimum(_MOST_HISTORY_PRECISION, users * shares * (1 - shares))
        self.bias.set_rows(arms, totals.bias, 1 / _ARM_VARIANCE + known, 0.0)
        self.contexts.set_rows(slice(None), totals.contexts, 1 / _CONTEXT_VARIANCE, 0.0)
        level = stepped(self.clock.total[0])
        is_later, self.faded[0] = level > self.faded[0], level
        self.bias.fade_rows(np.flatnonzero(self.bias.prior_precision) if is_later else arms, level)


def feature_model() -> FeatureModel:
    return FeatureModel(
        vectors=derived(ARMS, WIDTH, dtype=np.float32),
        bias=independent_weights(ARMS, 1),
        contexts=independent_weights(COLUMNS, WIDTH),
        users=local(USERS, 2, FEATURE_WIDTH, dtype=np.float32),
        common=joint_weights(_COMMON_VARIANCES),
        popularity=popularity(),
        times=publish_times(),
        half_life=_HALF_LIFE_REWARDS,
        clock=pooled(1),
        faded=derived(1),
        query=scratch(WIDTH),
        inputs=scratch(len(_COMMON_VARIANCES)),
    )
