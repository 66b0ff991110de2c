"""A table in which one column holds the arm that pays, and the others are features."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from evenhand.bandits.errors import InvalidInput
from evenhand.replay.dataset_options import DatasetOptions
from evenhand.replay.datasets.dataset import Dataset
from evenhand.replay.datasets.files.rows import describe_arms, order_rows, read_users
from evenhand.replay.datasets.files.users import index_ids
from evenhand.replay.datasets.labelled import from_labels
from evenhand.replay.datasets.rated import check_size
from evenhand.replay.datasets.table_features import encode_features
from evenhand.replay.tables import Table, read_table
from evenhand.replay.tables.roles import complete_rows, distinct_roles

_OPTIONS = ("label", "user", "user_features", "header", "by_time", "time")


def load_labelled(name: str, path: Path, label: str, options: DatasetOptions) -> Dataset:
    options.allow_only(_OPTIONS, "a table with a label")
    asked = {"label": label} | ({} if options.user is None else {"user": options.user})
    table = read_table(path, asked.values(), header=options.header)
    roles = distinct_roles({role: table.column(column) for role, column in asked.items()})
    table, notes = complete_rows(table, [table.ids(column) for column in roles.values()])
    table, timeline = order_rows(table, roles, options, notes)

    arms = index_ids(table.ids(roles["label"]))
    _check_arms(table, roles["label"], arms.names)
    notes.append(f"Column {roles['label']!r}: the label; {describe_arms(arms.names)}.")
    parts, column_notes = encode_features(table, roles.values())
    rows = read_users(table, roles.get("user"), options, parts)
    dataset = from_labels(name, arms.names, arms.codes, [*parts, *rows.parts])
    return replace(
        dataset,
        users=rows.users,
        row_users=rows.row_users,
        timeline=timeline,
        notes=(*notes, *rows.notes, *column_notes),
    )


def _check_arms(table: Table, label: str, arms: Sequence[str]) -> None:
    if len(arms) < 2:
        raise InvalidInput(f"{table.path}: column {label!r} holds one value; a choice needs two")
    remedy = "--label should name a column of a few classes"
    if len(arms) > max(20, len(table) / 2):
        raise InvalidInput(
            f"{table.path}: column {label!r} holds {len(arms):,} different values in "
            f"{len(table):,} rows; {remedy}"
        )
    check_size(len(table), len(arms), remedy)
