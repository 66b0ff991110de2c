"""What the files with one row for each request share: who comes on each row, and when."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenhand.bandits.errors import InvalidInput
from evenhand.replay.dataset_options import DatasetOptions
from evenhand.replay.datasets.columns import FeatureBlock
from evenhand.replay.datasets.dataset import Timeline, numbered
from evenhand.replay.datasets.files.users import index_ids, join_user_features
from evenhand.replay.datasets.table_features import MAX_NAMED
from evenhand.replay.tables import Table
from evenhand.replay.tables.roles import distinct_roles, in_time_order, lacking_role, time_column

_ARMS_LISTED = 10


class RowUsers(NamedTuple):
    users: tuple[str, ...]
    row_users: NDArray[np.int64]
    parts: list[FeatureBlock]  # of `--user-features`
    notes: list[str]


def read_users(
    table: Table, column: str | None, options: DatasetOptions, parts: Sequence[FeatureBlock] = ()
) -> RowUsers:
    """`parts` are the table's own features, which leave less room for the users'."""
    if column is None:
        if options.user_features:
            raise InvalidInput("--user-features needs --user, to match its rows with the table's")
        note = f"Each of the {len(table):,} rows is a user; --user names a column of ids."
        return RowUsers(numbered(len(table)), np.arange(len(table)), [], [note])
    users = index_ids(table.ids(column))
    more: list[FeatureBlock] = []
    notes: list[str] = []
    if options.user_features:
        room = MAX_NAMED - sum(len(part.names) for part in parts)
        more, notes = join_user_features(options.user_features, column, users, room)
    note = f"Column {column!r}: {len(users.names):,} users."
    return RowUsers(tuple(users.names), users.codes, more, [note, *notes])


def order_rows(
    table: Table, roles: dict[str, str], options: DatasetOptions, notes: list[str]
) -> tuple[Table, Timeline | None]:
    """With `--by-time`, sort the rows and add the column of times to `roles`."""
    if not options.by_time:
        if options.time is not None:
            raise InvalidInput("--time orders these rows for --by-time, so it needs that too")
        return table, None
    if not (column := time_column(table, options.time, roles.values())):
        raise lacking_role(table, "time")
    roles["time"] = column
    distinct_roles(roles)
    table, times = in_time_order(table, column, True, notes)
    assert times is not None
    return table, Timeline.of(np.arange(len(table)), times.to_numpy())


def describe_arms(arms: Sequence[str]) -> str:
    more = ", ..." * (len(arms) > _ARMS_LISTED)
    return f"{len(arms):,} arms ({', '.join(arms[:_ARMS_LISTED])}{more})"
