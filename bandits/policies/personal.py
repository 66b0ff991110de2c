"""The shared model as a prior, corrected by each user's own history."""

import math
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from evenhand.bandits.numeric.layout import ARMS, Floats, Ints, Records, scratch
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
from evenhand.bandits.policies.components.history import UserHistory, history
from evenhand.bandits.policies.components.pooled import ArmMeans, PooledSum, means, pooled
from evenhand.bandits.policies.components.ridge import LinearPolicy, Ridge

# What is kept for a user and an arm. The first two are n and D, which fade; the others are the
# plain record, which is only ever shown.
EVIDENCE, SURPRISE, PLAYS, REWARD = range(4)

_REPEATED, _VANISHED = range(2)
_PRIOR_PLAYS = 2.0  # the weight of a first guess: at an arm's mean, and at κ
_LEAST_TRUST = 0.2


class Personal(Policy, frozen=True, kw_only=True):
    """Choose the arm with the highest p + (D + κ·α·s)/(κ + n).

    p is the estimate of a model that all users share, and s its standard error. n counts this
    user's plays of the arm, and D sums their surprises, reward − p. The trust κ is the number of
    plays that the shared model is worth. It is learned from how much of a surprise comes again
    at the next play: under 1 if users always answer alike, and hundreds if clicks are rare.

    Parameters
    ----------
    alpha
        The width α of the bonus, in standard errors. For an arm with 1/m of an even share of the
        plays it grows by √(1 + ln m), so that early bad luck cannot shut an arm out for good.
    memory
        A user's n and D fade over memory·(1 + κ) of their visits.
    """

    alpha: NonNegative = 0.9
    memory: Annotated[float, Meta(ge=1, le=1e9)] = 10.0

    def state_layout(self, partitions: int) -> "PersonalState":
        return PersonalState(
            alpha=self.alpha,
            memory=self.memory,
            ridge=LinearPolicy().regression(),
            means=means(),
            earned=pooled(1),
            surprises=pooled(2),
            history=history(4),
            rows=scratch(ARMS, dtype=np.int32),
        )


@policy_state
class PersonalState(NamedTuple):
    alpha: float
    memory: float
    ridge: Ridge
    means: ArmMeans
    earned: PooledSum  # over all arms
    surprises: PooledSum  # how much of them was _REPEATED, and how much _VANISHED
    history: UserHistory
    rows: Ints  # the visitor's record for each arm; zeros between visits

    def reward_rate(self) -> float:
        return float((self.earned.total[0] + 1) / (self.means.rounds.total[0] + 2))

    def trust(self) -> float:
        """Solve for κ in E[next surprise] = D/(κ + n), by the method of moments."""
        repeated, vanished = self.surprises.total[_REPEATED], self.surprises.total[_VANISHED]
        ratio = (vanished + _PRIOR_PLAYS) / (max(0.0, repeated) + _PRIOR_PLAYS)
        return float(max(_LEAST_TRUST, ratio))

    def prior(self, arm: int, x: Records, rate: float) -> tuple[float, float, float]:
        """Return p and s, and the share of p that comes from the regression.

        Context is expected to move a reward rate by about its own size, so the regression counts
        once its error is smaller than that. Until then, the arm's overall mean stands in.
        """
        plays = self.means.plays.total[arm] + _PRIOR_PLAYS
        mean = (self.means.rewards.total[arm] + _PRIOR_PLAYS * rate) / plays
        noise, leverage = rate * (1 - rate), self.ridge.variance(arm, x)
        share = rate**2 / (rate**2 + noise * leverage)
        error = math.sqrt(noise * (share * leverage + (1 - share) / plays))
        # The ridge pulls its intercept towards 0, which would shut out a new arm where rewards
        # are common. This is the same regression, pulled towards the overall rate.
        fitted, pull = self.ridge.estimate(arm, x), self.ridge.inverse[arm, 0]
        for cell in x:
            fitted += rate * self.ridge.penalty * pull[cell.column] * cell.value
        return mean + share * (fitted - mean), error, share

    def score(self, request: Request, index: Floats) -> None:
        rate, trust = self.reward_rate(), self.trust()
        even_plays = self.means.rounds.total[0] / request.offered
        self.mark_rows(request.user, True)
        for i, arm in enumerate(request.arms):
            estimate, error, _ = self.prior(arm, request.x, rate)
            neglect = even_plays / (self.means.plays.total[arm] + 1)
            bonus = self.alpha * error * math.sqrt(1 + math.log(max(1.0, neglect)))
            if self.rows[arm]:
                own = self.history.values[self.rows[arm]]
                bonus = (own[SURPRISE] + trust * bonus) / (trust + own[EVIDENCE])
            index[i] = estimate + bonus
        self.mark_rows(request.user, False)

    def mark_rows(self, user: int, marked: bool) -> None:
        row = 0 if user == NO_USER else self.history.first[user]
        while row:
            self.rows[self.history.arm[row]] = row if marked else 0
            row = self.history.following[row]

    def learn(self, observation: Observation) -> None:
        weight = 1.0 if observation.user == NO_USER else self.remember(observation)
        self.ridge.fit(observation.arm, observation.x, observation.reward, weight)
        self.means.observe(observation.arm, observation.reward, weight)
        self.earned.add(0, weight * observation.reward)

    def explain(self, request: Request, index: Floats) -> list[ArmEstimate]:
        rate, trust, records = self.reward_rate(), self.trust(), self.history_by_arm(request.user)
        estimates = []
        for arm in request.arms:
            estimate, _, share = self.prior(arm, request.x, rate)
            if (own := records.get(arm)) is not None:
                estimate += own[SURPRISE] / (trust + own[EVIDENCE])
            estimates.append(ArmEstimate(float(estimate), share * self.ridge.theta[arm]))
        return estimates

    def user_records(self, user: int) -> UserRecords:
        records = self.history_by_arm(user).items()
        return {arm: (int(own[PLAYS]), float(own[REWARD])) for arm, own in records}

    def history_by_arm(self, user: int) -> dict[int, Floats]:
        records, row = {}, 0 if user == NO_USER else self.history.first[user]
        while row:
            records[int(self.history.arm[row])] = self.history.values[row]
            row = self.history.following[row]
        return records

    def remember(self, observation: Observation) -> float:
        """Update the user's history, and return how much the observation says about other users."""
        history, trust = self.history, self.trust()
        surprise = (
            observation.reward - self.prior(observation.arm, observation.x, self.reward_rate())[0]
        )
        own = history.values[history.record(observation.user, observation.arm)]
        evidence, earlier = own[EVIDENCE], own[SURPRISE]
        lean = earlier / (1 + evidence)
        self.surprises.add(_REPEATED, lean * surprise)
        self.surprises.add(_VANISHED, lean * (earlier - evidence * surprise))

        kept, row = 1 - 1 / (self.memory * (1 + trust)), history.first[observation.user]
        while row:
            history.values[row, EVIDENCE] *= kept
            history.values[row, SURPRISE] *= kept
            row = history.following[row]
        own[EVIDENCE] += 1
        own[SURPRISE] += surprise
        own[PLAYS] += 1
        own[REWARD] += observation.reward
        # n plays by one user are worth n(κ + 1)/(κ + n) independent ones; this is the step.
        return float(trust * (trust + 1) / ((trust + evidence) * (trust + evidence + 1)))
