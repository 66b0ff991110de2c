"""Replaying a name's catalogue beside its decisions, to say what each could choose among."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate, takewhile
from typing import Any

import msgspec

from evenhand.bandits.catalogue.candidates import rows_of, select_candidates, unpack_rows
from evenhand.bandits.catalogue.catalogue import Catalogue
from evenhand.bandits.catalogue.change import CatalogueChange
from evenhand.bandits.inputs.rules import Condition, Rules
from evenhand.bandits.numeric.layout import Ints
from evenhand.replay.logs.compact import RoundWithCatalogue
from evenhand.replay.logs.compact_catalogue import ArmLine, Narrowing, RemovalLine
from evenhand.replay.logs.logged_round import LoggedRound
from evenhand.streams.events import Record
from evenhand.streams.state.catalogue_records import decode_change

_NO_RULES = Rules()


class SettledRound(msgspec.Struct, array_like=True, gc=False):
    """A round that lacks its candidates, and what its decision says about them."""

    round: LoggedRound
    decided_at: int
    eligible: list[Any] | None
    catalogue: int  # 0 in format 1
    rules: Rules | None
    blocked: bytes
    shortlist: bytes = b""


class CatalogueReplay:
    def __init__(self, records: Iterable[Record]) -> None:
        timed = [(record.timestamp, decode_change(record.value)) for record in records]
        self._times = list(accumulate((time for time, _ in timed), max))
        self._changes = [change for _, change in timed]
        self._touched: list[set[str]] = []  # the arms that each change may have altered
        self._catalogues: list[Catalogue] = []
        self._last_version = 0
        self._named: tuple[Any, list[str]] = None, []

    def complete(self, settled: SettledRound) -> RoundWithCatalogue:
        """Fill in a round's `eligible`, `pinned` and `arm_features`. Use the result at once."""
        version = settled.catalogue or bisect_right(self._times, settled.decided_at)
        catalogue = self._at(min(version, len(self._changes)))  # the topic may have been deleted
        round_, rules, arms = settled.round, settled.rules or _NO_RULES, catalogue.arms
        blocked = unpack_rows(settled.blocked)
        blocked = blocked[blocked < len(arms.ids)]
        described = _described(settled.eligible or ())
        named = None if settled.eligible is None else rows_of(catalogue, described)
        if settled.shortlist:
            named = unpack_rows(settled.shortlist)
            named = named[named < len(arms.ids)]
        rows = select_candidates(catalogue, named, len(round_.arms), rules, blocked).others
        round_.pinned = list(takewhile(rules.pinned.__contains__, round_.arms))
        eligible = self._ids(catalogue, rows)
        if len(described) > len(() if named is None else named):
            allowed = set(eligible)
            eligible = [a for a in described if a in allowed or _is_lost(catalogue, a, rules)]
        # In format 1 the version is a guess: an arm may be shown just after its retirement.
        unlisted = [arm for arm in round_.arms[len(round_.pinned) :] if arm not in eligible]
        round_.eligible = eligible + unlisted
        if arms.features or any(described.values()):
            offer = round_.eligible + round_.pinned
            features = ((arm, described.get(arm) or arms.features.get(arm)) for arm in offer)
            round_.arm_features = {arm: held for arm, held in features if held}
        narrowing = Narrowing(
            as_of=rules.time,
            where={name: _as_given(condition) for name, condition in rules.where.items()},
            exclude=rules.exclude,
            blocked=[arms.ids[row] for row in blocked.tolist()],
        )
        between = sorted((self._last_version, catalogue.version))
        self._last_version = catalogue.version
        changes = self._arm_lines(catalogue, *between)
        return RoundWithCatalogue(round_, changes, None if settled.shortlist else narrowing)

    def _at(self, version: int) -> Catalogue:
        """A catalogue only goes forwards, while one partition may lag behind another.

        Moving on the nearest one needs no more catalogues than there were partitions.
        """
        behind = [each for each in self._catalogues if each.version <= version]
        if not behind:
            behind.append(Catalogue())
            self._catalogues += behind
        catalogue = max(behind, key=lambda each: each.version)
        for change in self._changes[catalogue.version : version]:
            if catalogue.version == len(self._touched):
                self._touched.append(_touched_by(change, catalogue))
            catalogue.apply(change)
        return catalogue

    def _ids(self, catalogue: Catalogue, rows: Ints) -> list[str]:
        if (key := (catalogue.version, rows.tobytes())) != self._named[0]:
            self._named = key, list(map(catalogue.arms.ids.__getitem__, rows.tolist()))
        return self._named[1]

    def _arm_lines(
        self, catalogue: Catalogue, start: int, stop: int
    ) -> Iterator[ArmLine | RemovalLine]:
        """Describe, as they are in this catalogue, the arms that these changes touched."""
        arms, touched = catalogue.arms, set().union(*self._touched[start:stop])
        offered = {arm for arm in touched if arm in arms.row_of and arm not in arms.retired}
        yield from map(RemovalLine, sorted(touched - offered))
        for arm in sorted(offered, key=arms.row_of.__getitem__):
            attributes = catalogue.attribute_index.attributes(arm)
            line = ArmLine(arm, arms.row_of[arm], arms.features.get(arm, {}), attributes)
            line.published, line.expires = arms.lifetime(arm)
            yield line


def _touched_by(change: CatalogueChange, catalogue: Catalogue) -> set[str]:
    plan = catalogue.plan(change)
    touched = {*plan.removed, *plan.added, *change.offer, *change.retire}
    touched.update(change.arm_features, change.lifetimes, change.listed or ())
    if change.truncate or change.listed is not None:
        touched.update(catalogue.arms.row_of)
    return touched


def _described(eligible: Iterable[Any]) -> dict[str, Any]:
    """Return the arms of a request's own list, each with any features that the list gave it."""
    items = (each if isinstance(each, dict) else {"id": each} for each in eligible)
    return {str(item["id"]): item.get("features") for item in items}


def _is_lost(catalogue: Catalogue, arm: str, rules: Rules) -> bool:
    """A listed arm is added before it is offered, unless it was removed. So its record is lost."""
    is_known = arm in catalogue.arms.row_of or catalogue.arms.has_tombstone(arm, rules.time)
    return not (is_known or arm in rules.exclude or arm in rules.pinned)


def _as_given(condition: Condition) -> Any:
    ends = {"min": condition.min, "max": condition.max}
    given: Any = condition.any_of
    if given is None:
        given = {end: value for end, value in ends.items() if value is not None}
    return {"not": given} if condition.negated else given
