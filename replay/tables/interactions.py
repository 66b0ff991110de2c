"""Reading a history of interactions: any table with a column of users and a column of items."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from evenhand.replay.tables import read_table
from evenhand.replay.tables.lookalikes import note_lookalikes
from evenhand.replay.tables.roles import (
    USUAL_NAMES,
    complete_rows,
    distinct_roles,
    event_column,
    in_time_order,
    lacking_role,
    note_unused,
    of_types,
    role_column,
    time_column,
)


def read_interaction_table(
    path: Path,
    user: str | None = None,
    arm: str | None = None,
    event_types: Sequence[str] = (),
    time: str | None = None,
    header: bool | None = None,
) -> tuple[pl.DataFrame, list[str]]:
    """Return the columns `user` and `arm`, oldest first, and notes on how the file was read.

    Every row counts, unless `event_types` are given.
    """
    users = [user] if user else USUAL_NAMES["user"]
    arms = [arm] if arm else USUAL_NAMES["item"]
    table = read_table(path, [*users, *arms], header=header)
    if not (user := role_column(table, "user", user)):
        raise lacking_role(table, "user")
    if not (arm := role_column(table, "item", arm, ("arm", "arm_id"))):
        raise lacking_role(table, "arm")
    times = time_column(table, time, (user, arm))
    distinct_roles({"user": user, "arm": arm} | ({"time": times} if times else {}))
    table, notes = complete_rows(table, [table.ids(user), table.ids(arm)])
    notes.append(f"Users are in column {user!r}, and arms in {arm!r}.")
    if kinds := event_column(table, event_types):
        table = of_types(table, kinds, event_types, notes)
    if times:
        table, _ = in_time_order(table, times, time is not None, notes)
    for unused in note_unused(table, (user, arm, kinds, times)):
        notes.append(f"{unused} Each row counts as an arm that its user wanted.")
    pairs = pl.DataFrame({"user": table.ids(user), "arm": table.ids(arm)})
    return pairs, notes + note_lookalikes(pairs["arm"].unique(maintain_order=True))
