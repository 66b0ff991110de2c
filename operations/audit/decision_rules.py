"""Judging one decision by its rules, with none of the code that chose its candidates."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec.structs import replace

from evenhand.bandits.catalogue.candidates import unpack_rows
from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.inputs.attributes import Value
from evenhand.bandits.inputs.rules import Condition, Rules, parse_rules
from evenhand.bandits.inputs.times import as_time
from evenhand.operations.audit.catalogue_history import ArmState, CatalogueHistory
from evenhand.streams.events import Context, DecisionEvent, encode

_NO_RULES = Rules()


def broken_rules(decision: DecisionEvent, history: CatalogueHistory) -> Iterator[str]:
    """Say how a decision's arms break its logged rules, other than those about its user's past."""
    rules, arms, version = decision.rules or _NO_RULES, decision.arms, decision.catalogue
    excluded = set(rules.exclude)
    pinned = [
        arm
        for arm in rules.pinned
        if arm not in excluded and not _why_not_offered(history.arm(arm, version), rules.time)
    ]
    # A row that cannot reach `min_slots` is emptied, even of its pinned arms.
    leading = pinned[: len(arms) if arms or rules.min_slots else None]
    if list(arms[: len(leading)]) != leading:
        yield f"does not start with the pinned {leading!r:.200}"
    elif any(propensity != 1 for propensity in decision.propensities[: len(leading)]):
        yield "gives a pinned arm a propensity other than 1"
    if 0 < len(arms) < (rules.min_slots or 0):
        yield f"has {len(arms)} arms, though min_slots is {rules.min_slots}"
    if len(set(arms)) < len(arms):
        yield "shows an arm twice"
    eligible = None if decision.eligible is None else set(map(_id_of, decision.eligible))
    shortlist = unpack_rows(decision.shortlist) if decision.shortlist else None
    for arm in arms:
        state = history.arm(arm, version)
        if reason := _why_not_offered(state, rules.time):
            yield f"shows {arm!r}, which {reason}"
        elif arm in excluded:
            yield f"shows {arm!r}, which is excluded"
        elif state and arm not in leading:
            if eligible is not None and arm not in eligible:
                yield f"shows {arm!r}, which is not eligible"
            if shortlist is not None and state.row not in shortlist:
                yield f"shows {arm!r}, which is not on its shortlist"
            for name, condition in rules.where.items():
                if not _meets(state.attributes.get(name, []), condition):
                    yield f"shows {arm!r}, whose {name!r} does not match where"


class AppliedRules(NamedTuple):
    """As much of a decision as it takes to compare it with its context."""

    rules: Rules
    eligible: int  # a hash, as the list may be long
    length: int
    arrival: float

    @classmethod
    def of(cls, decision: DecisionEvent) -> "AppliedRules":
        rules, eligible = decision.rules or _NO_RULES, hash(encode(decision.eligible))
        return cls(rules, eligible, len(decision.arms), decision.time / 1000)

    def differences(self, context: Context) -> Iterator[str]:
        """No history is kept of the settings' own rules, so for those the log's word is taken."""
        logged = self.rules
        given = parse_rules(
            context.where,
            context.exclude,
            context.pinned,
            logged.max_shows if context.max_shows is None else context.max_shows,
            logged.skip_rewarded if context.skip_rewarded is None else context.skip_rewarded,
            context.min_slots,
        )
        asked = given or _NO_RULES
        if logged.time is not None:
            asked = replace(asked, time=self._time_of(context))
        for field in Rules.__struct_fields__ if asked != logged else ():
            if getattr(asked, field) != getattr(logged, field):
                yield f"logs another {field} than its context's"
        if hash(encode(context.eligible)) != self.eligible:
            yield "logs another eligible than its context's"
        if self.length > context.slots or (self.length < context.slots and logged is _NO_RULES):
            yield f"has {self.length} arms for {context.slots} slots"

    def _time_of(self, context: Context) -> float:
        with suppress(InvalidInput):  # there is none, or it is a field of the caller's own
            return as_time(context.time, "time")
        return self.arrival


def _id_of(item: Any) -> str:
    return str(item.get("id") if isinstance(item, dict) else item)


def _why_not_offered(state: ArmState | None, time: float | None) -> str:
    if state is None:
        return "the catalogue did not hold"
    if state.is_retired:
        return "was retired"
    if time is None:
        return "" if state.published is state.expires is None else "has a lifetime that was ignored"
    if state.published is not None and time < state.published:
        return "was not yet published"
    return "had expired" if state.expires is not None and time >= state.expires else ""


def _meets(values: list[Value], condition: Condition) -> bool:
    if condition.any_of is not None:
        return any(value in condition.any_of for value in values) != condition.negated
    low, high = condition.min, condition.max
    numbers = (value for value in values if not isinstance(value, str))
    is_within = any((low is None or low <= n) and (high is None or n <= high) for n in numbers)
    return is_within != condition.negated
