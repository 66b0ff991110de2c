"""One policy in one partition: its arrays, the kernels bound to them, and what has changed."""

import math
from array import array
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import chain
from struct import Struct

import numpy as np

from evenhand.bandits.join.pending_decision import PendingDecision
from evenhand.bandits.kernels.batches import Slot, choose_batch, learn_batch, pack_head, score_one
from evenhand.bandits.kernels.slot_selector import SlotSelector, pick_dtype
from evenhand.bandits.metrics.measures import PartitionCounts, UnservedRule
from evenhand.bandits.metrics.tallies import LIFETIME, TALLIES, RoundTallies, read_counts
from evenhand.bandits.numeric.blocks import ArrayBlock
from evenhand.bandits.numeric.draws import RandomDraws
from evenhand.bandits.numeric.jit import specialise
from evenhand.bandits.numeric.layout import (
    ARMS,
    PAIRS,
    USERS,
    ArrayKind,
    Arrays,
    ArraySpec,
    Axis,
    Floats,
    Ints,
    allocate,
    bind,
    described,
    local,
    walk,
)
from evenhand.bandits.policies.components.history import UserHistory
from evenhand.bandits.state.model import Model

Propensities = tuple[float | None, ...]

_COMMON = described(TALLIES, "tallies") | {"draws": local(1, dtype=np.uint64)}


class PolicyPartition:
    """Runs the kernels on a model, and holds what only this partition knows of it."""

    def __init__(self, model: Model, partition: int, seed: int | None) -> None:
        model.clear(partition)
        self.model = model
        self.changed = False  # since the last snapshot
        self._sums = model.sums[partition]
        self._own: Arrays = {}
        self._sizes = {USERS: 0, PAIRS: 0}
        self._user_rows = 0  # a copy of one of those, as looking up an Enum is slow
        self._spare_pairs = 0
        self._pick = pick_dtype(model.spec.policy.memo_words())
        self._pick_fields = Struct(f"<i4xd{self._pick.itemsize - 16}x")  # arm and propensity
        self._bind()
        self._own["draws"][:] = np.random.SeedSequence(
            None if seed is None else [seed, partition]
        ).generate_state(1, np.uint64)

    def bound_slots(self) -> list[Slot]:
        """Return what the kernels need, by position. It is good until anything grows."""
        if self._version != self.model.version:
            self._bind()
        return self._slots

    @property
    def tallies(self) -> RoundTallies:
        self.bound_slots()
        return self._tallies

    def reserve(self, users: int, observations: int = 0) -> None:
        """Make room for this many users in all, and for the records of this many more
        observations.
        """
        if users > self._user_rows:
            self._enlarge(USERS, users)
        if self._histories:
            if observations > self._spare_pairs:
                used = 1 + max(int(history.used[0]) for history in self._histories)
                self._enlarge(PAIRS, used + observations)
                self._spare_pairs = self._sizes[PAIRS] - used
            self._spare_pairs -= observations

    def choose(
        self, rounds: Sequence[PendingDecision], slots: Sequence[int], eligible: Sequence[bytes]
    ) -> list[Propensities]:
        """Give each round its arms, and return their propensities."""
        users, xs = [round_.user for round_ in rounds], [round_.x for round_ in rounds]
        heads = b"".join(map(pack_head, users, slots, map(len, xs), map(len, eligible)))
        size, end = self._pick.itemsize, 0
        out, batch = bytearray(sum(slots) * size), (heads, b"".join(xs), b"".join(eligible))
        for slot in self._slots_for(max(slots)):
            self._choose(slot, *batch, out)
        picks = bytes(out)
        return [
            self._assign(round_, picks[end : (end := end + count * size)])
            for round_, count in zip(rounds, slots, strict=True)
        ]

    def choose_one(self, round_: PendingDecision, slots: int, eligible: bytes) -> Propensities:
        """As `choose`, without the cost of gathering a batch."""
        head = pack_head(round_.user, slots, len(round_.x), len(eligible))
        out = bytearray(slots * self._pick.itemsize)
        for slot in self._slots_for(slots):
            self._choose(slot, head, round_.x, eligible, out)
        return self._assign(round_, bytes(out))

    def propensities(self, picks: bytes) -> Propensities:
        return tuple(None if math.isnan(p) else p for _, p in self._pick_fields.iter_unpack(picks))

    def picks_for(self, arms: Sequence[str], propensities: Sequence[float | None]) -> bytes:
        """Pack a choice that was made elsewhere, of which a log says only this much."""
        picks = np.zeros(len(arms), self._pick)
        picks["arm"] = picks["own"] = [self.model.catalogue.index[arm] for arm in arms]
        picks["propensity"] = picks["chance"] = [p or math.nan for p in propensities]
        return picks.tobytes()

    def learn(self, rounds: Sequence[PendingDecision], period: int) -> None:
        """Learn from settled rounds, and count them in `period` unless it is UNCOUNTED."""
        heads = b"".join([pack_head(r.user, len(r.arms), len(r.x), 0) for r in rounds])
        xs, picks = b"".join([r.x for r in rounds]), b"".join([r.picks for r in rounds])
        rewards = array("d", chain.from_iterable([r.rewards for r in rounds])).tobytes()
        longest = 1 if len(rewards) == 8 * len(rounds) else max(len(r.arms) for r in rounds)
        for slot in self._slots_for(longest):
            self._learn(slot, self._tallies, heads, xs, picks, rewards, period)
        self.model.rebuild_flagged()

    def learn_one(self, round_: PendingDecision, period: int) -> None:
        """As `learn`, without the cost of gathering a batch."""
        slots, rewards = len(round_.arms), array("d", round_.rewards).tobytes()
        head = pack_head(round_.user, slots, len(round_.x), 0)
        for slot in self._slots_for(slots):
            self._learn(slot, self._tallies, head, round_.x, round_.picks, rewards, period)
        self.model.rebuild_flagged()

    def consider(
        self, x: bytes, user: int, eligible: Ints, memo: Ints | None = None
    ) -> tuple[Floats, Floats]:
        """Return each eligible arm's index and chance at the top of a list.

        Changes nothing but `memo`, if one is given, in which the policy leaves its note.
        """
        slot, word = self.bound_slots()[0], self._own["draws"][0]
        self._score(slot, x, user, eligible, self.blank_memo() if memo is None else memo)
        self._own["draws"][0] = word
        selector, count = slot.selector, len(eligible)
        return selector.indices[:count].copy(), selector.chances[:count].copy()

    def blank_memo(self) -> Ints:
        return np.zeros(self._pick["memo"].shape, np.int64)

    def counts(
        self, unserved: UnservedRule, period: int = LIFETIME, others: tuple[int, float] = (0, 0.0)
    ) -> PartitionCounts:
        counts = read_counts(self.tallies, period, unserved, others)
        if period == LIFETIME:
            counts.member_rounds = self.model.spec.policy.member_rounds(
                self._slots[0].selector.state
            )
        return counts

    def forget(self, user: int) -> None:
        """Zero all that is held about a user. Their rows are not used again."""
        self.reserve(user + 1)
        self.bound_slots()
        for path, layout in self._layout(ArrayKind.LOCAL).items():
            if layout.axes[0] is USERS:
                self._own[path][user] = 0
        for history in self._histories:
            theirs = history.owner == user
            for column in (history.values, history.arm, history.following, history.owner):
                column[theirs] = 0

    def dump(self, kind: ArrayKind, everything: bool) -> dict[str, ArrayBlock]:
        """Copy the stored arrays of one kind: all of them, or what changed since `mark_saved`."""
        if not (everything or self.changed):
            return {}
        users, arms = self.tallies.changed_users, self.tallies.changed_arms
        rows = {USERS: np.flatnonzero(users), ARMS: np.flatnonzero(arms)}
        if self._histories and not everything and kind is ArrayKind.LOCAL and len(users):
            owned = np.logical_or.reduce([users[history.owner] for history in self._histories])
            used = max(int(history.used[0]) for history in self._histories)
            rows[PAIRS] = np.flatnonzero(owned[: used + 1])
        arrays = ChainMap(self._own, self._sums)
        return {
            path: ArrayBlock.of(
                arrays[path], None if everything or not layout.rows else rows.get(layout.rows)
            )
            for path, layout in self._layout(kind).items()
        }

    def mark_saved(self) -> None:
        self.changed = False
        self.tallies.changed_users[:] = self.tallies.changed_arms[:] = False

    def load(self, blocks: Mapping[str, ArrayBlock]) -> None:
        """Take stored local arrays. The sums go to `Model.replace_sums`."""
        self.model.grow_for(blocks)
        self.bound_slots()
        layouts = self._layout(ArrayKind.LOCAL)
        for path, block in blocks.items():
            if (axis := layouts[path].axes[0]) in (USERS, PAIRS) and block.shape[0]:
                self._enlarge(axis, int(block.row_numbers()[-1]) + 1, slack=1)
            block.write_into(self._own[path])
        self._spare_pairs = 0

    def _slots_for(self, slots: int) -> list[Slot]:
        """Return the slots of a list this long, which are about to be used."""
        if slots > self.model.positions:
            self.model.grow(slots)
        if self._version != self.model.version:
            self._bind()
        self.changed = True
        return self._slots[:slots]

    def _assign(self, round_: PendingDecision, picks: bytes) -> Propensities:
        round_.picks, names = picks, self.model.catalogue.arms
        if len(picks) == self._pick_fields.size:
            arm, propensity = self._pick_fields.unpack(picks)
            round_.arms = (names[arm],)
            return (propensity if propensity == propensity else None,)
        round_.arms = tuple(names[arm] for arm, _ in self._pick_fields.iter_unpack(picks))
        return self.propensities(picks)

    @cached_property
    def _choose(self) -> Callable[..., None]:
        return specialise(choose_batch, self._slots[0], b"", b"", b"", bytearray())

    @cached_property
    def _learn(self) -> Callable[..., None]:
        return specialise(learn_batch, self._slots[0], self._tallies, b"", b"", b"", b"", 0)

    @cached_property
    def _score(self) -> Callable[..., None]:
        no_arms = np.zeros(0, np.int64)
        return specialise(score_one, self._slots[0], b"", 0, no_arms, no_arms)

    def _layout(self, *kinds: ArrayKind) -> dict[str, ArraySpec]:
        common = {path: array for path, array in _COMMON.items() if array.kind in kinds}
        return common | self.model.of_kind(*kinds)

    def _enlarge(self, axis: Axis, needed: int, slack: float = 1.25) -> None:
        if needed > self._sizes[axis]:
            self._sizes[axis] = max(64, int(needed * slack))
            self._bind()

    def _bind(self) -> None:
        model, policy = self.model, self.model.spec.policy
        allocate(
            self._own, self._layout(ArrayKind.LOCAL, ArrayKind.SCRATCH), model.sizes | self._sizes
        )
        flags = dict.fromkeys(model.of_kind(ArrayKind.REBUILD_FLAGS), model.rebuild_flags)
        arrays = ChainMap(self._own, self._sums, model.derived, flags)
        arms = model.sizes[ARMS]
        space = (np.zeros(arms), np.zeros(arms), np.zeros(arms, np.int64))
        # Given the draw behind a random index, the chance of each arm is known. With `explore`
        # that chance is never 0, which is all that an unbiased estimate from the log needs.
        knows_propensity = policy.explore > 0 or not policy.is_drawn()
        rules = (policy.explore, policy.list == "ranked", knows_propensity)
        draws, no_picks = RandomDraws(self._own["draws"]), np.zeros(0, self._pick)
        states = [bind(model.state_layout, arrays, str(place)) for place in range(model.positions)]
        self._slots = [
            Slot(SlotSelector(state, position, *rules, draws, *space), model.offered, no_picks)
            for position, state in enumerate(states)
        ]
        self._tallies: RoundTallies = bind(TALLIES, self._own, "tallies")
        self._histories = [node for _, node in walk(tuple(states)) if isinstance(node, UserHistory)]
        self._version, self._user_rows = model.version, self._sizes[USERS]
