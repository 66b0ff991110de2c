"""All that belongs to one partition: its users, its join, and its part of each policy."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from numbers import Real
from typing import Any

import msgspec

from evenhand.bandits.batches import UNCOUNTED
from evenhand.bandits.blocks import Block
from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.join import Join, JoinState
from evenhand.bandits.layout import Kind
from evenhand.bandits.learner import Learner
from evenhand.bandits.part import Part, Propensities
from evenhand.bandits.policies.base import NO_USER
from evenhand.bandits.rewards import Reward, rewards_by_slot
from evenhand.bandits.round import Round

Blocks = dict[str, dict[str, Block]]  # by policy label, then by path


class Private(msgspec.Struct):
    """What only the partition's owner needs: all of it, or what changed."""

    new_users: list[str | None]  # in the order of their rows; None for one who was forgotten
    arrays: Blocks
    join: JoinState


class Partition:
    def __init__(
        self,
        learner: Learner,
        join: Join,
        number: int = 0,
        seed: int | None = None,
        labels: Iterable[str] | None = None,
    ) -> None:
        """Play the policies with these `labels`; by default, all of the learner's."""
        self.learner = learner
        self.join = join
        self.number = number
        self.users: dict[str, int] = {}
        self.parts = {
            label: Part(learner.models[label], number, seed) for label in labels or learner.models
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
        self, rounds: Sequence[Round], slots: Sequence[int], eligible: Sequence[bytes]
    ) -> list[Propensities]:
        """Give arms to prepared rounds of one policy. They are not open until `join.open`."""
        part = self.parts[rounds[0].policy]
        part.reserve(len(self._names))
        return part.choose(rounds, slots, eligible)

    def choose_one(self, round_: Round, slots: int, eligible: bytes) -> Propensities:
        part = self.parts[round_.policy]
        part.reserve(len(self._names))
        return part.choose_one(round_, slots, eligible)

    def learn(self, settled: Sequence[Round], period: int = 0) -> None:
        """Learn from rounds that the join has settled, and count them in `period`."""
        if len(settled) == 1:
            part = self.parts[settled[0].policy]
            part.reserve(len(self._names), 1)
            part.learn_one(settled[0], period)
            return
        by_policy: dict[str, list[Round]] = defaultdict(list)
        for round_ in settled:
            by_policy[round_.policy].append(round_)
        for label, batch in by_policy.items():
            part = self.parts[label]
            part.reserve(len(self._names), len(batch))
            part.learn(batch, period)

    def logged_round(
        self,
        label: str,
        user: str | None,
        x: bytes,
        arms: Sequence[str],
        propensities: Any,
        reward: Reward,
    ) -> Round:
        """Describe a round from a log, for `teach`. Its arms must be in the catalogue."""
        propensities = [None] * len(arms) if propensities is None else propensities
        one_each = isinstance(propensities, list | tuple) and len(propensities) == len(arms)
        if not one_each or not all(map(_is_propensity, propensities)):
            raise InvalidInput("propensities must give each arm null or a number in (0, 1]", "arms")
        rewards = rewards_by_slot(reward, arms, self.join.terms.default_reward)
        picks = self.parts[label].picks_for(arms, propensities)
        return Round(label, self.row_of(user), x, arms=tuple(arms), picks=picks, rewards=rewards)

    def teach(self, rounds: Sequence[Round]) -> None:
        """Learn from rounds that were served elsewhere, which the measures therefore leave out."""
        self.learn(rounds, UNCOUNTED)

    def forget(self, users: Mapping[str, int], unlearned: Iterable[Round] = ()) -> None:
        """Erase each user as of a time.

        Their rounds from before then, open or settled but `unlearned`, go on without a user.
        """
        erased = {self.users.pop(user): user for user in users if user in self.users}
        for row in erased:
            self._names[row] = None
            for part in self.parts.values():
                part.forget(row)
        for round_ in chain(self.join.rounds.values(), unlearned) if erased else ():
            if isinstance(round_, Round) and (user := erased.get(round_.user)):
                round_.user = self.row_of(user if round_.time > users[user] else None)

    def has_changed(self) -> bool:
        """Say whether a dump would hold anything new, other than the join's counters."""
        return self.join.has_changed() or any(part.changed for part in self.parts.values())

    def dump(self, all_sums: bool, all_private: bool) -> tuple[Blocks, Private]:
        """Return the sums and the rest: everything, or what changed since the last dump."""
        parts = self.parts.items()
        sums = {label: part.dump(Kind.SUMMED, all_sums) for label, part in parts}
        private = Private(
            new_users=self._names[0 if all_private else self._names_saved :],
            arrays={label: part.dump(Kind.LOCAL, all_private) for label, part in parts},
            join=self.join.dump(all_private),
        )
        self._names_saved = len(self._names)
        for part in self.parts.values():
            part.mark_saved()
        return sums, private

    def load_sums(self, sums: Mapping[str, Mapping[str, Block]]) -> None:
        """Take dumped sums, in order. The models need a `refresh` afterwards."""
        for label, blocks in sums.items():
            self.parts[label].model.replace_sums(self.number, blocks)

    def load_private(self, private: Private) -> None:
        for row, user in enumerate(private.new_users, len(self._names)):
            if user is not None:
                self.users[user] = row
        self._names += private.new_users
        self._names_saved = len(self._names)
        for label, blocks in private.arrays.items():
            self.parts[label].load(blocks)
        self.join.load(private.join)


def _is_propensity(value: Any) -> bool:
    return value is None or (isinstance(value, Real) and 0 < float(value) <= 1)
