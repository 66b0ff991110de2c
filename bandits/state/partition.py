"""All that belongs to one partition: its users, its join, and each policy's state."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from numbers import Real
from typing import Any

import msgspec

from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.inputs.rewards import Reward, rewards_by_slot
from evenhand.bandits.join.pending_decision import PendingDecision
from evenhand.bandits.join.reward_join import JoinState, RewardJoin
from evenhand.bandits.kernels.batches import UNCOUNTED
from evenhand.bandits.numeric.blocks import ArrayBlock
from evenhand.bandits.numeric.layout import ArrayKind
from evenhand.bandits.policies.base import NO_USER
from evenhand.bandits.state.model_registry import ModelRegistry
from evenhand.bandits.state.policy_partition import PolicyPartition, Propensities

Blocks = dict[str, dict[str, ArrayBlock]]  # by policy label, then by path


class PrivateState(msgspec.Struct):
    """What only the partition's owner needs: all of it, or what changed."""

    new_users: list[str | None]  # in the order of their rows; None for one who was forgotten
    arrays: Blocks
    join: JoinState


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
        self, rounds: Sequence[PendingDecision], slots: Sequence[int], eligible: Sequence[bytes]
    ) -> list[Propensities]:
        """Give arms to prepared rounds of one policy. They are not open until `join.open`."""
        policy_partition = self.policies[rounds[0].policy]
        policy_partition.reserve(len(self._names))
        return policy_partition.choose(rounds, slots, eligible)

    def choose_one(self, round_: PendingDecision, slots: int, eligible: bytes) -> Propensities:
        policy_partition = self.policies[round_.policy]
        policy_partition.reserve(len(self._names))
        return policy_partition.choose_one(round_, slots, eligible)

    def learn(self, settled: Sequence[PendingDecision], period: int = 0) -> None:
        """Learn from rounds that the join has settled, and count them in `period`."""
        if len(settled) == 1:
            policy_partition = self.policies[settled[0].policy]
            policy_partition.reserve(len(self._names), 1)
            policy_partition.learn_one(settled[0], period)
            return
        by_policy: dict[str, list[PendingDecision]] = defaultdict(list)
        for round_ in settled:
            by_policy[round_.policy].append(round_)
        for label, batch in by_policy.items():
            policy_partition = self.policies[label]
            policy_partition.reserve(len(self._names), len(batch))
            policy_partition.learn(batch, period)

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
        return PendingDecision(
            label, self.row_of(user), x, arms=tuple(arms), picks=picks, rewards=rewards
        )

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
            for policy_partition in self.policies.values():
                policy_partition.forget(row)
        for round_ in chain(self.join.rounds.values(), unlearned) if erased else ():
            if isinstance(round_, PendingDecision) and (user := erased.get(round_.user)):
                round_.user = self.row_of(user if round_.time > users[user] else None)

    def has_changed(self) -> bool:
        """Say whether a dump would hold anything new, other than the join's counters."""
        return self.join.has_changed() or any(
            policy_partition.changed for policy_partition in self.policies.values()
        )

    def dump(self, all_sums: bool, all_private: bool) -> tuple[Blocks, PrivateState]:
        """Return the sums and the rest: everything, or what changed since the last dump."""
        policies = self.policies.items()
        sums = {
            label: policy_partition.dump(ArrayKind.SUMMED, all_sums)
            for label, policy_partition in policies
        }
        private = PrivateState(
            new_users=self._names[0 if all_private else self._names_saved :],
            arrays={
                label: policy_partition.dump(ArrayKind.LOCAL, all_private)
                for label, policy_partition in policies
            },
            join=self.join.dump(all_private),
        )
        self._names_saved = len(self._names)
        for policy_partition in self.policies.values():
            policy_partition.mark_saved()
        return sums, private

    def load_sums(self, sums: Mapping[str, Mapping[str, ArrayBlock]]) -> None:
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


def _is_propensity(value: Any) -> bool:
    return value is None or (isinstance(value, Real) and 0 < float(value) <= 1)
