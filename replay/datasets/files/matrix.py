"""A matrix with a row for each request, and a column of rewards for each arm."""

import re
from dataclasses import replace

import numpy as np
import polars as pl

from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.inputs.ids import as_id
from evenhand.replay.dataset_options import DatasetOptions
from evenhand.replay.datasets.columns import side_by_side
from evenhand.replay.datasets.dataset import Dataset
from evenhand.replay.datasets.files.rows import describe_arms, order_rows, read_users
from evenhand.replay.datasets.rated import check_size
from evenhand.replay.datasets.table_features import read_truths
from evenhand.replay.tables import Table
from evenhand.replay.tables.roles import complete_rows, note_unused, role_column, time_column
from evenhand.replay.tables.table import fold

_OPTIONS = ("matrix", "user", "user_features", "threshold", "header", "by_time", "time")
_INDEX = re.compile(r"column 1|unnamed: 0|__index_level_0__|id|index|row|round")
_FEWEST_ROWS = 5  # with no header: fewer could be the ratings of users 0 and 1 for items 0 and 1
_ROWS_SAMPLED = 1000


def is_matrix(table: Table, options: DatasetOptions) -> bool:
    """Say whether most cells of each column lie from 0 to 1, and none is named for items."""
    if options.matrix or options.item or options.rating or options.interactions:
        return bool(options.matrix)
    if role_column(table, "item", None) if table.has_header else len(table) < _FEWEST_ROWS:
        return False
    sample = table.filter(pl.int_range(len(table), eager=True) < _ROWS_SAMPLED)
    arms = [arm for arm in _arm_columns(sample, options)[0] if not _holds_remarks(sample, arm)]
    least = len(sample) / 2 if table.has_header else len(sample)
    return len(arms) > 1 and all(_count_rewards(sample, arm) >= least for arm in arms)


def load_matrix(name: str, table: Table, options: DatasetOptions) -> Dataset:
    options.allow_only(_OPTIONS, "a matrix of rewards")
    arms, roles = _arm_columns(table, options)
    arms = [arm for arm in arms if not _holds_text(table, arm)]
    if len(arms) < 2:
        raise InvalidInput(f"{table.path} has fewer than two columns of rewards to choose from")
    check_size(len(table), len(arms), "keep fewer rows or columns")
    table, notes = complete_rows(table, [table.ids(user) for user in roles.values()])
    table, timeline = order_rows(table, roles, options, notes)
    notes.append(f"Each column holds the rewards of an arm; {describe_arms(arms)}.")
    notes += note_unused(table, [*arms, *roles.values()])

    payoffs, missing = np.zeros((len(table), len(arms)), np.float32), 0
    for number, arm in enumerate(arms):
        rewards = _rewards(table, arm, options.threshold)
        payoffs[:, number] = rewards.fill_null(0).to_numpy()
        missing += rewards.null_count()
    if not payoffs.any():
        remedy = "; lower --threshold" * (options.threshold is not None)
        raise InvalidInput(f"no cell of {table.path} pays a reward{remedy}")
    if options.threshold is not None:
        notes.append(f"A value above {options.threshold:g} pays 1.")
    elif not np.isin(payoffs, (0, 1)).all():
        notes.append("A value between 0 and 1 is the chance that the arm pays 1.")
    if missing:
        notes.append(f"Empty cells pay 0; there are {missing:,}.")

    rows = read_users(table, roles.get("user"), options)
    columns, features = side_by_side(rows.parts, len(table))
    ids = tuple(as_id(arm, "an arm's column") for arm in arms)
    dataset = Dataset(name, ids, columns, features, payoffs, rows.users, rows.row_users)
    return replace(dataset, timeline=timeline, notes=(*notes, *rows.notes))


def _arm_columns(table: Table, options: DatasetOptions) -> tuple[list[str], dict[str, str]]:
    """Return the columns of the arms, and by its role any column of users."""
    user = role_column(table, "user", options.user) if table.has_header or options.user else None
    time = time_column(table, options.time, ()) if table.has_header or options.time else None
    others = (column for column in table.frame.columns if column not in (user, time))
    arms = [column for column in others if not _INDEX.fullmatch(fold(column))]
    return arms, {"user": user} if user else {}


def _holds_text(table: Table, column: str) -> bool:
    """Say whether a column has values, and none of them is a number or a truth."""
    if table.frame[column].dtype.is_nested():
        return True
    values, unreadable = table.try_numbers(column)
    return not values.count() and unreadable.any() and read_truths(table.text(column)) is None


def _holds_remarks(table: Table, column: str) -> bool:
    """Say whether a column's text is too scarce, or too uniform, to be a label or ids."""
    cells = table.frame[column].drop_nulls()
    return (2 * len(cells) < len(table) or cells.n_unique() == 1) and _holds_text(table, column)


def _count_rewards(table: Table, column: str) -> int:
    if table.frame[column].dtype.is_nested():
        return 0
    if read_truths(table.text(column)) is not None:
        return len(table)
    values, unreadable = table.try_numbers(column)
    return int((values.fill_null(0).is_between(0, 1) & ~unreadable).sum())


def _rewards(table: Table, arm: str, threshold: float | None) -> pl.Series:
    if (values := read_truths(table.text(arm))) is None:
        values = table.numbers(arm)
    if threshold is not None:
        return (values > threshold).cast(pl.Float64)
    problem = "is not a reward from 0 to 1; --threshold says above which value an arm pays"
    table.refuse(arm, ~values.is_between(0, 1), problem)
    return values
