"""Making room for new arms: first from those that have expired, and past `max_arms` from others."""

from collections.abc import Callable, Collection, Iterable
from itertools import chain, islice

import msgspec
import numpy as np
from msgspec.structs import replace

from evenhand.bandits.catalogue.catalogue import Catalogue
from evenhand.bandits.catalogue.change import CatalogueChange
from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.numeric.layout import Ints


class TrafficClock(msgspec.Struct, omit_defaults=True):
    """The time as the latest context had it, which in a replay is not the time of day.

    An expired arm is removed only when another is added, and only if traffic has passed its end.
    So a catalogue from the past can be loaded in any order before it is replayed.
    """

    latest: float | None = None
    is_given: bool = False  # by the context itself

    def observe(self, given: float | None, arrival: float | None) -> None:
        self.latest, self.is_given = arrival if given is None else given, given is not None

    def now(self, time_of_day: Callable[[], float]) -> float:
        return self.latest if self.is_given and self.latest is not None else time_of_day()


def earliest(clocks: Collection[TrafficClock]) -> TrafficClock:
    """Return the clock of the partition that is furthest behind, of those that have had traffic."""
    started = [clock for clock in clocks if clock.latest is not None]
    return min(started, key=lambda clock: clock.latest or 0.0, default=TrafficClock())


class LastNamed:
    """When a request last named each row, in the caller's unit. 0 is never."""

    def __init__(self, others: Iterable[Ints] = ()) -> None:
        self.times: Ints = np.zeros(0, np.int64)
        for times in others:
            self.merge(times)

    def note(self, rows: Ints, time: int, size: int) -> None:
        self._reserve(size)
        self.times[rows] = time

    def merge(self, times: Ints) -> None:
        """Take in what another process has noted."""
        # Not its spare room: with room added to that, the array would grow at every takeover.
        rows = np.flatnonzero(times)
        self._reserve(int(rows.max(initial=-1)) + 1)
        self.times[rows] = np.maximum(self.times[rows], times[rows])

    def of(self, row: int) -> int:
        return int(self.times[row]) if row < len(self.times) else 0

    def _reserve(self, size: int) -> None:
        if size > len(self.times):
            self.times = np.pad(self.times, (0, size - len(self.times) + size // 4))


def make_room(
    catalogue: Catalogue,
    change: CatalogueChange,
    clock: TrafficClock,
    time_of_day: Callable[[], float],
    last_named: Callable[[], LastNamed],
    keep: Collection[int] = (),
) -> CatalogueChange:
    """Return the change with all that it must remove, or raise InvalidInput if nothing can go.

    `keep` holds the rows that the request at hand names.
    """
    arms = catalogue.arms
    if change.arms or change.offer or change.listed:
        change = replace(change, expired_by=clock.latest if arms.is_timed() else None)
    is_timed = arms.is_timed() or change.delete
    if change.time is None and (is_timed or (arms.retired and catalogue.plan(change).lacking)):
        change = replace(change, time=clock.now(time_of_day))
    plan = catalogue.plan(change)
    if not plan.lacking:
        return change
    spared = {*plan.removed, *change.offer, *(change.listed or ()), *(arms.ids[r] for r in keep)}
    named = last_named()
    idle = sorted(arms.implicit, key=lambda arm: named.of(arms.row_of[arm]))
    in_order = dict.fromkeys(chain(arms.expired(change.time), arms.retired, idle))
    evict = list(islice((arm for arm in in_order if arm not in spared), plan.lacking))
    if len(evict) < plan.lacking:
        limit = change.max_arms or arms.max_arms
        wanted = len(arms.row_of) - len(plan.removed) - len(evict) + len(plan.added)
        raise InvalidInput(
            f"the catalogue holds at most {limit:,} arms, not {wanted:,}; delete or retire some, "
            "give them an expiry, or raise max_arms",
            "arms",
        )
    return replace(change, evict=evict)
