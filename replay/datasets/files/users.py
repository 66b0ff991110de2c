"""Numbering the ids of a file, and joining a second file of features on its users."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.sparse import csc_array

from evenhand.bandits.errors import InvalidInput
from evenhand.replay.datasets.columns import FeatureBlock
from evenhand.replay.datasets.table_features import encode_features
from evenhand.replay.tables import read_table
from evenhand.replay.tables.roles import USUAL_NAMES, complete_rows


class IdCodes(NamedTuple):
    """Distinct ids, and each row's index into them."""

    names: list[str]
    codes: NDArray[np.int64]


def index_ids(ids: pl.Series) -> IdCodes:
    """Number the ids in an order that the rows' own does not change, with 9 before 10."""
    distinct = ids.unique().to_frame("id")
    names = distinct.sort(pl.col("id").cast(pl.Int64, strict=False), "id", nulls_last=True)["id"]
    codes = ids.cast(pl.Enum(names)).to_physical().to_numpy().astype(np.int64)
    return IdCodes(names.to_list(), codes)


def join_user_features(
    path: Path, user: str, users: IdCodes, room: int
) -> tuple[list[FeatureBlock], list[str]]:
    """Return a second table's features, with a row for each of `users.codes`."""
    names = (user, *USUAL_NAMES["user"], "id")
    table = read_table(path.expanduser(), names)
    key = (table.find(*names) or table.column(user)) if table.has_header else table.column("1")
    table, notes = complete_rows(table, [table.ids(key)])
    table = table.filter(table.frame.hash_rows().is_first_distinct())
    ids = table.ids(key)
    table.refuse(key, ~ids.is_first_distinct(), "is a user who already has a different row")

    row_of = {name: row for row, name in enumerate(ids)}
    found = np.array([row_of.get(name, -1) for name in users.names])
    if (found < 0).all():
        raise InvalidInput(
            f"{path} describes none of the users: its ids look like {ids[0]!r}, "
            f"and theirs like {users.names[0]!r}"
        )
    notes.append(f"{path.name} describes {(found >= 0).sum():,} of the {len(found):,} users.")
    parts, column_notes = encode_features(table, [key], room)
    sources = found[users.codes]
    rows = np.flatnonzero(sources >= 0)
    pick = csc_array((np.ones(len(rows)), (rows, sources[rows])), shape=(len(sources), len(table)))
    return [FeatureBlock(part.names, pick @ part.values) for part in parts], notes + column_notes
