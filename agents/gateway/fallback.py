"""The arms to show when no worker has answered."""

import time
from collections.abc import Mapping
from typing import Any

import numpy as np
from msgspec.structs import replace

from evenhand.bandits.catalogue.candidates import (
    check_slots,
    read_eligible,
    rows_of,
    select_candidates,
)
from evenhand.bandits.catalogue.catalogue import Catalogue
from evenhand.bandits.catalogue.change import CatalogueChange
from evenhand.bandits.inputs.attributes import attributes_of
from evenhand.bandits.inputs.ids import as_id
from evenhand.bandits.inputs.rules import Rules
from evenhand.streams.client.errors import Unavailable
from evenhand.streams.events import Context
from evenhand.streams.state.context_rules import rules_for
from evenhand.streams.state.manifest import WorkerConfig

_NO_HISTORY_RULES = WorkerConfig()  # a gateway does not know what a user has been shown


def fallback_arms(catalogue: Catalogue, context: Context) -> list[str]:
    """Take the first candidates in the caller's own order, or else in the catalogue's."""
    rules = rules_for(context, int(1000 * time.time()), _NO_HISTORY_RULES, catalogue)[0] or Rules()
    slots, eligible = context.slots, context.eligible
    pinned = _offered(catalogue, rules.pinned, rules.time) if rules.pinned else {}
    if eligible is None:
        if not (catalogue.arms.row_of or pinned or rules.min_slots == 0):
            raise Unavailable("no worker answered in time, and there is no arm to fall back on")
        new = pinned.keys() - catalogue.arms.row_of.keys() if pinned else ()
        check_slots(slots, len(catalogue.arms.offered_rows(rules.time)) + len(new), rules.min_slots)
        others = select_candidates(catalogue, None, slots, replace(rules, min_slots=None)).others
        listed = dict.fromkeys(catalogue.arms.ids[row] for row in others[:slots])
    else:
        listed = _offered(catalogue, eligible, rules.time)
        check_slots(slots, len(pinned | listed), rules.min_slots)
    named = _catalogue_of(catalogue, pinned | listed, rules)
    candidates = select_candidates(named, rows_of(named, listed), slots, rules)
    rows = np.concatenate([candidates.pinned, candidates.others])[: candidates.slots]
    return [named.arms.ids[row] for row in rows]


def _offered(catalogue: Catalogue, arms: list[Any], time: float | None) -> dict[str, Any]:
    """Return those that are offered or new, in order, each with any features that it was given."""
    named = read_eligible(catalogue, arms, time)
    rows = np.frombuffer(named.rows, np.int64)
    offered = rows[catalogue.arms.is_offered(rows, time)].tolist()
    kept = {*named.new, *(catalogue.arms.ids[row] for row in offered)}
    ids = (as_id(arm.get("id") if isinstance(arm, Mapping) else arm, "eligible") for arm in arms)
    return {arm: named.features.get(arm) for arm in ids if arm in kept}


def _catalogue_of(catalogue: Catalogue, arms: Mapping[str, Any], rules: Rules) -> Catalogue:
    """Hold just these arms, as a worker would after the request. The real one may not change."""
    change = CatalogueChange(offer=list(arms), max_arms=len(arms) + 1)
    for arm, given in arms.items() if rules.where else ():
        change.arm_features[arm] = {}
        change.attributes[arm] = (
            attributes_of(given)
            if isinstance(given, Mapping)
            else catalogue.attribute_index.attributes(arm)
        )
    named = Catalogue()
    named.apply(change)
    return named
