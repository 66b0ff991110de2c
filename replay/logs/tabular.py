"""A log as a table with one shown arm a row: anyone's own, or the Open Bandit Dataset's."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from evenhand.bandits.errors import InvalidInput
from evenhand.replay.datasets.table_features import BOOLEANS, NumericColumn, classify
from evenhand.replay.logs.logged_round import RANGE_REMEDY, Log, LoggedRound, Range
from evenhand.replay.tables import Table, read_table
from evenhand.replay.tables.table import fold

_USUAL_NAMES = {
    "arm": ("arm", "action", "item", "item_id", "arm_id", "action_id"),
    "reward": ("reward", "click", "clicked"),
    "propensity": ("propensity", "propensity_score", "pscore", "probability", "prob"),
    "user": ("user", "user_id"),
}
_NOT_FEATURES = ("id", "event_id", "time", "timestamp")
_OPEN_BANDIT = ("item_id", "position", "click", "propensity_score")
_NAMES_LISTED = 20


class LogColumns(NamedTuple):
    """Which columns of a table are which. One left at None is looked for by its usual names."""

    arm: str | None = None
    reward: str | None = None
    propensity: str | None = None
    user: str | None = None
    ignore: Sequence[str] = ()


def read_tabular(path: Path, content: bytes, layout: LogColumns, reward_range: Range) -> Log:
    named = {role: getattr(layout, role) for role in _USUAL_NAMES}
    usual = [name for names in _USUAL_NAMES.values() for name in names]
    table = read_table(path, [*filter(None, named.values()), *usual], content)
    columns = _find_columns(table, named, layout.ignore)
    notes = [*table.notes, f"Columns: {', '.join(f'{r} is {c!r}' for r, c in columns.items())}."]
    # A `click` beside the reward, or an `item` beside the arm, would give it away.
    skip = {*filter(None, map(table.find, [*usual, *_NOT_FEATURES])), *columns.values()}
    skip |= set(map(table.column, layout.ignore))
    if unused := sorted(skip - set(columns.values())):
        notes.append(f"Not used: {_listed(unused)}.")

    arms = table.ids(columns["arm"])
    table.refuse(columns["arm"], arms.is_null(), "is no arm; every row needs the one shown")
    items: dict[str, dict[str, Any]] = {}
    if all(map(table.find, _OPEN_BANDIT)):
        table, items = _open_bandit(table, arms, notes)
    unknown, offers = [None] * len(table), [list(items)] * len(table)
    rows = zip(
        table.ids(columns["user"]) if "user" in columns else unknown,
        table.text(columns["policy"]) if "policy" in columns else unknown,
        _features(table, skip, notes),
        _offers(table, columns["eligible"], arms) if "eligible" in columns else offers,
        arms,
        _propensities(table, columns["propensity"]) if "propensity" in columns else unknown,
        _rewards(table, columns["reward"], reward_range),
        strict=True,
    )
    rounds = [
        LoggedRound(
            user=user,
            policy=policy,
            features=features,
            eligible=offer or None,
            arm_features=items,
            arms=[arm],
            propensities=[propensity],
            rewards=[reward],
        )
        for user, policy, features, offer, arm, propensity, reward in rows
    ]
    return Log(path, rounds, table.places.to_list(), table.unit, notes)


def _find_columns(
    table: Table, named: dict[str, str | None], ignore: Sequence[str]
) -> dict[str, str]:
    columns: dict[str, str] = {}
    taken = {table.column(name) for name in (*named.values(), *ignore) if name}
    for role, name in named.items():
        usual = filter(None, map(table.find, _USUAL_NAMES[role]))
        found = [table.column(name)] if name else [each for each in usual if each not in taken]
        remedy = f"name it with --{role} (in Python, {role}=)"
        if len(found) > 1:
            either = " and ".join(map(repr, found))
            raise InvalidInput(f"{table.path}: {either} could each be the {role} column; {remedy}")
        if found:
            if (column := found[0]) in columns.values():
                raise InvalidInput(f"{table.path}: {column!r} cannot also be the {role} column")
            columns[role] = column
        elif role in ("arm", "reward"):
            if role == "reward":
                remedy += ". A history such as orders goes in with `warm-start --interactions`"
            raise InvalidInput(
                f"{table.path} has no column called {role!r}; {remedy}. "
                f"Its columns are {', '.join(table.frame.columns[:_NAMES_LISTED])}"
            )
    if policy := table.find("policy"):
        columns["policy"] = policy
    if (eligible := table.find("eligible")) and table.frame[eligible].dtype.is_nested():
        columns["eligible"] = eligible
    return columns


def _offers(table: Table, column: str, arms: pl.Series) -> list[list[str]]:
    offers = table.frame[column].list.drop_nulls().list.unique(maintain_order=True)
    lacking = pl.select(~pl.lit(offers).list.contains(pl.lit(arms))).to_series()
    table.refuse(arms.name, lacking, "was shown, but is not among the eligible ones")
    return offers.to_list()


def _rewards(table: Table, column: str, reward_range: Range) -> pl.Series:
    words = table.text(column).str.to_lowercase()
    is_truth = words.drop_nulls().is_in(list(BOOLEANS)).all()
    rewards = words.replace_strict(BOOLEANS, default=None) if is_truth else table.numbers(column)
    table.refuse(column, rewards.is_null(), "is no reward; write what a miss earns, such as 0")
    low, high = reward_range
    outside = ~rewards.is_between(low, high)
    table.refuse(column, outside, f"is not in [{low:g}, {high:g}]; {RANGE_REMEDY}")
    return ((rewards - low) / (high - low)).clip(0, 1)


def _propensities(table: Table, column: str) -> pl.Series:
    propensities = table.numbers(column)
    impossible = ~propensities.is_between(0, 1, closed="right")
    table.refuse(column, impossible, "is not a probability above 0 and at most 1")
    return propensities


def _features(table: Table, skip: Collection[str], notes: list[str]) -> list[dict[str, Any]]:
    """Keep names and values as they are, so that they mean the same as in live traffic."""
    rows: list[dict[str, Any]] = [{} for _ in range(len(table))]
    kept, left_out = [], defaultdict(list)
    for column in sorted(set(table.frame.columns) - set(skip), key=fold):
        kind = classify(table, column)
        if isinstance(kind, str):
            left_out[kind].append(column)
            continue
        kept.append(name := column.removeprefix("features."))  # as a context nests them
        cells = (
            pl.Series(kind.values).fill_nan(None) if isinstance(kind, NumericColumn) else kind.cells
        )
        for row, value in zip(rows, cells.to_list(), strict=True):
            if value:
                row[name] = value
    for reason, names in left_out.items():
        others = f" (likewise {len(names) - 1} more)" * (len(names) > 1)
        notes.append(f"Left out the column {names[0]!r}, as {reason}{others}.")
    notes.append(f"Features: {_listed(kept) or 'none'}.")
    return rows


def _listed(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_LISTED
    return ", ".join(map(repr, names[:_NAMES_LISTED])) + f" and {more:,} more" * (more > 0)


def _open_bandit(
    table: Table, arms: pl.Series, notes: list[str]
) -> tuple[Table, dict[str, dict[str, Any]]]:
    """Make the position a category, and return the items with their features, if they are there."""
    position = table.column("position")
    table = replace(
        table, frame=table.frame.with_columns(("#" + table.ids(position)).alias(position))
    )
    notes.append("Open Bandit format: each row is one round, and its position is a feature.")
    if not (path := table.path.with_name("item_context.csv")).is_file():
        return table, {}
    items = read_table(path, ["item_id"])
    column = items.column("item_id")
    ids = items.ids(column)
    items.refuse(column, ids.is_null() | ids.is_duplicated(), "is empty, or is there twice")
    table.refuse(table.column("item_id"), ~arms.is_in(ids.implode()), f"is not in {path}")
    return table, dict(zip(ids, _features(items, [column], []), strict=True))
