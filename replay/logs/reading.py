"""Reading any log. Its content decides the format, not its name."""

import os
from collections.abc import Iterable, Sequence
from io import BytesIO
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from evenhand.bandits.errors import InvalidInput
from evenhand.replay.logs.dsjson import from_dsjson, is_dsjson
from evenhand.replay.logs.logged_round import UNIT, Log, LoggedRound, Range, check_round, earned
from evenhand.replay.logs.native import from_native, is_native
from evenhand.replay.logs.tabular import LogColumns, read_tabular
from evenhand.replay.tables.decoding import decode, read_bytes
from evenhand.replay.tables.records import (
    Records,
    is_json,
    is_parquet,
    json_records,
    parquet_errors,
)
from evenhand.replay.tables.workbook import is_workbook

_USUAL = LogColumns()


def read_log(
    path: str | os.PathLike[str],
    *,
    arm: str | None = None,
    reward: str | None = None,
    propensity: str | None = None,
    user: str | None = None,
    ignore: Sequence[str] = (),
    reward_range: Range = UNIT,
) -> list[dict[str, Any]]:
    """Check a whole log, and return its rounds as `Recommender.warm_start` takes them.

    Parameters
    ----------
    path
        An export, DSJSON, a table with one shown arm a row, or an Open Bandit file.
    arm, reward, propensity, user
        A table's columns, where they do not have the usual names.
    ignore
        A table's columns that are not features.
    reward_range
        The Recommender's. A table's rewards must lie in it, and an export's are brought to it.
    """
    layout = LogColumns(
        arm, reward, propensity, user, [ignore] if isinstance(ignore, str) else ignore
    )
    return [
        {
            "user": round_.user,
            "features": round_.features,
            "arms": round_.arms,
            "propensities": round_.propensities,
            **earned(round_, reward_range),
            "reward_range": reward_range,  # so that a Recommender with another one can refuse it
        }
        for round_ in load_log(Path(path), layout, reward_range).rounds
    ]


def load_log(path: Path, layout: LogColumns = _USUAL, reward_range: Range = UNIT) -> Log:
    """Read at least one round. Rewards that are not yet in [0, 1] come from `reward_range`."""
    if not -1e12 <= reward_range[0] < reward_range[1] <= 1e12:
        raise InvalidInput(f"the reward range must be LOW then HIGH, got {reward_range}")
    content = read_bytes(path)
    unit, records = _records(path, content)
    first = next(records, None)
    if not (first and (is_native(first[1]) or is_dsjson(first[1]))):
        del records  # and the file's text with it
        return read_tabular(path, content, layout, reward_range)
    del content
    if any(layout):
        raise InvalidInput(f"{path} is not a plain table, so it has no columns to name or ignore")
    return _from_records(path, unit, chain([first], records), is_native(first[1]), reward_range)


def _from_records(
    path: Path, unit: str, records: Iterable[tuple[int, Any]], native: bool, reward_range: Range
) -> Log:
    rounds: list[LoggedRound] = []
    places, skipped = [], 0
    for place, record in records:
        try:
            round_ = (from_native if native else from_dsjson)(record, reward_range)
            if round_ is None:
                skipped += 1
                continue
            check_round(round_)
        except (InvalidInput, msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise InvalidInput(f"{path}, {unit} {place}: {str(error).replace('$.', '')}") from None
        round_.eligible = round_.eligible and list(dict.fromkeys(round_.eligible))
        # An offer seldom changes. Shared, it takes little memory and is quick to compare.
        if rounds and round_.eligible == rounds[-1].eligible:
            round_.eligible = rounds[-1].eligible
        if rounds and round_.arm_features == rounds[-1].arm_features:
            round_.arm_features = rounds[-1].arm_features
        rounds.append(round_)
        places.append(place)
    if not rounds:
        raise InvalidInput(f"{path} holds no round that was shown")
    notes = [f"Skipped {skipped:,} lines: rounds never shown, or stray rewards."] if skipped else []
    return Log(path, rounds, places, unit, notes)


def _records(path: Path, content: bytes) -> tuple[str, Records]:
    """Return the word for a place in the file, and its records if it is made of them."""
    if is_parquet(content):
        return "row", _parquet_records(path, content)
    text = "" if is_workbook(content) else decode(path, content)[0]
    return json_records(path, text) if is_json(text) else ("line", iter(()))


def _parquet_records(path: Path, content: bytes) -> Records:
    with parquet_errors(path):  # a date that Python cannot hold fails only as its row is taken
        frame = pl.read_parquet(BytesIO(content))
        yield from enumerate(frame.iter_rows(named=True) if "arms" in frame else (), 1)
