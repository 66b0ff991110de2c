"""A file whose rows pair a user with an item: ratings, or interactions, which have none."""

import re
from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evenhand.bandits.errors import InvalidInput
from evenhand.replay.dataset_options import DatasetOptions
from evenhand.replay.datasets.columns import FeatureBlock
from evenhand.replay.datasets.dataset import Dataset
from evenhand.replay.datasets.files.users import IdCodes, index_ids, join_user_features
from evenhand.replay.datasets.rated import Ratings, from_ratings
from evenhand.replay.datasets.table_features import MAX_NAMED, read_truths
from evenhand.replay.tables import Table
from evenhand.replay.tables.numbers import bare
from evenhand.replay.tables.roles import (
    complete_rows,
    distinct_roles,
    event_column,
    holds_times,
    in_time_order,
    lacking_role,
    note_unused,
    of_types,
    role_column,
    time_column,
)

_LEAST_PAYING = 0.02  # of the ratings, above the middle of their range
_COUNTS = re.compile(r"(?i)click|label|reward|purchases|plays|views|(?<![a-z])count(?!ry)")
_OTHER_SHAPES = ", or give --label for a table with a label, or --matrix for a column per arm"


def load_ratings(name: str, table: Table, options: DatasetOptions) -> Dataset:
    roles = _find_roles(table, options)
    user, item, rating = roles["user"], roles["item"], roles.get("rating")
    # Read before any row is dropped, so that the whole file settles how numbers are written.
    cells = [table.ids(user), table.ids(item), *([_read_ratings(table, rating)] if rating else [])]
    table, notes = complete_rows(replace(table, frame=table.frame.with_columns(cells)), cells)
    if rating:
        notes.append(f"Users are in column {user!r}, items in {item!r} and ratings in {rating!r}.")
    else:
        notes.append(f"Users are in column {user!r} and items in {item!r}, with no ratings.")
    kinds = event_column(table, options.event_type or ())
    if kinds and kinds not in roles.values() and (options.event_type or not rating):
        table, roles["event"] = of_types(table, kinds, options.event_type or (), notes), kinds
    table, times = _order_lines(table, roles, options, notes)
    unused_time = None if rating or "time" in roles else time_column(table, None, roles.values())
    if unused_time:
        notes.append(f"Users are drawn at random; --by-time follows column {unused_time!r}.")
    for unused in note_unused(table, [*roles.values(), unused_time]):
        notes.append(unused + " If one holds ratings, name it with --rating." * (not rating))

    users, items = index_ids(table.frame[user]), index_ids(table.frame[item])
    if len(items.names) < 2:
        raise InvalidInput(f"{table.path}: column {item!r} holds one item, and a choice needs two")
    values = table.frame[rating].to_numpy() if rating else np.ones(len(table))
    lines = Ratings(users.names, items.names, users.codes, items.codes, values, times)
    ratings, threshold = lines.without_repeats(), options.threshold
    if repeats := len(values) - len(ratings.values):
        rows = "1 row repeats" if repeats == 1 else f"{repeats:,} rows repeat"
        fate = "the last line counts" if times is None else "the latest rating counts"
        notes.append(f"{rows} a user and item; {fate if rating else 'a pair counts once'}.")
    if rating and threshold is None:
        threshold = _middle(table, rating, ratings.values, notes)

    parts: list[FeatureBlock] = []
    if options.user_features:
        each_once = IdCodes(users.names, np.arange(len(users.names)))
        parts, more_notes = join_user_features(options.user_features, user, each_once, MAX_NAMED)
        notes += more_notes
    dataset = from_ratings(name, ratings, threshold, options, parts, lines)
    return replace(dataset, notes=(*notes, *dataset.notes))


def _find_roles(table: Table, options: DatasetOptions) -> dict[str, str]:
    roles = {}
    for role, asked in (("user", options.user), ("item", options.item)):
        if not (column := role_column(table, role, asked)):
            raise lacking_role(table, role, _OTHER_SHAPES)
        roles[role] = column
    if options.interactions:
        return distinct_roles(roles)
    rating = role_column(table, "rating", options.rating)
    if options.rating is None and not table.has_header and holds_times(table, "3"):
        rating = None
    if rating:
        return distinct_roles(roles | {"rating": rating})
    if options.threshold is not None:
        raise lacking_role(table, "rating", ", or leave out --threshold")
    for column in table.frame.columns:
        if column not in roles.values() and _holds_outcomes(table, column):
            raise InvalidInput(
                f"{table.path} has no column of ratings, but {column!r} may say which rows were "
                f"misses. If it does, give --rating {column!r}; if every row is an item that its "
                "user wanted, give --interactions"
            )
    return distinct_roles(roles)


def _holds_outcomes(table: Table, column: str) -> bool:
    """Say whether a column holds yes and no, or counts of which some are 0."""
    if table.frame[column].dtype.is_nested():
        return False
    cells = table.text(column).unique()
    if (values := read_truths(cells)) is None:
        written = bare(cells)
        values = written.str.replace(",", ".").cast(pl.Float64, strict=False)
        if values.count() < written.count():
            return False
    found = {*values.drop_nulls().cast(pl.Float64)}
    return found in ({0, 1}, {-1, 1}) or (0 in found and bool(_COUNTS.search(column)))


def _read_ratings(table: Table, column: str) -> pl.Series:
    truths = read_truths(table.text(column))
    return (table.numbers(column) if truths is None else truths).alias(column)


def _order_lines(
    table: Table, roles: dict[str, str], options: DatasetOptions, notes: list[str]
) -> tuple[Table, NDArray[np.float64] | None]:
    """Sort the lines by time wherever that can matter, and add the column of times to `roles`."""
    is_needed = bool(options.time or options.history or options.by_time)
    has_repeats = (
        "rating" in roles and table.frame[[roles["user"], roles["item"]]].is_duplicated().any()
    )
    if not is_needed and not has_repeats:
        return table, None
    if not (column := time_column(table, options.time, roles.values())):
        if options.by_time:
            raise lacking_role(table, "time")
        if options.history:
            notes.append("No column of times was found; --time names one.")
        return table, None
    roles["time"] = column
    distinct_roles(roles)
    table, times = in_time_order(table, column, is_needed, notes)
    return table, None if times is None else times.to_numpy()


def _middle(table: Table, column: str, values: NDArray[np.float64], notes: list[str]) -> float:
    """Return the default threshold. Counts have a long tail, which leaves next to none above it."""
    low, high = values.min(), values.max()
    middle = float(low / 2 + high / 2)
    above, is_binary = (values > middle).sum(), np.isin(values, (low, high)).all()
    if above < _LEAST_PAYING * len(values) and not is_binary:
        raise InvalidInput(
            f"{table.path}: column {column!r} looks like counts, not ratings. It runs from "
            f"{low:g} to {high:g}, and only {above:,} of its {len(values):,} values lie above the "
            f"middle, so next to nothing would pay. Give --threshold 0 to reward any count, or "
            f"--threshold {np.median(values):g} to reward those above the median"
        )
    notes.append(f"Ratings run from {low:g} to {high:g}; --threshold defaults to the middle.")
    return middle
