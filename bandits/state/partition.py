"""All that belongs to one partition: its users, its join, and each policy's state."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import chain
from numbers import Real
from typing import Any, NamedTuple

import msgspec
import numpy as np

from evenhand.bandits.catalogue.candidates import NO_ROWS, select_candidates
from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.inputs.rewards import Reward, rewards_by_slot
from evenhand.bandits.inputs.rules import Rules
from evenhand.bandits.join.pending_decision import PendingDecision
from evenhand.bandits.join.reward_join import JoinState, RewardJoin
from evenhand.bandits.kernels.batches import UNCOUNTED
from evenhand.bandits.numeric.layout import ArrayKind, Ints
from evenhand.bandits.numeric.stored_array import StoredArray
from evenhand.bandits.policies.base import NO_USER
from evenhand.bandits.state.blocked_arms import BlockedArms
from evenhand.bandits.state.model_registry import ModelRegistry
from evenhand.bandits.state.policy_partition import PolicyPartition, Propensities

Blocks = dict[str, dict[str, StoredArray]]  # by policy label, then by path


class PrivateState(msgspec.Struct):
    """What only the partition's owner needs: all of it, or what changed."""

    new_users: list[str | None]  # in the order of their rows; None for one who was forgotten
    arrays: Blocks
    join: JoinState


class RuledChoice(NamedTuple):
    propensities: Propensities
    blocked: Ints  # the rows that the user's own history ruled out
    shortlist: Ints  # none, if the policy chose among all that the rules left


class Partition:
    def __init__(
        self,
        registry: ModelRegistry,
        join: RewardJoin,
        number: int = 0,
        seed: int | None = None,
        labels: Iterable[str] | None = None,
    ) -> None:
        """Serve the policies with these `labels`; by default, all in the registry."""
        self.registry = registry
        self.join = join
        self.number = number
        self.users: dict[str, int] = {}
        self.policies = {
            label: PolicyPartition(registry.models[label], number, seed)
            for label in labels or registry.models
        }
        self._names: list[str | None] = []
        self._names_saved = 0
        self._blocked_arms = BlockedArms()

    @property
    def user_rows(self) -> int:
        """The row that the next new user will get."""
        return len(self._names)

    def row_of(self, user: str | None) -> int:
        """Return a user's row, which is added if they are new."""
        if user is None:
            return NO_USER
        row = self.users.get(user)
        if row is None:
            row = self.users[user] = len(self._names)
            self._names.append(user)
        return row

    def choose(
        self,
        rounds: Sequence[PendingDecision],
        slots: Sequence[int],
        eligible: Sequence[bytes | None],
    ) -> list[Propensities]:
        """Give arms to prepared rounds of one policy. They are not open until `join.open`."""
        policy = self.policies[rounds[0].policy]
        if len(rounds) == 1:
            return [policy.choose_one(rounds[0], slots[0], eligible[0] or b"")]
        policy.reserve(len(self._names), 0, sum(slots))
        return policy.choose(rounds, slots, [rows or b"" for rows in eligible])

    def choose_by_rules(
        self, round_: PendingDecision, slots: int, eligible: bytes | None, rules: Rules
    ) -> RuledChoice:
        """Choose for one round, among the arms that the rules leave, or a shortlist of them."""
        catalogue, policy = self.registry.catalogue, self.policies[round_.policy]
        rows = None if eligible is None else np.frombuffer(eligible, np.int64)
        blocked = self._blocked(round_.user, rules)
        policy.reserve(len(self._names))
        round_.request_time = rules.time
        search = partial(policy.shortlist, round_, slots)
        candidates = select_candidates(catalogue, rows, slots, rules, blocked, search)
        pinned, others, length, is_shortlist = candidates
        if length < slots:
            policy.count_short_row(length)
        packed = pinned.tobytes() + others.tobytes()
        propensities = policy.choose_one(round_, length, packed, len(pinned))
        return RuledChoice(propensities, blocked, others if is_shortlist else NO_ROWS)

    def adopt(self, round_: PendingDecision) -> None:
        """Count a round that a former owner chose as shown, and as awaiting its reward."""
        self.count_shows(round_, 1)
        self.policies[round_.policy].add_pending(round_, 1)

    def observe(self, users: Sequence[str], arms: Ints) -> int:
        """Teach every policy that each user took the arm in that row. Return how many were new."""
        rows = np.fromiter(map(self.row_of, users), np.int64, len(users))
        is_new = np.zeros(len(rows), np.bool_)
        for policy in self.policies.values():
            policy.reserve(len(self._names), interactions=len(rows))
            is_new |= policy.observe(rows, arms)
        return int(np.count_nonzero(is_new))

    def allowed_rows(self, user: int, eligible: Ints | None, rules: Rules) -> Ints:
        """Return every row that the rules leave, for a policy that chooses outside the kernels."""
        blocked = self._blocked(user, rules)
        return select_candidates(self.registry.catalogue, eligible, 1, rules, blocked).others

    def count_shows(self, round_: PendingDecision, shows: int) -> None:
        """Count a round that was chosen elsewhere, or with -1 give back one that was not shown."""
        policy = self.policies[round_.policy]
        policy.reserve(len(self._names), 0, len(round_.arms))
        policy.add_shows(round_.user, policy.shown_rows(round_), shows)

    def note_rewards(self, round_: PendingDecision) -> None:
        """Let `skip_rewarded` know of what a round has earned, though it has yet to settle."""
        if round_.user != NO_USER and max(round_.rewards, default=0) > round_.default_reward:
            policy = self.policies[round_.policy]
            policy.reserve(len(self._names), 0, len(round_.arms))
            earned = zip(policy.shown_rows(round_), round_.rewards, strict=True)
            rows = [row for row, reward in earned if reward > round_.default_reward]
            policy.add_shows(round_.user, rows, 0, is_rewarded=True)

    def learn(self, ended: Sequence[PendingDecision], period: int = 0) -> None:
        """Learn from rounds that the join has ended, and count them in `period`."""
        default = self.join.config.default_reward
        if len(ended) == 1 and (round_ := ended[0]).active:
            self.policies[round_.policy].learn_one(round_, period, default)
            return
        by_policy: dict[str, list[PendingDecision]] = defaultdict(list)
        for round_ in ended:
            if round_.active:
                by_policy[round_.policy].append(round_)
            else:
                self.count_shows(round_, -1)
                self.policies[round_.policy].add_pending(round_, -1)
        for label, batch in by_policy.items():
            policy = self.policies[label]
            policy.reserve(len(self._names), len(batch), len(batch) * policy.model.positions)
            policy.learn(batch, period, default)

    def logged_round(
        self,
        label: str,
        user: str | None,
        x: bytes,
        arms: Sequence[str],
        propensities: Any,
        reward: Reward,
    ) -> PendingDecision:
        """Describe a round from a log, for `learn_logged`. Its arms must be in the catalogue."""
        propensities = [None] * len(arms) if propensities is None else propensities
        one_each = isinstance(propensities, list | tuple) and len(propensities) == len(arms)
        if not one_each or not all(map(_is_propensity, propensities)):
            raise InvalidInput("propensities must give each arm null or a number in (0, 1]", "arms")
        rewards = rewards_by_slot(reward, arms, self.join.config.default_reward)
        picks = self.policies[label].picks_for(arms, propensities)
        round_ = PendingDecision(label, self.row_of(user), x, arms=tuple(arms), picks=picks)
        round_.rewards, round_.catalogue = rewards, self.registry.catalogue.version
        return round_

    def learn_logged(self, rounds: Sequence[PendingDecision]) -> None:
        """Learn from rounds that were served elsewhere, which the measures therefore leave out."""
        self.learn(rounds, UNCOUNTED)

    def forget(self, users: Mapping[str, int], unlearned: Iterable[PendingDecision] = ()) -> None:
        """Erase each user as of a time.

        Their rounds from before then, open or settled but `unlearned`, go on without a user.
        """
        erased = {self.users.pop(user): user for user in users if user in self.users}
        for row in erased:
            self._names[row] = None
            for policy in self.policies.values():
                policy.forget(row)
        for round_ in chain(self.join.rounds.values(), unlearned) if erased else ():
            if isinstance(round_, PendingDecision) and (user := erased.get(round_.user)):
                round_.user = self.row_of(user if round_.time > users[user] else None)
                self.count_shows(round_, 1)  # one from after that time was erased with the rest
                self.note_rewards(round_)

    def has_changed(self) -> bool:
        """Say whether a dump would hold anything new, other than the join's counters."""
        return self.join.has_changed() or any(each.has_changed() for each in self.policies.values())

    def dump(
        self, all_sums: bool, all_private: bool, sparse: bool = False
    ) -> tuple[Blocks, PrivateState]:
        """Return the sums and the rest: everything, or what changed since the last dump."""
        policies = self.policies.items()
        sums = {
            label: policy.dump(ArrayKind.SUMMED, all_sums, sparse) for label, policy in policies
        }
        private = PrivateState(
            new_users=self._names[0 if all_private else self._names_saved :],
            arrays={
                label: policy.dump(ArrayKind.LOCAL, all_private, sparse)
                for label, policy in policies
            },
            join=self.join.dump(all_private),
        )
        self._names_saved = len(self._names)
        for policy in self.policies.values():
            policy.mark_saved()
        return sums, private

    def load_sums(self, sums: Mapping[str, Mapping[str, StoredArray]]) -> None:
        """Take dumped sums, in order. The models need a `refresh` afterwards."""
        for label, blocks in sums.items():
            self.policies[label].model.replace_sums(self.number, blocks)

    def load_private(self, private: PrivateState) -> None:
        for row, user in enumerate(private.new_users, len(self._names)):
            if user is not None:
                self.users[user] = row
        self._names += private.new_users
        self._names_saved = len(self._names)
        for label, blocks in private.arrays.items():
            self.policies[label].load(blocks)
        self.join.load(private.join)

    def clear_reused(self, version: int) -> None:
        """After loading what was stored at this version of the catalogue, catch up with it."""
        for policy in self.policies.values():
            policy.model.clear_reused(self.number, version)
            policy.clear_reused(version)

    def _blocked(self, user: int, rules: Rules) -> Ints:
        arms = len(self.registry.catalogue.arms.ids)
        return self._blocked_arms.of(user, rules, self.policies.values(), arms)


def _is_propensity(value: Any) -> bool:
    return value is None or (isinstance(value, Real) and 0 < float(value) <= 1)
