"""Which arms a request may be shown, once its `eligible` list and its rules have had their say.

The worker, the gateway's fallback and the export all ask here, so they cannot disagree.
"""

import math
import zlib
from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from evenhand.bandits.catalogue.arm_table import RowMask
from evenhand.bandits.catalogue.catalogue import Catalogue
from evenhand.bandits.catalogue.change import CatalogueChange
from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.inputs.features import FeatureRules
from evenhand.bandits.inputs.ids import as_id
from evenhand.bandits.inputs.plain import plain_row
from evenhand.bandits.inputs.rules import MAX_SLOTS, Rules
from evenhand.bandits.numeric.layout import Ints

NO_ROWS: Ints = np.zeros(0, np.int64)


class NamedArms(NamedTuple):
    """What a request's list of arms comes to."""

    rows: bytes  # of the arms that are held and not retired, packed
    new: list[str]  # arms that the catalogue lacks
    features: dict[str, Any]  # as given, by arm


class Candidates(NamedTuple):
    pinned: Ints  # shown first, in this order
    others: Ints  # among which the policy chooses the rest
    slots: int  # how long the row is
    is_shortlist: bool = False  # whether `others` leaves out some that the rules allow


def read_eligible(catalogue: Catalogue, eligible: Any, time: float | None = None) -> NamedArms:
    """Read ids, or objects with an `id` and `features`. Arms that were removed are dropped."""
    if not isinstance(eligible, list | tuple) or not eligible:
        problem = f"eligible must be a list of at least one arm, got {eligible!r:.60}"
        raise InvalidInput(problem, "eligible")
    arms, features = catalogue.arms, {}
    new: dict[str, None] = {}
    try:
        rows = dict(zip(eligible, map(arms.row_of.__getitem__, eligible), strict=True))
    except (KeyError, TypeError):
        rows = {}
        for item in eligible:
            is_object = isinstance(item, Mapping)
            arm = as_id(item.get("id") if is_object else item, "eligible")
            if arm in arms.row_of:
                rows[arm] = arms.row_of[arm]
            elif arms.has_tombstone(arm, time):
                continue
            else:
                new[arm] = None
            if is_object and (own := plain_row(item.get("features"))) is not None:
                features[arm] = own
    for arm in arms.retired.keys() & rows.keys() if arms.retired else ():
        del rows[arm]
    return NamedArms(array("q", rows.values()).tobytes(), list(new), features)


def change_for(
    catalogue: Catalogue,
    named: Sequence[NamedArms],
    rules: FeatureRules,
    keep_features: bool,
    room: float = math.inf,
) -> CatalogueChange | None:
    """Return what the catalogue needs before it can serve these arms, if anything.

    Their new features may take `room` bytes, as they are stored.
    """
    change = CatalogueChange(arms=list(dict.fromkeys(arm for each in named for arm in each.new)))
    catalogue.check_open(change.arms, "eligible")
    for arm, features in (item for each in named for item in each.features.items()):
        change.describe(arm, features, rules, catalogue.arm_columns)
        flat, attributes = change.arm_features[arm], change.attributes[arm]
        is_known = flat == catalogue.arms.features.get(arm, {}) and (
            attributes == catalogue.attribute_index.attributes(arm)
        )
        # Each change is a record for good, so skip features that nothing would read.
        if is_known or not keep_features:
            del change.arm_features[arm], change.attributes[arm]
        elif (room := room - len(msgspec.json.encode((flat, attributes)))) < 0:
            problem = "these arms' new features are too large for one request to store"
            raise InvalidInput(f"{problem}; shorten their names, or add the arms first", "eligible")
    return change if change.arms or change.arm_features else None


def select_candidates(
    catalogue: Catalogue,
    eligible: Ints | None,
    slots: int,
    rules: Rules,
    blocked: Ints = NO_ROWS,
    shortlist: Callable[[RowMask], Ints | None] | None = None,
) -> Candidates:
    """Apply the rules. `blocked` holds the rows that the user's own history rules out.

    With no `eligible` list, `shortlist` may name some of the allowed rows to stand for them all.
    """
    is_allowed = catalogue.live_rows.at(rules.time).copy()
    is_allowed[rows_of(catalogue, rules.exclude)] = False
    pinned = rows_of(catalogue, rules.pinned)
    pinned = pinned[is_allowed[pinned]][:slots]
    is_allowed[pinned] = is_allowed[blocked] = False
    if rules.where:
        is_allowed &= catalogue.attribute_index.matches(rules.where)
    is_shortlist = False
    if eligible is not None:
        others = eligible[is_allowed[eligible]]
    elif shortlist and (found := shortlist(is_allowed)) is not None:
        others, is_shortlist = found, True
    else:
        others = np.flatnonzero(is_allowed)
    length = min(slots, len(pinned) + len(others))
    if length < (rules.min_slots or 0):
        return Candidates(NO_ROWS, NO_ROWS, 0)
    return Candidates(pinned, others, length, is_shortlist)


def rows_of(catalogue: Catalogue, arms: Iterable[str]) -> Ints:
    """Return the rows of those of these arms that the catalogue holds."""
    row_of = catalogue.arms.row_of
    return np.array([row_of[arm] for arm in arms if arm in row_of], np.int64)


def check_slots(slots: Any, arms: int, min_slots: int | None = None) -> None:
    """Refuse a list that `arms` arms could not fill, before any rule has narrowed them."""
    if type(slots) is int and 1 <= slots <= MAX_SLOTS:
        if min_slots is not None and min_slots > slots:
            raise InvalidInput(
                f"min_slots is {min_slots}, more than the {slots} slots", "min_slots"
            )
        if arms >= (slots if min_slots is None else min_slots):
            return
    if not arms:
        raise InvalidInput(
            "there is no arm to choose: the catalogue is empty, or every eligible arm is retired, "
            "deleted, expired or not yet published; min_slots=0 would allow an empty row",
            "eligible",
        )
    limit = f"the {arms} eligible arms" if arms <= MAX_SLOTS else str(MAX_SLOTS)
    raise InvalidInput(f"slots must be a whole number from 1 to {limit}, got {slots!r}", "slots")


def pack_rows(rows: Ints) -> bytes:
    """Pack a set of rows tightly, for a decision's record."""
    if not len(rows):
        return b""
    return zlib.compress(np.diff(np.unique(rows), prepend=0).astype("<u4").tobytes(), 1)


def unpack_rows(packed: bytes) -> Ints:
    gaps = np.frombuffer(zlib.decompress(packed) if packed else b"", "<u4")
    return np.cumsum(gaps, dtype=np.int64)
