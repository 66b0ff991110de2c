"""The shared model as a prior, corrected by each user's own history."""

from typing import TYPE_CHECKING, Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from evenhand.bandits.numeric.layout import ARMS, Floats, Ints, local, scratch
from evenhand.bandits.policies.base import (
    NO_USER,
    ArmEstimate,
    NonNegative,
    Observation,
    Policy,
    Request,
    UserRecords,
    policy_state,
)
from evenhand.bandits.policies.components.change_detector import ChangeDetector, change_detector
from evenhand.bandits.policies.components.fading import share_kept, stepped
from evenhand.bandits.policies.components.history import UserHistory, history
from evenhand.bandits.policies.components.personal.recent_fit import RecentFit, recent_fit
from evenhand.bandits.policies.components.personal.shared_model import (
    FadingMeans,
    PlayTimes,
    SharedModel,
    fading_means,
    play_times,
)
from evenhand.bandits.policies.components.personal.user_record import (
    EVIDENCE,
    LEVEL,
    PLAYS,
    RECORD_SIZE,
    REWARD,
    SURPRISE,
    TAUGHT,
    WEIGHT,
    follow_level,
    influence_limit,
    is_set_aside,
    play_weight,
    set_aside,
)
from evenhand.bandits.policies.components.pooled import PooledSum, pooled
from evenhand.bandits.policies.components.reward_scale import RewardSizes, reward_sizes
from evenhand.bandits.policies.components.ridge import LinearPolicy, Ridge

if TYPE_CHECKING:  # or each edit of the catalogue would compile the kernels anew
    from evenhand.bandits.catalogue.catalogue import Catalogue

_REPEATED, _VANISHED = range(2)
_PRIOR_PLAYS = 2.0  # the weight of the first guess at κ
_LEAST_TRUST = 0.2
_TOLERANCE = 0.1  # of the reward rate: predictions that are off by less are no sign of a change


class Personal(Policy, frozen=True, kw_only=True):
    """Choose the arm with the highest p + (D + κ·α·s)/(κ + n).

    p is the estimate of a model that all users share, and s its uncertainty. n counts this
    user's plays of the arm, and D sums their surprises, reward − p. The trust κ is the number of
    plays that the shared model is worth. It is learned from how much of a surprise comes again
    at the next play: under 1 if users always answer alike, and hundreds if clicks are rare.

    Parameters
    ----------
    alpha
        The width α of the bonus. See `shared_model.py` for s.
    memory
        A user's n and D fade over memory·(1 + κ) of their visits.
    adaptive
        Whether the shared model forgets, to follow rewards that change.
    """

    alpha: NonNegative = 0.9
    memory: Annotated[float, Meta(ge=1, le=1e9)] = 10.0
    adaptive: bool = True

    def state_layout(self, partitions: int) -> "PersonalState":
        return PersonalState(
            alpha=self.alpha,
            memory=self.memory,
            adaptive=self.adaptive,
            ridge=LinearPolicy(pending=True).regression(),
            means=fading_means(),
            earned=pooled(1),
            sizes=reward_sizes(),
            recent=recent_fit(),
            times=play_times(),
            changes=change_detector(),
            surprises=pooled(2),
            offered=local(1, dtype=np.int64),
            history=history(RECORD_SIZE),
            rows=scratch(ARMS, dtype=np.int32),
        )


@policy_state
class PersonalState(NamedTuple):
    alpha: float
    memory: float
    adaptive: bool
    ridge: Ridge  # this and the next five are the shared model
    means: FadingMeans
    earned: PooledSum  # over all arms
    sizes: RewardSizes
    recent: RecentFit
    times: PlayTimes
    changes: ChangeDetector
    surprises: PooledSum  # how much of them was _REPEATED, and how much _VANISHED
    offered: Ints  # the number of arms at the latest choice
    history: UserHistory
    rows: Ints  # the visitor's record for each arm; zeros between visits

    def shared_model(self, unit: float) -> SharedModel:
        """Take the unit to assume while nothing has been earned, which changes no choice."""
        scale = self.sizes.reward_scale(self.earned.total[0], self.means.rounds.total[0], unit)
        age = stepped(self.recent.clock.total[0])
        return SharedModel(
            self.ridge,
            self.means,
            self.earned,
            self.sizes,
            self.recent,
            self.times,
            scale,
            age,
            share_kept(0.0, age),
        )

    def trust(self) -> float:
        """Solve for κ in E[next surprise] = D/(κ + n), by the method of moments."""
        repeated, vanished = self.surprises.total[_REPEATED], self.surprises.total[_VANISHED]
        ratio = (vanished + _PRIOR_PLAYS) / (max(0.0, repeated) + _PRIOR_PLAYS)
        return float(max(_LEAST_TRUST, ratio))

    def corrected(self, shared: SharedModel, row: int, trust: float, bonus: float) -> float:
        """Return (D + κ·bonus)/(κ + n) for a row of the history."""
        own = self.history.values[row]
        kept = share_kept(own[LEVEL], self.ridge.level[self.history.arm[row]])
        surprise = kept * own[SURPRISE] * shared.scale.unit
        return float((surprise + trust * bonus) / (trust + kept * own[EVIDENCE]))

    def score(self, request: Request, index: Floats) -> None:
        shared, trust = self.shared_model(1.0), self.trust()
        self.mark_rows(request.user, True)
        self.ridge.write_variances(request.arms, request.x, index)
        for i, arm in enumerate(request.arms):
            estimate = shared.predict(arm, request.x, index[i])
            bonus = self.alpha * shared.optimism(arm, estimate, request.offered)
            if self.rows[arm]:
                bonus = self.corrected(shared, self.rows[arm], trust, bonus)
            index[i] = estimate.reward * shared.pending_discount(arm) + bonus
        self.mark_rows(request.user, False)

    def mark_rows(self, user: int, marked: bool) -> None:
        row = 0 if user == NO_USER else self.history.first[user]
        while row:
            self.rows[self.history.arm[row]] = row if marked else 0
            row = self.history.following[row]

    def chosen(self, request: Request, arm: int) -> None:
        self.offered[0] = request.offered

    def add_pending(self, arm: int, amount: float) -> None:
        self.ridge.pending.add_pending(arm, amount)

    def learn(self, observation: Observation) -> None:
        arm, reward = observation.arm, observation.reward
        shared = self.shared_model(reward if reward else 1.0)
        estimate = shared.predict(arm, observation.x, self.ridge.variance(arm, observation.x))
        expected, weight = estimate.reward, 1.0
        if observation.user != NO_USER:
            trust, row = self.trust(), self.history.record(observation.user, arm)
            follow_level(self.history.values[row], self.ridge.level[arm])
            expected += self.corrected(shared, row, trust, 0.0)
            weight = self.admit(shared, observation, row, reward - estimate.reward)
            self.remember(observation, row, (reward - estimate.reward) / shared.scale.unit, weight)
        if weight and self.adaptive:
            margin = shared.standard_error(estimate) + _TOLERANCE * shared.scale.rate
            if self.is_change(shared, observation, expected - margin, expected + margin):
                shared.drop_past(arm)
            # A shadow never chooses, and nor has a model that is being warmed.
            shared.grow_older(weight, self.offered[0] or len(self.rows))
        if weight:
            shared.add_round(arm, observation.x, reward, weight)

    def is_change(
        self, shared: SharedModel, observation: Observation, low: float, high: float
    ) -> bool:
        arm, reward = observation.arm, observation.reward
        if self.ridge.needs_rebuild[arm]:  # until the batch ends, its predictions are out of date
            return False
        top = max(self.sizes.largest[0], shared.scale.unit, reward)
        level = self.ridge.level[arm]
        return self.changes.has_changed(arm, level, reward / top, low / top, high / top)

    def admit(
        self, shared: SharedModel, observation: Observation, row: int, surprise: float
    ) -> float:
        """Return a round's weight in the shared model. A user who passes their limit has none."""
        own, trust, (unit, _, noise) = self.history.values[row], self.trust(), shared.scale
        if is_set_aside(own, noise / unit**2):
            return 0.0
        weight, largest = play_weight(own, trust), max(self.sizes.largest[0], observation.reward)
        if not largest:  # so far there is no scale to measure a surprise by
            return weight
        taught = own[TAUGHT] + weight * surprise
        limit = influence_limit(own, trust, noise, max(largest, unit))
        if abs(taught) > limit and not self.outweighs_the_rest(observation.user):
            shared.take_back(observation.arm, observation.x, set_aside(own))
            return 0.0
        own[TAUGHT] = taught
        own[WEIGHT] += weight
        return weight

    def outweighs_the_rest(self, user: int) -> bool:
        """Say whether most of the model is this user's, as when one id stands for everybody."""
        weight, row = 0.0, self.history.first[user]
        while row:
            weight += self.history.values[row, WEIGHT]
            row = self.history.following[row]
        return bool(2 * weight > self.means.rounds.total[0])

    def remember(self, observation: Observation, row: int, surprise: float, weight: float) -> None:
        """Update the user's history, and the evidence for κ."""
        history, kept = self.history, 1 - 1 / (self.memory * (1 + self.trust()))
        own = history.values[row]
        lean = weight * own[SURPRISE] / (1 + own[EVIDENCE])
        self.surprises.add(_REPEATED, lean * surprise)
        self.surprises.add(_VANISHED, lean * (own[SURPRISE] - own[EVIDENCE] * surprise))

        other = history.first[observation.user]
        while other:
            history.values[other, EVIDENCE] *= kept
            history.values[other, SURPRISE] *= kept
            other = history.following[other]
        own[EVIDENCE] += 1
        own[SURPRISE] += surprise
        own[PLAYS] += 1
        own[REWARD] += observation.reward

    def rebuild(self, totals: "PersonalState", arms: Ints, catalogue: "Catalogue") -> None:
        self.recent.rebuild_misfits(arms, self.ridge, totals.means.plays.own)

    def explain(self, request: Request, index: Floats) -> list[ArmEstimate]:
        shared, trust, rows = self.shared_model(1.0), self.trust(), self.rows_by_arm(request.user)
        estimates = []
        for arm in request.arms:
            estimate = shared.predict(arm, request.x, self.ridge.variance(arm, request.x))
            own = self.corrected(shared, rows[arm], trust, 0.0) if arm in rows else 0.0
            weights = estimate.share * self.ridge.theta[arm]
            estimates.append(ArmEstimate(float(estimate.reward + own), weights))
        return estimates

    def user_records(self, user: int) -> UserRecords:
        records = {arm: self.history.values[row] for arm, row in self.rows_by_arm(user).items()}
        return {arm: (int(own[PLAYS]), float(own[REWARD])) for arm, own in records.items()}

    def rows_by_arm(self, user: int) -> dict[int, int]:
        rows, row = {}, 0 if user == NO_USER else int(self.history.first[user])
        while row:
            rows[int(self.history.arm[row])] = row
            row = int(self.history.following[row])
        return rows
