"""Several policies behind one label, of which the most useful of late plays each round."""

# ruff: noqa: SIM113 (numba cannot enumerate a tuple of mixed types)

from typing import Any, NamedTuple

import numpy as np
from numba import literal_unroll

from evenhand.bandits.errors import InvalidInput, unknown
from evenhand.bandits.numeric.draws import RandomDraws
from evenhand.bandits.numeric.jit import helper
from evenhand.bandits.numeric.layout import Floats, Ints, scratch
from evenhand.bandits.policies.base import (
    NO_ARM,
    ON_CONTEXT,
    ON_USER,
    ArmEstimate,
    NonNegative,
    Observation,
    Policy,
    Request,
    UserRecords,
    policy_state,
)
from evenhand.bandits.policies.components.criteria import PortfolioCriteria, criteria
from evenhand.bandits.policies.components.member_selector import MemberSelector, member_selector
from evenhand.bandits.policies.components.pooled import PublishedPolicy

# The memo: the member that played, counted from 1, what its choice depended on, and its own memo.
_MEMBER, _DEPENDENCE, _OWN = range(3)


class Portfolio(Policy, frozen=True, kw_only=True):
    """Let the member that has lately done most for a weighted sum of three criteria choose.

    A member also learns from another's round, unless that choice rested on something that it
    cannot see. `linucb` would otherwise take the hits that `personal` owes to knowing a user for
    proof that the arm suits everyone in that context.

    Parameters
    ----------
    accuracy, individual, diversity
        The weights of global accuracy, of individual accuracy and of diversity.
    members
        Names of policies, joined by `+`. Each has its default parameters, but counts pending plays.

    References
    ----------
    Proposed by Gutowski, Amghar, Camp and Chhel (2019), doi:10.1145/3297280.3297440.
    """

    accuracy: NonNegative = 1.0
    individual: NonNegative = 1.0
    diversity: NonNegative = 1.0
    members: str = "linucb+sw-linucb+personal"

    def __post_init__(self) -> None:
        if not (self.accuracy or self.individual or self.diversity):
            raise InvalidInput("one of accuracy, individual and diversity must be above 0")
        self.policies()

    def policies(self) -> dict[str, Policy]:
        from evenhand.bandits.policies import POLICIES  # which lists this class

        known = {name: kind for name, kind in POLICIES.items() if kind is not Portfolio}
        policies: dict[str, Policy] = {}
        for name in map(str.strip, self.members.split("+")):
            if name not in known:
                raise unknown("member", name, known, "policy")
            if name in policies:
                raise InvalidInput(f"members names {name!r} twice", "policy")
            kind = known[name]
            policies[name] = kind(pending=True) if issubclass(kind, PublishedPolicy) else kind()
        return policies

    def state_layout(self, partitions: int) -> "PortfolioState":
        policies = self.policies()
        for name, policy in policies.items():
            if partitions > 1 and not policy.splits:
                problem = f"the member {name!r} needs a single partition, not {partitions}"
                raise InvalidInput(problem, "policy")
        members = tuple(policy.state_layout(partitions) for policy in policies.values())
        return PortfolioState(
            members=members,
            dependences=tuple(policy.dependence() for policy in policies.values()),
            off_policy=tuple(policy.off_policy for policy in policies.values()),
            merits=criteria(self.accuracy, self.individual, self.diversity),
            ledger=member_selector(len(members)),
            blank_memo=scratch(1 + self.memo_words(), dtype=np.int64),
        )

    def structure(self) -> dict[str, Any]:
        return {"members": "+".join(self.policies())}

    def is_drawn(self) -> bool:
        # Which member plays is no draw, so a propensity is that member's own.
        return any(policy.is_drawn() for policy in self.policies().values())

    def memo_words(self) -> int:
        return _OWN + max(1, *(policy.memo_words() for policy in self.policies().values()))

    def reads_arm_features(self) -> bool:
        return any(policy.reads_arm_features() for policy in self.policies().values())

    def member_rounds(self, state: Any) -> dict[str, int]:
        return dict(zip(self.policies(), state.ledger.rounds.tolist(), strict=True))


@helper
def _with_memo(request: Request, memo: Ints) -> Request:
    x, user, arms, offered, draws, _, position, time = request
    return Request(x, user, arms, offered, draws, memo, position, time)


@policy_state
class PortfolioState(NamedTuple):
    members: tuple[Any, ...]
    dependences: tuple[int, ...]
    off_policy: tuple[bool, ...]
    merits: PortfolioCriteria  # this name and the next are part of the stored format
    ledger: MemberSelector
    blank_memo: Ints

    def score(self, request: Request, index: Floats) -> None:
        playing = self.ledger.best_member()
        available = ON_USER if self.merits.has_seen(request.user) else ON_CONTEXT
        request.memo[_MEMBER] = playing + 1
        request.memo[_DEPENDENCE] = min(available, self.dependences[playing])
        inner, place = _with_memo(request, request.memo[_OWN:]), 0
        for member in literal_unroll(self.members):
            if place == playing:
                member.score(inner, index)
            place += 1

    def weigh(self, request: Request, index: Floats, chances: Floats) -> None:
        inner, place = _with_memo(request, request.memo[_OWN:]), 0
        for member in literal_unroll(self.members):
            if place == request.memo[_MEMBER] - 1:
                member.weigh(inner, index, chances)
            place += 1

    def chosen(self, request: Request, arm: int) -> None:
        self.ledger.count_choice(request.memo[_MEMBER] - 1)
        self.merits.offered[0] = request.offered
        place = 0
        for member in literal_unroll(self.members):
            own = place == request.memo[_MEMBER] - 1
            member.chosen(_with_memo(request, request.memo[_OWN:] if own else self.blank_memo), arm)
            place += 1

    def add_pending(self, arm: int, amount: float) -> None:
        for member in literal_unroll(self.members):
            member.add_pending(arm, amount)

    def learn(self, observation: Observation) -> None:
        x, user, arm, reward, chance, draws, memo, position, time = observation
        played, place = memo[_MEMBER] - 1, 0
        if played >= 0:
            self.ledger.add_merit(played, self.merits.round_merit(user, arm, reward))
        self.merits.count_round(user, reward)
        for member in literal_unroll(self.members):
            can_learn = self.off_policy[place] and self.dependences[place] >= memo[_DEPENDENCE]
            if played < 0 or place == played or can_learn:
                own_memo = memo[_OWN:] if place == played else self.blank_memo
                seen = Observation(x, user, arm, reward, chance, draws, own_memo, position, time)
                member.learn(seen)
            place += 1

    def interact(self, user: int, arm: int, draws: RandomDraws) -> int:
        other = NO_ARM
        for member in literal_unroll(self.members):
            other = max(other, member.interact(user, arm, draws))
        return other

    def explain(self, request: Request, index: Floats) -> list[ArmEstimate]:
        playing = self.members[request.memo[_MEMBER] - 1]
        estimates: list[ArmEstimate] = playing.explain(
            _with_memo(request, request.memo[_OWN:]), index
        )
        return estimates

    def user_records(self, user: int) -> UserRecords | None:
        by_member = (member.user_records(user) for member in self.members)
        return next((records for records in by_member if records is not None), None)
