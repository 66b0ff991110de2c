"""Every arm as it stood at each version of the catalogue.

An id that is removed and added again is another arm, so an arm is known by its id together with
the version that added it.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from itertools import chain
from operator import itemgetter
from typing import NamedTuple

from evenhand.bandits.catalogue.catalogue import Catalogue
from evenhand.bandits.catalogue.change import CatalogueChange
from evenhand.bandits.inputs.attributes import Attributes, attributes_from_columns
from evenhand.streams.events import Record
from evenhand.streams.state.catalogue_records import decode_change


class ArmState(NamedTuple):
    added: int  # the version
    row: int
    is_retired: bool
    published: float | None
    expires: float | None
    attributes: Attributes


class CatalogueHistory:
    def __init__(self, max_columns: int) -> None:
        self.latest = Catalogue(max_columns)
        self.end = 0  # the next offset to read
        self.sources: set[tuple[int, int]] = set()  # the events whose changes were made
        self._states: dict[str, list[tuple[int, ArmState | None]]] = defaultdict(list)
        self._before_removals = 0  # the last version at which no arm had been removed

    def read(self, records: Iterable[Record]) -> None:
        """Take in the catalogue's topic, from `end` on."""
        for record in records:
            self._apply(decode_change(record.value))
            self.end = record.offset + 1

    def resolve(self, version: int) -> int:
        """Format 1 stored no version, and removed no arm. Return one that stands for its 0."""
        return version or self._before_removals

    def arm(self, arm: str, version: int) -> ArmState | None:
        """Return None if the catalogue did not hold this id then."""
        states = self._states.get(arm, ())
        known = bisect_right(states, version, key=itemgetter(0))
        return states[known - 1][1] if known else None

    def arms(self, version: int) -> dict[str, ArmState]:
        return {arm: state for arm in self._states if (state := self.arm(arm, version))}

    def was_removed(self, arm: str, version: int) -> bool:
        """Say whether an arm with this id had been removed by then."""
        return any(at <= version and not state for at, state in self._states.get(arm, ()))

    def was_always_offered(self, arm: str) -> bool:
        return all(state and not state.is_retired for _, state in self._states.get(arm, ()))

    def _apply(self, change: CatalogueChange) -> None:
        catalogue = self.latest
        removed, listed = catalogue.plan(change).removed, catalogue.listed
        if catalogue.apply(change):
            self.sources.update([change.source] if change.source else [])
            for arm in removed:
                self._states[arm].append((catalogue.version, None))
            named = [change.arms, change.offer, change.retire, change.arm_features]
            named += [change.lifetimes, *(() if change.listed is None else (listed, change.listed))]
            for arm in set(self._states if change.truncate else chain(*named)):
                self._note(arm)
        if not catalogue.arms.last_reuse:
            self._before_removals = catalogue.version

    def _note(self, arm: str) -> None:
        table, version = self.latest.arms, self.latest.version
        before, state = self.arm(arm, version), None
        if arm in table.row_of:
            attributes = table.attributes.get(arm)
            state = ArmState(
                before.added if before else version,
                table.row_of[arm],
                arm in table.retired,
                *table.lifetime(arm),
                attributes_from_columns(table.features.get(arm, {}))
                if attributes is None
                else attributes,
            )
        if state != before:
            self._states[arm].append((version, state))


class SnapshotArms:
    """The arms whose rows a snapshot holds, which are those of its version of the catalogue."""

    def __init__(self, history: CatalogueHistory, version: int) -> None:
        self._history, self._version = history, history.resolve(version)
        self._held = history.arms(self._version)
        self._added = {state.row: state.added for state in self._held.values()}
        self.ids: list[str | None] = [None] * (1 + max(self._added, default=-1))  # by row
        for arm, state in self._held.items():
            self.ids[state.row] = arm

    def row_of(self, arm: str, version: int | None = None) -> int | None:
        """Return the row of the arm that had this id at `version`, or None if it has gone."""
        state = self._held.get(arm)
        return state.row if state and (version is None or self.keeps(state.row, version)) else None

    def keeps(self, row: int, version: int) -> bool:
        """Say whether a row still belongs to the arm that had it at `version`."""
        return row in self._added and self._added[row] <= self._history.resolve(version)

    def is_only_one(self, arm: str) -> bool:
        """Say whether no earlier arm has had this id."""
        return not self._history.was_removed(arm, self._version)
