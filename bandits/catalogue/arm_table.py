"""The arms that the catalogue holds, each in a row that the models' arrays share.

- A removed arm's row is given to a later arm. `since` holds the version of the catalogue at which
  each row last changed hands, so whatever was decided, learned or stored for a row at an earlier
  version is known to be another arm's.
- A removed arm's id leaves a tombstone, which keeps a stale `eligible` list from adding it again.
"""

import heapq
import math
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

import msgspec
import numpy as np
from numpy.typing import NDArray

from evenhand.bandits.catalogue.change import DEFAULT_MAX_ARMS, CatalogueChange
from evenhand.bandits.catalogue.packed_mapping import PackedMapping
from evenhand.bandits.inputs.attributes import Attributes
from evenhand.bandits.numeric.layout import Arrays, Floats, Ints
from evenhand.bandits.numeric.stored_array import StoredArray

FREE = ""  # in place of the id, in a row that no arm has
TOMBSTONE_DAYS = 14

RowMask: TypeAlias = NDArray[np.bool_]

# An array for each, so that a pass over one reads no more memory than it must.
_FIELDS = {"since": "<i8", "changed": "<i8", "published": "<f8", "expires": "<f8", "offered": "?"}


class ArmPlan(NamedTuple):
    """What a change would do to the rows."""

    removed: list[str]
    added: list[str]
    rows: int  # how many there would be
    lacking: int  # how many more arms would have to go, for all the new ones to fit


class ArmTableState(msgspec.Struct):
    """All that a table holds beyond its ids and their flat features."""

    max_arms: int
    rows: dict[str, StoredArray]
    retired: list[str]
    implicit: list[str]
    attributes: dict[str, msgspec.Raw]  # each is an `Attributes`
    tombstones: dict[str, float]
    last_reuse: int


class ArmTable:
    def __init__(self) -> None:
        self.max_arms = DEFAULT_MAX_ARMS
        self.ids: list[str] = []  # by row
        self.row_of: dict[str, int] = {}
        self.retired: dict[str, None] = {}  # the longest retired first
        self.implicit: dict[str, None] = {}  # those that only an `eligible` list ever named
        self.features = PackedMapping(dict[str, float])  # flat
        self.attributes = PackedMapping(Attributes)
        self.tombstones: dict[str, float] = {}  # until when
        self.last_reuse = 0  # the highest of `since`, which is 0 until an arm is removed
        self.has_lifetimes = False
        self.version = 0  # of the catalogue, when any row last changed
        self._rows = _blank_rows(0)
        self._tombstone_ends: list[tuple[float, str]] = []  # a heap; some are gone already
        self._free: list[int] = []  # a heap

    def is_timed(self) -> bool:
        """Say whether the time of a request bears on which arms it may have."""
        return self.has_lifetimes or bool(self.tombstones)

    def offered(self) -> dict[str, bool]:
        """Return every arm, in the order of the rows, and whether it is not retired."""
        return {arm: arm not in self.retired for arm in self.ids if arm != FREE}

    def ids_of(self, rows: Ints) -> list[str]:
        """Return each row's id. The models' padding has FREE."""
        return [self.ids[row] if row < len(self.ids) else FREE for row in rows.tolist()]

    def offered_rows(self, time: float | None = None) -> Ints:
        """Return the rows of the arms that are not retired, and with a `time`, live then."""
        return np.flatnonzero(self.is_offered(slice(None), time))

    def is_offered(self, rows: Ints | slice, time: float | None) -> RowMask:
        offered: RowMask = self._held("offered")[rows]
        if time is None:
            return offered
        published, expires = self.lifetimes()
        return offered & (published[rows] <= time) & (time < expires[rows])

    def lifetimes(self) -> tuple[Floats, Floats]:
        """Return when each row's arm is published and when it expires, or else an infinity."""
        return self._held("published"), self._held("expires")

    def lifetime(self, arm: str) -> tuple[float | None, float | None]:
        published, expires = (float(times[self.row_of[arm]]) for times in self.lifetimes())
        return None if math.isinf(published) else published, None if math.isinf(
            expires
        ) else expires

    def published(self, rows: Ints) -> NDArray[np.float64]:
        """Return when each was published, or −∞ if that was not said."""
        return self._rows["published"][rows]

    def reused_since(self, version: int) -> Ints:
        """Return the rows that have changed hands after this version of the catalogue."""
        if version >= self.last_reuse:
            return np.zeros(0, np.int64)
        return np.flatnonzero(self._rows["since"] > version)

    def changed_since(self, version: int) -> Ints:
        """Return the rows that were changed in any way after this version. -1 gives them all."""
        if version < 0:
            return np.arange(len(self.ids))
        return np.flatnonzero(self._held("changed") > version)

    def last_added(self, count: int) -> Ints:
        """Return the rows that were filled last. Until an arm is removed, those are the highest."""
        since = np.where(self._held("offered"), self._held("since"), -1)
        order = since * len(since) + np.arange(len(since))
        return np.sort(np.argpartition(order, -min(count, len(order)))[-count:])

    def is_reused(self, rows: Ints, version: int) -> RowMask:
        return self._rows["since"][rows] > version

    def has_tombstone(self, arm: str, time: float | None) -> bool:
        return arm in self.tombstones and (time is None or time < self.tombstones[arm])

    def expired(self, time: float | None) -> list[str]:
        """Return the arms that have expired by then, the earliest first."""
        if time is None or not self.has_lifetimes:
            return []
        expires = self._held("expires")
        rows = np.flatnonzero(expires <= time)
        return [self.ids[row] for row in rows[np.argsort(expires[rows], kind="stable")].tolist()]

    def plan(self, change: CatalogueChange, newly_listed: Iterable[str] = ()) -> ArmPlan:
        held = self.row_of
        removed = dict.fromkeys(arm for arm in change.delete if arm in held)
        removed |= dict.fromkeys(self.expired(change.expired_by))
        removed |= dict.fromkeys(arm for arm in change.offer if self._is_renewed(arm, change))
        named = (a for a in change.arms if a not in held and not self.has_tombstone(a, change.time))
        explicit = (a for a in (*change.offer, *newly_listed) if a not in held or a in removed)
        added = [arm for arm in dict.fromkeys((*named, *explicit)) if arm != FREE]
        # A table that is over a lowered limit stays as large as it is.
        limit = max(change.max_arms or self.max_arms, len(held))
        lacking = len(held) - len(removed) + len(added) - limit
        for arm in change.evict:
            if lacking > 0 and arm not in removed and self._may_evict(arm, change.time):
                removed[arm] = None
                lacking -= 1
        rows = max(len(self.ids), len(held) - len(removed) + len(added))
        return ArmPlan(list(removed), added, rows, max(0, lacking))

    def apply(
        self,
        change: CatalogueChange,
        plan: ArmPlan,
        offer: list[str],
        retire: list[str],
        version: int,
    ) -> None:
        self.max_arms = change.max_arms or self.max_arms
        self._drop_tombstones(change.time if change.expired_by is None else change.expired_by)
        deleted = set(change.delete)
        for arm in plan.removed:
            # One that merely lost its room may come back as it came, by an `eligible` list.
            if arm in self.retired or arm not in self.implicit or arm in deleted:
                self.tombstones[arm] = until = (change.time or 0.0) + TOMBSTONE_DAYS * 86_400
                heapq.heappush(self._tombstone_ends, (until, arm))
            self._remove(arm, version)
        # Format 1 added as many as fitted. Later changes that lack room are not applied at all.
        for arm in plan.added[: len(plan.added) - plan.lacking]:
            self._add(arm, version)
        for arm in filter(self.row_of.__contains__, offer):
            self.implicit.pop(arm, None)
            self.retired.pop(arm, None)
            self._rows["offered"][self.row_of[arm]] = True
        for arm in filter(self.row_of.__contains__, retire):
            self.retired[arm] = None
            self._rows["offered"][self.row_of[arm]] = False
        for arm in change.arm_features.keys() & self.row_of.keys():
            self.features[arm] = change.arm_features[arm]
            self.attributes.pop(arm, None)
            if arm in change.attributes:
                self.attributes[arm] = change.attributes[arm]
        for arm in change.lifetimes.keys() & self.row_of.keys():
            self.has_lifetimes = True
            for field, time in zip(("published", "expires"), change.lifetimes[arm], strict=True):
                if time is not None:
                    self._rows[field][self.row_of[arm]] = time
        named = chain(plan.added, offer, retire, change.arm_features, change.lifetimes)
        if rows := [self.row_of[arm] for arm in named if arm in self.row_of]:
            self._rows["changed"][rows] = self.version = version

    def truncate(self, rows: int, version: int) -> None:
        """Drop the last arms as if they had never been added."""
        for arm in self.ids[rows:]:
            self._forget(arm)
        del self.ids[rows:]
        self.version = version

    def state(self) -> ArmTableState:
        stored = "since", "published", "expires"
        return ArmTableState(
            max_arms=self.max_arms,
            rows={field: StoredArray.of(self._held(field)) for field in stored},
            retired=list(self.retired),
            implicit=list(self.implicit),
            attributes=self.attributes.packed(),
            tombstones=self.tombstones,
            last_reuse=self.last_reuse,
        )

    def restore(self, ids: list[str], features: Mapping[str, Any], state: ArmTableState) -> None:
        self.ids = list(ids)
        self.features.restore(features)
        self.attributes.restore(state.attributes)
        self.row_of = {arm: row for row, arm in enumerate(ids) if arm != FREE}
        self._free = [row for row, arm in enumerate(ids) if arm == FREE]
        self.retired, self.implicit = dict.fromkeys(state.retired), dict.fromkeys(state.implicit)
        self.max_arms, self.last_reuse = state.max_arms, state.last_reuse
        self.tombstones = dict(state.tombstones)
        self._tombstone_ends = sorted((until, arm) for arm, until in self.tombstones.items())
        self._rows = rows = _blank_rows(len(ids))
        for field, block in state.rows.items():
            rows[field][:] = block.values()
        rows["offered"][:] = [arm != FREE and arm not in self.retired for arm in ids]
        self.has_lifetimes = bool(np.isfinite([rows["published"], rows["expires"]]).any())

    def _held(self, field: str) -> NDArray[Any]:
        return self._rows[field][: len(self.ids)]

    def _set_row(self, row: int, since: int, is_offered: bool) -> None:
        rows = self._rows
        rows["since"][row], rows["offered"][row] = since, is_offered
        rows["published"][row], rows["expires"][row] = -math.inf, math.inf

    def _is_renewed(self, arm: str, change: CatalogueChange) -> bool:
        """An id that is added again after it has expired is a new arm."""
        expires = self.lifetime(arm)[1] if self.has_lifetimes and arm in self.row_of else None
        times = change.time, change.lifetimes.get(arm, (None, None))[0]
        return expires is not None and any(time is not None and time >= expires for time in times)

    def _may_evict(self, arm: str, time: float | None) -> bool:
        """It may have been offered again, since whoever wrote the change chose it."""
        if arm not in self.row_of:
            return False
        has_expired = time is not None and self._rows["expires"][self.row_of[arm]] <= time
        return bool(has_expired or arm in self.retired or arm in self.implicit)

    def _add(self, arm: str, version: int) -> None:
        if not self._free:
            self._free.append(len(self.ids))
            self.ids.append(FREE)
        row = heapq.heappop(self._free)
        if row == len(self._rows["since"]):
            more = _blank_rows(max(16, row // 4))
            self._rows = {name: np.append(held, more[name]) for name, held in self._rows.items()}
        # Until an arm has been removed, no id can have had another row.
        self.last_reuse = version if self.last_reuse else 0
        self._set_row(row, self.last_reuse, True)
        self.ids[row], self.row_of[arm], self.implicit[arm] = arm, row, None
        self.tombstones.pop(arm, None)

    def _remove(self, arm: str, version: int) -> None:
        row = self.row_of[arm]
        self._forget(arm)
        self._set_row(row, version, False)
        self._rows["changed"][row] = self.version = version
        self.ids[row], self.last_reuse = FREE, version
        heapq.heappush(self._free, row)

    def _forget(self, arm: str) -> None:
        for held in (self.row_of, self.retired, self.implicit, self.features, self.attributes):
            held.pop(arm, None)

    def _drop_tombstones(self, time: float | None) -> None:
        ends = self._tombstone_ends
        while time is not None and ends and ends[0][0] <= time:
            until, arm = heapq.heappop(ends)
            if self.tombstones.get(arm) == until:
                del self.tombstones[arm]


def _blank_rows(count: int) -> Arrays:
    return {field: np.zeros(count, dtype) for field, dtype in _FIELDS.items()}
