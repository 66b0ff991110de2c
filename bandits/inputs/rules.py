"""A request's business rules, checked once. `docs/rules.md` describes them for users."""

from collections.abc import Mapping
from typing import Any

import msgspec

from evenhand.bandits.errors import InvalidInput, unknown
from evenhand.bandits.inputs.attributes import Value, as_value, shortened
from evenhand.bandits.inputs.ids import as_ids
from evenhand.bandits.inputs.plain import plain

MAX_SLOTS = 256
_MOST_FEATURES, _MOST_VALUES = 64, 1000  # in one `where`


class Condition(msgspec.Struct, frozen=True, omit_defaults=True):
    """What one feature must be: any of some values, or else within a range."""

    any_of: list[Value] | None = None
    min: float | None = None
    max: float | None = None
    negated: bool = False


class Rules(msgspec.Struct, omit_defaults=True):
    """What narrows one decision's candidates. The defaults narrow nothing."""

    where: dict[str, Condition] = {}
    exclude: list[str] = []
    pinned: list[str] = []
    max_shows: int | None = None
    skip_rewarded: bool = False
    min_slots: int | None = None
    time: float | None = None  # at which lifetimes are judged, if any arm has one


def parse_rules(
    where: Any = None,
    exclude: Any = None,
    pinned: Any = None,
    max_shows: Any = None,
    skip_rewarded: Any = None,
    min_slots: Any = None,
) -> Rules | None:
    """Check what a caller gave. Return None if that is no rule at all."""
    if where is exclude is pinned is max_shows is min_slots is None and (
        skip_rewarded is None or skip_rewarded is False
    ):
        return None
    skip_rewarded = plain(skip_rewarded)
    if skip_rewarded not in (None, True, False):
        problem = f"skip_rewarded must be true or false, got {skip_rewarded!r:.60}"
        raise InvalidInput(problem, "skip_rewarded")
    return Rules(
        where={} if plain(where) is None else _parse_where(where),
        exclude=[] if plain(exclude) is None else as_ids(exclude, "exclude"),
        pinned=[] if plain(pinned) is None else as_ids(pinned, "pinned"),
        max_shows=_whole_number(plain(max_shows), "max_shows", 1, 10**9),
        skip_rewarded=bool(skip_rewarded),
        min_slots=_whole_number(plain(min_slots), "min_slots", 0, MAX_SLOTS),
    )


def _whole_number(value: Any, field: str, least: int, most: int) -> int | None:
    if value is None or (type(value) is int and least <= value <= most):
        return value
    problem = f"{field} must be a whole number from {least} to {most:,}, got {value!r:.60}"
    raise InvalidInput(problem, field)


def _parse_where(where: Any) -> dict[str, Condition]:
    if not isinstance(where, Mapping):
        raise InvalidInput(f"where must be an object (a dict), got {where!r:.60}", "where")
    if len(where) > _MOST_FEATURES:
        raise InvalidInput(f"where may name {_MOST_FEATURES} features, not {len(where):,}", "where")
    parsed = {shortened(str(name)): _parse_condition(str(name), c) for name, c in where.items()}
    if (count := sum(len(each.any_of or ()) for each in parsed.values())) > _MOST_VALUES:
        raise InvalidInput(f"where may list {_MOST_VALUES:,} values, not {count:,}", "where")
    return parsed


def _parse_condition(name: str, given: Any) -> Condition:
    negated = False
    while isinstance(given, Mapping) and given.keys() == {"not"}:
        given, negated = given["not"], not negated
    if not isinstance(given, Mapping):
        listed = listed if isinstance(listed := plain(given), list | tuple) else [listed]
        values = [value for each in listed if (value := as_value(each)) is not None]
        if len(values) == len(listed):
            return Condition(any_of=values, negated=negated)
    else:
        for key in given.keys() - {"min", "max", "not"}:
            hint = unknown("operator", str(key), ["min", "max", "not"])
            dotted = f"{name}.{key}"
            problem = f"where, for {name!r:.60}: {hint}. A nested feature is named {dotted!r:.60}"
            raise InvalidInput(problem, "where")
        ends = {key: value for key in given if isinstance(value := as_value(given[key]), float)}
        if given and len(ends) == len(given) and "not" not in ends:
            return Condition(min=ends.get("min"), max=ends.get("max"), negated=negated)
    raise InvalidInput(
        f'where, for {name!r:.60}: give a value, a list of values, {{"min": …, "max": …}} with '
        f'numbers, or {{"not": …}} alone, got {given!r:.60}',
        "where",
    )
