"""One policy in one partition: its arrays, the kernels bound to them, and what has changed."""

import math
import sys
from array import array
from collections import ChainMap
from collections.abc import Mapping, Sequence
from itertools import chain, repeat
from struct import Struct

import numpy as np
from numpy.typing import NDArray

from evenhand.bandits.catalogue.arm_table import RowMask
from evenhand.bandits.join.pending_decision import PendingDecision
from evenhand.bandits.kernels.batches import BoundSlot, pack_head
from evenhand.bandits.kernels.slot_kernels import SlotKernels
from evenhand.bandits.kernels.slot_selector import SlotSelector, pick_dtype
from evenhand.bandits.metrics.counts import clear_leaders, read_counts
from evenhand.bandits.metrics.measures import PartitionCounts, UnservedRule
from evenhand.bandits.metrics.shows import SHOW_HISTORY, ShowCounts
from evenhand.bandits.metrics.tallies import LIFETIME, TALLIES, RoundTallies
from evenhand.bandits.numeric.draws import RandomDraws
from evenhand.bandits.numeric.layout import (
    ARMS,
    PAIRS,
    SHOWS,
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
from evenhand.bandits.numeric.native import NativeTree
from evenhand.bandits.numeric.stored_array import StoredArray, nonzero_rows
from evenhand.bandits.policies.base import NO_ARM
from evenhand.bandits.policies.components.history import UserHistory, remove_arms, remove_user
from evenhand.bandits.state.model import Model
from evenhand.bandits.state.shortlist import ArmSearch

Propensities = tuple[float | None, ...]

_MOST_DENSE_ARMS = 20_000
_COMMON = described(TALLIES, "tallies") | described(SHOW_HISTORY, "shows")
_COMMON["draws"] = local(1, dtype=np.uint64)
_COMMON["short_rows"] = local(2, dtype=np.int64)  # shortened by rules, and left empty


def or_nan(time: float | None) -> float:
    return math.nan if time is None else time


class PolicyPartition:
    """Runs the kernels on a model, and holds what only this partition knows of it."""

    def __init__(self, model: Model, partition: int, seed: int | None) -> None:
        model.clear(partition)
        self.model = model
        self.changed = False  # since the last snapshot
        self._sums = model.sums[partition]
        self._own: Arrays = {}
        self._sizes = {USERS: 0, PAIRS: 0, SHOWS: 0}
        self._user_rows = 0  # a copy of one of those, as looking up an Enum is slow
        self._spare_pairs = self._spare_shows = 0
        self._catalogue_version = model.catalogue.version
        self._fills_list = model.spec.policy.fills_list
        self._pick = pick_dtype(model.spec.policy.memo_words())
        self._pick_size: int = self._pick.itemsize
        self._pick_fields = Struct(f"<i4xd{self._pick_size - 16}x")  # arm and propensity
        self._kernels = SlotKernels()
        self._bind()
        self._own["draws"][:] = np.random.SeedSequence(
            None if seed is None else [seed, partition]
        ).generate_state(1, np.uint64)

    def bound_slots(self) -> list[BoundSlot]:
        """Return what the kernels need, by position. It is good until anything grows."""
        if self._version != self.model.version:
            self._bind()
        return self._slots

    @property
    def tallies(self) -> RoundTallies:
        self.bound_slots()
        return self._tallies

    def reserve(
        self, users: int, observations: int = 0, shows: int = 0, interactions: int = 0
    ) -> None:
        """Make room for this many users in all, and for this many more records of each kind."""
        if users > self._user_rows:
            self._enlarge(USERS, users)
        if observations or interactions:
            pairs = observations * self.model.positions if self._fills_list else observations
            pairs, shows = pairs + interactions, shows + interactions
            if pairs > self._spare_pairs:
                self._spare_pairs = self._enlarge_histories(PAIRS, pairs)
            self._spare_pairs -= pairs
        if shows > self._spare_shows:
            self._spare_shows = self._enlarge_histories(SHOWS, shows)
        self._spare_shows -= shows

    def choose(
        self, rounds: Sequence[PendingDecision], slots: Sequence[int], eligible: Sequence[bytes]
    ) -> list[Propensities]:
        """Give each round its arms, and return their propensities."""
        users, xs = [round_.user for round_ in rounds], [round_.x for round_ in rounds]
        sizes = map(len, xs), map(len, eligible)
        heads = b"".join(map(pack_head, users, slots, *sizes, repeat(0), repeat(math.nan)))
        size, end = self._pick_size, 0
        out, batch = bytearray(sum(slots) * size), (heads, b"".join(xs), b"".join(eligible))
        for slot in self._slots_for(max(slots)):
            self._kernels.choose(slot, *batch, out)
        picks = bytes(out)
        self._mark_changed(picks)
        return [
            self._assign(round_, picks[end : (end := end + count * size)])
            for round_, count in zip(rounds, slots, strict=True)
        ]

    def choose_one(
        self, round_: PendingDecision, slots: int, eligible: bytes, pinned: int = 0
    ) -> Propensities:
        """As `reserve` and `choose` for one round, whose first `pinned` eligible arms lead."""
        self.reserve(round_.user + 1, 0, slots)
        x, time = round_.x, math.nan if round_.request_time is None else round_.request_time
        head = pack_head(round_.user, slots, len(x), len(eligible), pinned, time)
        out = bytearray(slots * self._pick_size)
        for slot in self._slots_for(slots):
            self._kernels.choose(slot, head, x, eligible, out)
        if self.model.search:
            self._mark_changed(bytes(out))
        return self._assign(round_, bytes(out))

    def shortlist(self, round_: PendingDecision, slots: int, is_allowed: RowMask) -> Ints | None:
        """Return the allowed rows that are worth scoring, or None if all are to be scored."""
        model, time = self.model, round_.request_time
        if not model.is_searched(is_allowed):
            return None
        model.search = model.search or ArmSearch(model.catalogue.arms)
        slot, seed = self.bound_slots()[0], int(self._own["draws"][0])
        # Scoring any one arm leaves the request's side of the score in the state.
        self.consider(round_.x, round_.user, model.offered[:1], time=time)
        return model.search.shortlist(slot.selector.state, is_allowed, slots, or_nan(time), seed)

    def add_shows(
        self, user: int, arms: Sequence[int], shows: int, is_rewarded: bool = False
    ) -> None:
        """Count shows that no batch has, or with a negative number give them back."""
        counts = self._slots_for(1)[0].tree.shows
        self._kernels.add_shows(counts, user, array("q", arms).tobytes(), float(shows), is_rewarded)

    def add_pending(self, round_: PendingDecision, amount: int) -> None:
        """Count the plays of a round that was chosen elsewhere, or with -1 give them back."""
        picks = self._current_picks(round_)
        for slot in self._slots_for(len(round_.arms)):
            self._kernels.add_pending(slot, picks, float(amount))
        self._mark_changed(picks)

    def observe(self, users: Ints, arms: Ints) -> NDArray[np.bool_]:
        """Learn interactions, and say which were new."""
        is_new = np.zeros(len(users), np.bool_)
        slots = self._slots_for(self.model.instances(self.model.positions))
        if search := self.model.search:  # a policy may learn of more arms than it is given
            is_changed = np.zeros(self.model.rows, np.bool_)
            slots = [
                self._kernels.to_native(slot.tree._replace(changed_arms=is_changed))
                for slot in slots
            ]
        for slot in slots:
            self._kernels.observe(slot, users, arms, is_new)
        if search:
            search.mark_changed(changed := np.flatnonzero(is_changed))
            self._tallies.changed_arms[changed] = True
        return is_new

    def read_shows(
        self, user: int, rewarded: float, totals: Floats, interacted: NDArray[np.bool_]
    ) -> None:
        """Add a user's shows to `totals`, by arm, and `rewarded` for each arm that paid."""
        if user < self._user_rows:
            self._kernels.read_shows(
                self.bound_slots()[0].shows, user, rewarded, totals, interacted
            )

    def shown_rows(self, round_: PendingDecision) -> list[int]:
        """Return the row of each arm of a round, or NO_ARM for one that has been removed since."""
        return [arm for arm, _ in self._pick_fields.iter_unpack(self._current_picks(round_))]

    def propensities(self, picks: bytes) -> Propensities:
        return tuple(None if math.isnan(p) else p for _, p in self._pick_fields.iter_unpack(picks))

    def picks_for(self, arms: Sequence[str], propensities: Sequence[float | None]) -> bytes:
        """Pack a choice that was made elsewhere, of which a log says only this much."""
        picks, row_of = np.zeros(len(arms), self._pick), self.model.catalogue.arms.row_of
        picks["arm"] = picks["own"] = [row_of.get(arm, NO_ARM) for arm in arms]
        picks["propensity"] = picks["chance"] = [p or math.nan for p in propensities]
        return picks.tobytes()

    def learn(self, rounds: Sequence[PendingDecision], period: int, default: float = 0.0) -> None:
        """Learn from settled rounds, and count them in `period` unless it is UNCOUNTED."""
        heads = b"".join(
            [pack_head(r.user, len(r.arms), len(r.x), 0, 0, or_nan(r.request_time)) for r in rounds]
        )
        xs, picks = b"".join([r.x for r in rounds]), b"".join(map(self._current_picks, rounds))
        rewards = array("d", chain.from_iterable([r.rewards for r in rounds])).tobytes()
        longest = 1 if len(rewards) == 8 * len(rounds) else max(len(r.arms) for r in rounds)
        for slot in self._slots_for(longest):
            self._kernels.learn(slot, heads, xs, picks, rewards, period, default)
        self._mark_changed(picks)
        self.model.rebuild_flagged()

    def learn_one(self, round_: PendingDecision, period: int, default: float) -> None:
        """As `reserve` and `learn` for one round, without the cost of gathering a batch."""
        self.reserve(round_.user + 1, 1, len(round_.arms))
        x, time = round_.x, math.nan if round_.request_time is None else round_.request_time
        slots, rewards = len(round_.arms), array("d", round_.rewards).tobytes()
        head, picks = pack_head(round_.user, slots, len(x), 0, 0, time), self._current_picks(round_)
        for slot in self._slots_for(slots):
            self._kernels.learn(slot, head, x, picks, rewards, period, default)
        if self.model.search:
            self._mark_changed(picks)
        self.model.rebuild_flagged()

    def consider(
        self,
        x: bytes,
        user: int,
        eligible: Ints,
        memo: Ints | None = None,
        time: float | None = None,
        position: int = 0,
    ) -> tuple[Floats, Floats]:
        """Return each eligible arm's index and chance in one position of a list.

        Changes nothing but `memo`, if one is given, in which the policy leaves its note.
        """
        slot, word = self.bound_slots()[position], self._own["draws"][0]
        memo = self.blank_memo() if memo is None else memo
        native = self._kernels.to_native(slot)
        self._kernels.score(native, x, user, eligible, memo, or_nan(time))
        self._own["draws"][0] = word
        selector, count = slot.selector, len(eligible)
        return selector.indices[:count].copy(), selector.chances[:count].copy()

    def blank_memo(self) -> Ints:
        return np.zeros(self._pick["memo"].shape, np.int64)

    def count_short_row(self, length: int) -> None:
        self._own["short_rows"] += (1, length == 0)

    def counts(
        self, unserved: UnservedRule, period: int = LIFETIME, others: tuple[int, float] = (0, 0.0)
    ) -> PartitionCounts:
        counts = read_counts(self.tallies, period, unserved, others)
        if period == LIFETIME:
            counts.short_rows = tuple(self._own["short_rows"].tolist())
            counts.member_rounds = self.model.spec.policy.member_rounds(
                self._slots[0].selector.state
            )
        return counts

    def forget(self, user: int) -> None:
        """Zero all that is held about a user. Their rows are not used again."""
        self.reserve(user + 1)
        self.bound_slots()
        for history in chain(*self._histories.values()):
            remove_user(history, user, self.model.rows)
        self._zero_rows(USERS, user)

    def clear_reused(self, version: int) -> None:
        """Drop all that is held of the arms whose rows have changed hands since `version`."""
        rows = self.model.catalogue.arms.reused_since(version)
        if not len(rows):
            return
        is_gone = np.zeros(self.model.rows, np.bool_)
        is_gone[rows] = self.tallies.changed_arms[rows] = self.changed = True
        for _, node in walk(self._states):
            if hasattr(node, "clear_arms"):
                node.clear_arms(is_gone)
        for history in chain(*self._histories.values()):
            self._tallies.changed_users[remove_arms(history, is_gone)] = True
        clear_leaders(self._tallies, rows)
        self._zero_rows(ARMS, rows)

    def has_changed(self) -> bool:
        """Say whether anything is new since `mark_saved`."""
        self.bound_slots()  # which follows the catalogue
        return self.changed

    def dump(
        self, kind: ArrayKind, everything: bool, sparse: bool = False
    ) -> dict[str, StoredArray]:
        """Copy the stored arrays of one kind: all of them, or what changed since `mark_saved`.

        If `sparse`, a large catalogue's rows of zeros are left out.
        """
        if not (self.has_changed() or everything):
            return {}
        users, arms = self._tallies.changed_users, self._tallies.changed_arms
        rows = {USERS: np.flatnonzero(users), ARMS: np.flatnonzero(arms)}
        for axis, histories in self._histories.items():
            if histories and not everything and kind is ArrayKind.LOCAL and len(users):
                used = max(int(history.used[0]) for history in histories)
                owned = [users[history.owner[: used + 1]] for history in histories]
                rows[axis] = np.flatnonzero(np.logical_or.reduce(owned))
        arrays = ChainMap(self._own, self._sums)

        def rows_of(path: str, axis: Axis | None) -> Ints | None:
            if not everything:
                return rows.get(axis) if axis else None
            is_sparse = sparse and axis is ARMS and self.model.rows > _MOST_DENSE_ARMS
            return nonzero_rows(arrays[path]) if is_sparse else None

        return {
            path: StoredArray.of(arrays[path], rows_of(path, layout.rows))
            for path, layout in self._layout(kind).items()
        }

    def mark_saved(self) -> None:
        self.changed = False
        self.tallies.changed_users[:] = self.tallies.changed_arms[:] = False

    def load(self, blocks: Mapping[str, StoredArray]) -> None:
        """Take stored local arrays. The sums go to `Model.replace_sums`."""
        self.model.grow_for(blocks)
        self.bound_slots()
        layouts = self._layout(ArrayKind.LOCAL)
        for path, block in blocks.items():
            if (axis := layouts[path].axes[0]) in self._sizes and block.shape[0]:
                self._enlarge(axis, int(block.row_numbers()[-1]) + 1, slack=1)
            block.write_into(self._own[path])
        self._spare_pairs = self._spare_shows = 0

    def _slots_for(self, slots: int) -> list[NativeTree]:
        """Return the slots of a list this long, which are about to be used."""
        self.changed = True
        if self._version != self.model.version or slots not in self._native_slots:
            if slots > self.model.positions:
                self.model.grow(slots)
            natives = [*map(self._kernels.to_native, self.bound_slots()[:slots])]
            self._native_slots[slots] = natives
        return self._native_slots[slots]

    def _current_picks(self, round_: PendingDecision) -> bytes:
        """Return a round's picks, with NO_ARM where a row has changed hands since."""
        arms = self.model.catalogue.arms
        if round_.catalogue >= arms.last_reuse:
            return round_.picks
        picks = np.frombuffer(round_.picks, self._pick).copy()
        for rows in (picks["arm"], picks["own"]):
            rows[arms.is_reused(rows, round_.catalogue)] = NO_ARM
        return picks.tobytes()

    def _mark_changed(self, picks: bytes) -> None:
        if search := self.model.search:
            rows = np.frombuffer(picks, self._pick)["own"].astype(np.int64)
            search.mark_changed(rows[rows != NO_ARM])

    def _zero_rows(self, axis: Axis, rows: Ints | int) -> None:
        for path, layout in self._layout(ArrayKind.LOCAL).items():
            if layout.axes[0] is axis:
                self._own[path][rows] = 0

    def _assign(self, round_: PendingDecision, picks: bytes) -> Propensities:
        catalogue = self.model.catalogue
        round_.picks, round_.catalogue, names = picks, catalogue.version, catalogue.arms.ids
        if len(picks) == self._pick_size:
            arm, propensity = self._pick_fields.unpack(picks)
            round_.arms = (names[arm],)
            return (propensity if propensity == propensity else None,)
        round_.arms = tuple(names[arm] for arm, _ in self._pick_fields.iter_unpack(picks))
        return self.propensities(picks)

    def load_rare_kernels(self) -> None:
        """Compile or load now what a takeover, a rule or an interaction would have to wait for."""
        self._kernels.load_rare()

    def _layout(self, *kinds: ArrayKind) -> dict[str, ArraySpec]:
        common = {path: array for path, array in _COMMON.items() if array.kind in kinds}
        return common | self.model.of_kind(*kinds)

    def _enlarge(self, axis: Axis, needed: int, slack: float = 1.25) -> None:
        if needed > self._sizes[axis]:
            self._sizes[axis] = max(64, int(needed * slack))
            self._bind()

    def _enlarge_histories(self, axis: Axis, more: int) -> int:
        """Return how many records are spare afterwards."""
        if not self._histories[axis]:
            return sys.maxsize
        used = 1 + max(int(history.used[0]) for history in self._histories[axis])
        self._enlarge(axis, used + more)
        return self._sizes[axis] - used

    def _bind(self) -> None:
        model, policy = self.model, self.model.spec.policy
        allocate(
            self._own, self._layout(ArrayKind.LOCAL, ArrayKind.SCRATCH), model.sizes | self._sizes
        )
        flags = dict.fromkeys(model.of_kind(ArrayKind.REBUILD_FLAGS), model.rebuild_flags)
        # So a policy's summed arrays are this partition's entry in `Model.sums`.
        arrays = ChainMap(self._own, self._sums, model.derived, model.cached, flags)
        arms = model.sizes[ARMS]
        space = (np.zeros(arms), np.zeros(arms), np.zeros(arms, np.int64))
        # Given the draw behind a random index, the chance of each arm is known. With `explore`
        # that chance is never 0, which is all that an unbiased estimate from the log needs.
        knows_propensity = policy.explore > 0 or not policy.is_drawn()
        is_ranked = policy.list == "ranked" and not policy.fills_list
        rules = (policy.explore, is_ranked, policy.fills_list, knows_propensity)
        draws, no_picks = RandomDraws(self._own["draws"]), np.zeros(0, self._pick)
        places = map(str, range(model.instances(model.positions)))
        self._states = states = tuple(bind(model.state_layout, arrays, place) for place in places)
        self._tallies: RoundTallies = bind(TALLIES, self._own, "tallies")
        shows = ShowCounts(bind(SHOW_HISTORY, self._own, "shows"), self._tallies.changed_users)
        selectors = (
            SlotSelector(states[n % len(states)], n, *rules, draws, *space)
            for n in range(model.positions)
        )
        common = model.offered, shows, self._tallies, self._tallies.changed_arms, no_picks
        self._slots = [BoundSlot(selector, *common) for selector in selectors]
        self._kernels.example = self._slots[0]
        self._native_slots: dict[int, list[NativeTree]] = {}  # by the length of a list
        policy_histories = [node for _, node in walk(states) if isinstance(node, UserHistory)]
        self._histories = {PAIRS: policy_histories, SHOWS: [shows.history]}
        self._version, self._user_rows = model.version, self._sizes[USERS]
        version, self._catalogue_version = self._catalogue_version, model.catalogue.version
        self.clear_reused(version)
