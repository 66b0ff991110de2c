"""The columns that play a role in a table of users and items, and the rows that fill them all."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import chain

import polars as pl

from evenhand.bandits.errors import InvalidInput, unknown
from evenhand.replay.tables.table import Table, fold
from evenhand.replay.tables.times import read_times


def _with_id(*names: str) -> tuple[str, ...]:
    return tuple(f"{name}{ending}" for name in names for ending in ("_id", ""))


# What each column of ratings is usually called, in the order of a file with no header.
USUAL_NAMES = {
    "user": (*_with_id("user", "customer", "visitor", "reviewer"), "uid"),
    "item": (
        *_with_id("item", "movie", "film", "product", "book", "article"),
        *("iid", "arm", "arm_id", "sku"),
        *_with_id("track", "song", "artist"),
    ),
    "rating": ("rating", "score", "stars"),
}
_TIME_NAMES = (
    *("timestamp", "time", "datetime", "date", "rated_at", "created_at"),
    *("event_time", "event_timestamp", "order_date", "ts"),
)
_EVENT_TYPE = ("event_type", "event", "event_name", "interaction_type")
_LISTED = 10
_UNIX_1973 = 1e8  # no rating or count is as large as every Unix time since
_ROWS_SAMPLED = 1000


def role_column(
    table: Table, role: str, asked: str | None, first: Sequence[str] = ()
) -> str | None:
    """Return the column that was asked for, or else the usual one. `first` has likelier names."""
    if asked is not None:
        return table.column(asked)
    position = str(list(USUAL_NAMES).index(role) + 1)
    return table.find(*first, *USUAL_NAMES[role]) if table.has_header else table.find(position)


def lacking_role(table: Table, role: str, other_remedy: str = "") -> InvalidInput:
    columns = ", ".join(table.frame.columns[: 2 * _LISTED])
    may_be_data = table.has_header and not table.find(*chain(*USUAL_NAMES.values()))
    return InvalidInput(
        f"{table.path} has no {role} column among {columns}; name it with --{role}{other_remedy}"
        + ". If these are a row of data, give --no-header" * may_be_data
    )


def time_column(table: Table, asked: str | None, taken: Collection[str]) -> str | None:
    """Return the column that was asked for, or else the usual one."""
    if asked is not None:
        return table.column(asked)
    if table.has_header:
        found = table.find(*_TIME_NAMES)
    else:
        free = (column for column in ("3", "4") if column not in taken)
        found = next((column for column in free if holds_times(table, column)), None)
    return None if found in taken else found


def holds_times(table: Table, column: str) -> bool:
    """Say whether there is such a column, and it plainly holds dates or Unix times."""
    if column not in table.frame.columns:
        return False
    sample = table.filter(pl.int_range(len(table), eager=True) < _ROWS_SAMPLED)
    cells = sample.text(column).drop_nulls()
    if cells.str.contains(r"^\d+[-/.]\d\d?[-/.]\d\d(\d\d)?\b").any():
        return True
    if len(cells) and cells.str.contains(r"^(19|20)\d\d[01]\d[0-3]\d$").all():  # as in 20240131
        return True
    try:
        times = read_times(sample, column)
    except InvalidInput:
        return False
    return times.count() > 0 and bool((times > _UNIX_1973).all())


def in_time_order(
    table: Table, column: str, is_needed: bool, notes: list[str]
) -> tuple[Table, pl.Series | None]:
    """Sort the rows, and return their times. Ties keep their order, and rows with none come last.

    Times that cannot be read leave the order as it is, unless they are needed.
    """
    try:
        times = read_times(table, column)
    except InvalidInput as error:
        if is_needed:
            raise
        notes.append(f"Took the rows in the file's order, and not by time: {error}.")
        return table, None
    notes.append(f"Times are in column {column!r}.")
    if lacking := times.null_count():
        notes.append(f"Rows with no time count as the latest; there are {lacking:,}.")
    times = times.fill_null(math.inf)
    order = times.to_numpy().argsort(kind="stable")
    return replace(table, frame=table.frame[order], places=table.places[order]), times[order]


def event_column(table: Table, wanted: Sequence[str]) -> str | None:
    if not (column := table.find(*_EVENT_TYPE)) and wanted:
        raise InvalidInput(
            f"--event-type needs a column named event_type, which {table.path} lacks"
        )
    return column


def of_types(table: Table, column: str, wanted: Sequence[str], notes: list[str]) -> Table:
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
    return ", ".join(f"{kind!r} ({count:,})" for kind, count in [*counts.items()][:_LISTED])


def _commonest_first(kind_and_count: tuple[str, int]) -> tuple[int, str]:
    kind, count = kind_and_count
    return -count, kind


def distinct_roles(roles: dict[str, str]) -> dict[str, str]:
    for column, count in Counter(roles.values()).items():
        if count > 1:
            flags = " and ".join(f"--{role}" for role in roles if roles[role] == column)
            raise InvalidInput(f"column {column!r} cannot serve as both {flags}")
    return roles


def complete_rows(table: Table, needed: Sequence[pl.Series]) -> tuple[Table, list[str]]:
    """Drop the rows that lack a needed value, and add that to the table's notes."""
    notes, keep = list(table.notes), pl.repeat(True, len(table), eager=True)
    for cells in needed:
        if (lacking := keep & cells.is_null()).any():
            first = f"{table.unit} {table.places.filter(lacking)[0]} of {table.path.name}"
            rows = "1 row" if lacking.sum() == 1 else f"{lacking.sum():,} rows"
            notes.append(f"Skipped {rows} with no {cells.name!r}, starting at {first}.")
            keep &= ~lacking
        if not keep.any():
            raise InvalidInput(f"{table.path} has no row with a value in column {cells.name!r}")
    return table.filter(keep), notes


def note_unused(table: Table, used: Collection[str | None]) -> list[str]:
    unused = [repr(column) for column in table.frame.columns if column not in used]
    more = ", and more" * (len(unused) > _LISTED)
    return [f"Not used: {', '.join(unused[:_LISTED])}{more}."] if unused else []
