"""Reading a history of interactions: which users took which arms, with no recommendation."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.inputs.ids import as_id
from evenhand.bandits.inputs.plain import plain
from evenhand.bandits.numeric.layout import Ints

_WANTED = "interactions are (user, arm) pairs, or a table with the columns user and arm"


class Interactions(NamedTuple):
    """The ids, and then one entry for each interaction, in order and with no pair twice."""

    users: list[str]
    arms: list[str]
    user_codes: Ints
    arm_codes: Ints


def read_interactions(given: Any) -> Interactions:
    """Take pairs, objects with a `user` and an `arm`, or a table of pandas', polars' or a dict."""
    if isinstance(given, Mapping) or hasattr(given, "columns"):
        columns = _table_columns(given)
    elif isinstance(pairs := plain(given), Iterable) and not isinstance(pairs, str | bytes):
        columns = _pair_columns(pairs)
    else:
        raise InvalidInput(f"{_WANTED}, got {given!r:.60}", "interactions")
    (users, user_codes), (arms, arm_codes) = map(_number_ids, columns, ("user", "arm"))
    _, firsts = np.unique(user_codes * len(arms) + arm_codes, return_index=True)
    firsts.sort()
    return Interactions(users, arms, user_codes[firsts], arm_codes[firsts])


def _table_columns(table: Any) -> tuple[list[Any], list[Any]]:
    names = list(table if isinstance(table, Mapping) else table.columns)
    if "user" not in names or "arm" not in names:
        raise InvalidInput(f"{_WANTED}; this one has {names!r:.100}", "interactions")
    try:
        users, arms = plain(table["user"]), plain(table["arm"])
    except TypeError:
        problem = f"{_WANTED}; a {type(table).__name__} does not give its columns, so collect it"
        raise InvalidInput(problem, "interactions") from None
    if not all(isinstance(each, list | tuple) for each in (users, arms)) or len(users) != len(arms):
        raise InvalidInput("user and arm must be columns of the same length", "interactions")
    return users, arms


def _pair_columns(pairs: Iterable[Any]) -> tuple[list[Any], list[Any]]:
    users: list[Any] = []
    arms: list[Any] = []
    for given in pairs:
        # As a list, a set would pass for a pair, though it does not say which is the user.
        pair = given if isinstance(given, tuple | set | frozenset) else plain(given)
        if isinstance(pair, tuple | list) and len(pair) == 2:
            user, arm = pair
        elif isinstance(pair, Mapping):
            user, arm = pair.get("user"), pair.get("arm")
        else:
            problem = f"{_WANTED}; number {len(users) + 1:,} is {pair!r:.60}"
            raise InvalidInput(problem, "interactions")
        users.append(user)
        arms.append(arm)
    return users, arms


def _number_ids(values: list[Any], field: str) -> tuple[list[str], Ints]:
    """Return the distinct ids, and each value's place among them."""
    # As keys, True and 1.0 would pass for 1. So unless all are plain, each one is checked.
    to_check = dict.fromkeys(values) if set(map(type, values)) <= {str, int} else values
    places: dict[str, int] = {}
    place_of = {}
    for value in to_check:
        try:
            id = as_id(value, field)
        except InvalidInput as error:
            number = next(n for n, each in enumerate(values, 1) if each is value)
            raise InvalidInput(f"interaction {number:,}: {error}", field) from None
        place_of[value] = places.setdefault(id, len(places))
    return list(places), np.fromiter(map(place_of.__getitem__, values), np.int64, len(values))
