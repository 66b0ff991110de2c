"""The columns that play a role in a table of users and items, and the rows that fill them all."""

from collections import Counter
from collections.abc import Sequence

import polars as pl

from evenhand.bandits.errors import InvalidInput
from evenhand.replay.tables.table import Table


def _with_id(*names: str) -> tuple[str, ...]:
    return tuple(f"{name}{ending}" for name in names for ending in ("_id", ""))


# What each column of ratings is usually called, in the order of a file with no header.
USUAL_NAMES = {
    "user": (*_with_id("user", "customer", "visitor", "reviewer"), "uid"),
    "item": (*_with_id("item", "movie", "film", "product", "book", "article"), "iid"),
    "rating": ("rating", "score", "stars"),
}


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
