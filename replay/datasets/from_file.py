"""Someone's own file as a dataset: a table with a label column, or ratings."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.sparse import csc_array

from evenhand.bandits.errors import InvalidInput
from evenhand.replay.arms.times import TimeReader
from evenhand.replay.dataset_options import DatasetOptions
from evenhand.replay.datasets.columns import FeatureBlock
from evenhand.replay.datasets.dataset import Dataset, topic_name
from evenhand.replay.datasets.labelled import from_labels
from evenhand.replay.datasets.rated import Ratings, check_size, from_ratings
from evenhand.replay.datasets.table_features import MAX_NAMED, encode_features
from evenhand.replay.tables import Table, read_table
from evenhand.replay.tables.numbers import without_missing
from evenhand.replay.tables.roles import USUAL_NAMES, complete_rows, distinct_roles
from evenhand.replay.tables.table import fold

_TIME_NAMES = ("timestamp", "time", "datetime", "date", "rated_at", "created_at")
_EXTENSIONS = re.compile(r"(\.[A-Za-z]\w{1,6})?(\.(?i:gz|bz2|xz|zst|zip))?$")
_ARMS_LISTED = 10


class _Ids(NamedTuple):
    """Distinct ids, and each row's index into them."""

    names: list[str]
    codes: NDArray[np.int64]


def load_file(path: Path, options: DatasetOptions) -> Dataset:
    name = topic_name(_EXTENSIONS.sub("", path.name, count=1))
    if options.label is None:
        dataset = _load_ratings(name, path, options)
    else:
        options.allow_only(("label", "user", "user_features"), "a table with a label")
        dataset = _load_labelled(name, path, options.label, options)
    if repeated := [column for column, count in Counter(dataset.columns).items() if count > 1]:
        raise InvalidInput(f"two columns both give the feature {repeated[0]!r}; rename one")
    if len(dataset.columns) > MAX_NAMED:
        count = len(dataset.columns)
        note = f"There are {count:,} features; a model hashes those past {MAX_NAMED}."
        dataset = replace(dataset, notes=(*dataset.notes, note))
    return dataset


def _load_labelled(name: str, path: Path, label: str, options: DatasetOptions) -> Dataset:
    if options.user_features and options.user is None:
        raise InvalidInput("--user-features needs --user, to match its rows with the table's")
    asked = {"label": label} | ({} if options.user is None else {"user": options.user})
    table = read_table(path, asked.values())
    roles = distinct_roles({role: table.column(column) for role, column in asked.items()})
    table, notes = complete_rows(table, [table.ids(column) for column in roles.values()])

    arms = _index(table.ids(roles["label"]))
    _check_arms(table, roles["label"], arms.names)
    notes.append(f"Column {roles['label']!r}: the label; {_describe_arms(arms.names)}.")
    parts, column_notes = encode_features(table, roles.values())
    if "user" not in roles:
        dataset = from_labels(name, arms.names, arms.codes, parts)
        notes.append(f"Each of the {len(table):,} rows is a user; --user names a column of ids.")
        return replace(dataset, notes=(*notes, *column_notes))

    users = _index(table.ids(roles["user"]))
    notes += [f"Column {roles['user']!r}: {len(users.names):,} users.", *column_notes]
    if options.user_features:
        room = MAX_NAMED - sum(len(part.names) for part in parts)
        more, more_notes = _user_features(options.user_features, roles["user"], users, room)
        parts, notes = parts + more, notes + more_notes
    dataset = from_labels(name, arms.names, arms.codes, parts)
    return replace(dataset, users=tuple(users.names), row_users=users.codes, notes=tuple(notes))


def _load_ratings(name: str, path: Path, options: DatasetOptions) -> Dataset:
    asked = {"user": options.user, "item": options.item, "rating": options.rating}
    usual = [column for role in asked if asked[role] is None for column in USUAL_NAMES[role]]
    table = read_table(path, [*filter(None, [*asked.values(), options.time]), *usual])
    roles = {role: _ratings_column(table, role, asked[role]) for role in asked}
    user, item, rating = roles.values()
    time = _time_column(table, options.time, roles.values()) if options.history else None
    roles = distinct_roles(roles | ({"time": time} if time else {}))
    cells = pl.DataFrame([table.ids(user), table.ids(item), table.numbers(rating)])
    _, notes = complete_rows(table, cells.get_columns())
    notes.append(f"Users are in column {user!r}, items in {item!r} and ratings in {rating!r}.")
    if time:
        notes.append(f"Times are in column {time!r}.")
        # Of all a user's lines, since the first may be one that a later line replaces.
        cells = cells.with_columns(_read_times(table, time).fill_null(np.inf))
        cells = cells.with_columns(pl.nth(3).min().over(pl.nth(0)))
    elif options.history:
        notes.append("No column of times was found; --time names one.")
    if unused := [column for column in table.frame.columns if column not in roles.values()]:
        notes.append(f"Not used: {', '.join(map(repr, unused))}.")

    cells = cells.drop_nulls()
    latest = cells.unique(pl.nth(0, 1), keep="last")
    if repeats := len(cells) - len(latest):
        notes.append(f"{repeats:,} ratings are replaced by a later line for that user and item.")
    users, items = _index(latest[user]), _index(latest[item])
    if len(items.names) < 2:
        raise InvalidInput(f"{path}: column {item!r} holds one item, and a choice needs two")
    values = latest[rating].to_numpy()
    threshold = options.threshold
    if threshold is None:
        low, high = values.min(), values.max()
        threshold = float(low / 2 + high / 2)
        notes.append(f"Ratings run from {low:g} to {high:g}; --threshold defaults to the middle.")

    parts: list[FeatureBlock] = []
    if options.user_features:
        each_once = _Ids(users.names, np.arange(len(users.names)))
        parts, more_notes = _user_features(options.user_features, user, each_once, MAX_NAMED)
        notes += more_notes
    times = latest[time].to_numpy() if time else None
    ratings = Ratings(users.names, items.names, users.codes, items.codes, values, times)
    dataset = from_ratings(name, ratings, threshold, options, parts)
    return replace(dataset, notes=(*notes, *dataset.notes))


def _ratings_column(table: Table, role: str, asked: str | None) -> str:
    if asked is not None:
        return table.column(asked)
    position = str(list(USUAL_NAMES).index(role) + 1)
    if found := table.find(*USUAL_NAMES[role] if table.has_header else [position]):
        return found
    raise InvalidInput(
        f"{table.path} has no {role} column among {', '.join(table.frame.columns[:20])}; name it "
        f"with --{role}, or give --label if this is a table with a label and not ratings"
    )


def _time_column(table: Table, asked: str | None, taken: Collection[str]) -> str | None:
    if asked is not None:
        return table.column(asked)
    found = table.find(*_TIME_NAMES if table.has_header else ["4"])
    return None if found in taken else found


def _read_times(table: Table, column: str) -> pl.Series:
    """Return numbers that rise with time: the column's own, or its dates as seconds."""
    numbers, unreadable = table.try_numbers(column)
    if not unreadable.any():
        return numbers.alias(column)
    cells, reader, seconds = without_missing(table.text(column)), TimeReader("UTC"), {}
    for text in cells.drop_nulls().unique(maintain_order=True):
        try:
            seconds[text] = reader.read(text, column)
        except InvalidInput:
            problem = "is not clearly a time; write it as 2024-01-31T09:00, or as Unix seconds"
            table.refuse(column, cells == text, problem)
    return cells.replace_strict(seconds, default=None, return_dtype=pl.Float64).alias(column)


def _user_features(
    path: Path, user: str, users: _Ids, room: int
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


def _index(ids: pl.Series) -> _Ids:
    """Number the ids in an order that the rows' own does not change, with 9 before 10."""
    distinct = ids.unique().to_frame("id")
    names = distinct.sort(pl.col("id").cast(pl.Int64, strict=False), "id", nulls_last=True)["id"]
    codes = ids.cast(pl.Enum(names)).to_physical().to_numpy().astype(np.int64)
    return _Ids(names.to_list(), codes)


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


def _describe_arms(arms: Sequence[str]) -> str:
    text = f"{len(arms):,} arms ({', '.join(arms[:_ARMS_LISTED])}"
    text += ", ...)" if len(arms) > _ARMS_LISTED else ")"
    spellings = Counter(map(fold, arms))
    if alike := [arm for arm in arms if spellings[fold(arm)] > 1]:
        text += f", of which {', '.join(map(repr, alike[:_ARMS_LISTED]))} differ only in case"
    return text
