"""Reading a history of interactions: any table with a column of users and a column of items."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from evenhand.bandits.errors import InvalidInput, unknown
from evenhand.replay.tables import Table, read_table
from evenhand.replay.tables.roles import USUAL_NAMES, complete_rows, distinct_roles
from evenhand.replay.tables.table import fold

# In the order of a file with no header.
_NAMES = {"user": USUAL_NAMES["user"], "arm": ("arm", "arm_id", *USUAL_NAMES["item"], "sku")}
_EVENT_TYPE = ("event_type", "event", "event_name", "interaction_type")
_NAMES_LISTED = 10


def read_interaction_table(
    path: Path, user: str | None = None, arm: str | None = None, event_types: Sequence[str] = ()
) -> tuple[pl.DataFrame, list[str]]:
    """Return the columns `user` and `arm`, and notes on how the file was read.

    Every row counts, unless `event_types` are given.
    """
    asked = {"user": user, "arm": arm}
    usual = [name for role in asked if asked[role] is None for name in _NAMES[role]]
    table = read_table(path, [*filter(None, asked.values()), *usual])
    roles = distinct_roles({role: _column(table, role, asked[role]) for role in asked})
    table, notes = complete_rows(table, [table.ids(column) for column in roles.values()])
    notes.append(f"Users are in column {roles['user']!r}, and arms in {roles['arm']!r}.")
    used = [*roles.values()]
    if kinds := table.find(*_EVENT_TYPE):
        used.append(kinds)
        table = _of_types(table, kinds, event_types, notes)
    elif event_types:
        raise InvalidInput(f"--event-type needs a column named event_type, which {path} lacks")
    if unused := [column for column in table.frame.columns if column not in used]:
        listed = ", ".join(map(repr, unused[:_NAMES_LISTED]))
        notes.append(f"Not used: {listed}. Each row counts as an arm that its user wanted.")
    return pl.DataFrame({role: table.ids(column) for role, column in roles.items()}), notes


def _column(table: Table, role: str, asked: str | None) -> str:
    if asked is not None:
        return table.column(asked)
    position = str(list(_NAMES).index(role) + 1)
    if found := table.find(*_NAMES[role] if table.has_header else [position]):
        return found
    columns = ", ".join(table.frame.columns[:_NAMES_LISTED])
    raise InvalidInput(f"{table.path} has no {role} column among {columns}; name it with --{role}")


def _of_types(table: Table, column: str, wanted: Sequence[str], notes: list[str]) -> Table:
    """Keep the rows of these event types, in any case of letters; by default, all."""
    kinds = table.text(column).fill_null("")
    kinds = kinds.replace_strict({kind: fold(kind) for kind in kinds.unique()})
    counts = dict(sorted(kinds.value_counts(name=f"{column} count").rows(), key=_commonest_first))
    for kind in wanted:
        if fold(kind) not in counts:
            raise InvalidInput(f"{table.path}: {unknown('event type', kind, counts)}")
    if not wanted:
        if len(counts) > 1:
            notes.append(f"Every event type counts: {_listed(counts)}. --event-type picks some.")
        return table
    kept = [*map(fold, wanted)]
    if others := {kind: count for kind, count in counts.items() if kind not in kept}:
        notes.append(f"Skipped the other event types: {_listed(others)}.")
    return table.filter(kinds.is_in(kept))


def _listed(counts: dict[str, int]) -> str:
    return ", ".join(f"{kind!r} ({count:,})" for kind, count in [*counts.items()][:_NAMES_LISTED])


def _commonest_first(kind_and_count: tuple[str, int]) -> tuple[int, str]:
    kind, count = kind_and_count
    return -count, kind
