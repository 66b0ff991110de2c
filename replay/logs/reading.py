"""Reading any log. Its content decides the format, not its name."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from evenhand.bandits.errors import InvalidInput
from evenhand.replay.logs.compact import CompactReader, is_compact, is_compact_fragment
from evenhand.replay.logs.dsjson import from_dsjson, is_dsjson
from evenhand.replay.logs.json_lines import can_stream, read_lines
from evenhand.replay.logs.logged_round import (
    UNIT,
    Log,
    LoggedRound,
    Range,
    RoundSource,
    check_round,
    earned,
)
from evenhand.replay.logs.native import from_native, is_native
from evenhand.replay.logs.tabular import LogColumns, read_tabular
from evenhand.replay.tables.decoding import decode, read_bytes
from evenhand.replay.tables.records import (
    Records,
    is_json,
    is_parquet,
    json_records,
    line_records,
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
    arm_features: bool = False,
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
    arm_features
        Also give each round the features of its arms, where the log has them.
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
            **({"arm_features": round_.arm_features} if arm_features else {}),
        }
        for round_ in load_shown(Path(path), layout, reward_range).rounds
    ]


def load_log(path: Path, layout: LogColumns = _USUAL, reward_range: Range = UNIT) -> Log:
    """Read a whole log into memory."""
    return _collect(open_log(path, layout, reward_range), lambda round_: round_)


def load_shown(path: Path, layout: LogColumns = _USUAL, reward_range: Range = UNIT) -> Log:
    """As `load_log`, but keep nothing about the arms that were not shown: enough to learn from."""

    def shown(round_: LoggedRound) -> LoggedRound:
        described = round_.arm_features
        kept = {arm: described[arm] for arm in round_.arms if arm in described}
        return msgspec.structs.replace(round_, eligible=None, arm_features=kept)

    return _collect(open_log(path, layout, reward_range), shown)


def open_log(path: Path, layout: LogColumns = _USUAL, reward_range: Range = UNIT) -> RoundSource:
    """Open a log of at least one round. Rewards not yet in [0, 1] come from `reward_range`.

    A table is checked now. Any other log is checked as its rounds are gone through.
    """
    if not -1e12 <= reward_range[0] < reward_range[1] <= 1e12:
        raise InvalidInput(f"the reward range must be LOW then HIGH, got {reward_range}")
    content = None if can_stream(path) else read_bytes(path)
    records = partial(_records, path, content)
    unit, found = records()
    place, first = next(found, (0, {}))
    del found  # and the file's text with it
    if is_compact_fragment(first):
        raise InvalidInput(
            f"{path}, {unit} {place}: this is from a compact log, but the line that starts one is "
            "missing; such a log can be read only from its start"
        )
    if not (is_compact(first) or is_native(first) or is_dsjson(first)):
        whole = read_bytes(path) if content is None else content
        return read_tabular(path, whole, layout, reward_range)
    if any(layout):
        raise InvalidInput(f"{path} is not a plain table, so it has no columns to name or ignore")
    return _RecordLog(path, unit, lambda: records()[1], first, reward_range)


@dataclass
class _RecordLog:
    """A log that is parsed anew each time that it is gone through."""

    path: Path
    unit: str
    records: Callable[[], Records]
    first: dict[str, Any]
    reward_range: Range
    notes: list[str] = field(default_factory=list)

    def __iter__(self) -> Iterator[tuple[int, LoggedRound]]:
        parse, offers, rounds, others = self._parser(), _SharedOffers(), 0, 0
        for place, record in self.records():
            try:
                if (round_ := parse(record)) is None:
                    others += 1
                    continue
                offers.share(round_)
                check_round(round_, offers.members)
            except (InvalidInput, msgspec.DecodeError, UnicodeError, RecursionError) as error:
                cause = str(error).replace("$.", "")
                raise InvalidInput(f"{self.path}, {self.unit} {place}: {cause}") from None
            rounds += 1
            yield place, round_
        if not rounds:
            raise InvalidInput(f"{self.path} holds no round that was shown")
        if others and not is_compact(self.first):
            self.notes = [f"Skipped {others:,} lines: rounds never shown, or stray rewards."]

    def _parser(self) -> Callable[[dict[str, Any]], LoggedRound | None]:
        if is_compact(self.first):
            return CompactReader().read
        parse = from_native if is_native(self.first) else from_dsjson
        return lambda record: parse(record, self.reward_range)


class _SharedOffers:
    """An offer seldom changes. Shared, it takes little memory and is quick to compare."""

    def __init__(self) -> None:
        self.members: dict[str, None] = {}
        self._given: list[str] | None = None
        self._eligible: list[str] | None = None
        self._described: dict[str, dict[str, Any]] = {}

    def share(self, round_: LoggedRound) -> None:
        if (given := round_.eligible) is not self._given:
            if given != self._given:
                self.members = dict.fromkeys(given or ())
                self._eligible = given and list(self.members)
            self._given = given
        if round_.arm_features is not self._described and round_.arm_features != self._described:
            self._described = round_.arm_features
        round_.eligible, round_.arm_features = self._eligible, self._described


def _collect(source: RoundSource, keep: Callable[[LoggedRound], LoggedRound]) -> Log:
    rounds, places = [], []
    for place, round_ in source:
        rounds.append(keep(round_))
        places.append(place)
    return Log(source.path, rounds, places, source.unit, source.notes)


def _records(path: Path, content: bytes | None) -> tuple[str, Records]:
    """Return the word for a place in the file, and its records if it is made of them."""
    if content is None:
        return "line", line_records(path, read_lines(path))
    if is_parquet(content):
        return "row", _parquet_records(path, content)
    text = "" if is_workbook(content) else decode(path, content)[0]
    return json_records(path, text) if is_json(text) else ("line", iter(()))


def _parquet_records(path: Path, content: bytes) -> Records:
    with parquet_errors(path):  # a date that Python cannot hold fails only as its row is taken
        frame = pl.read_parquet(BytesIO(content))
        yield from enumerate(frame.iter_rows(named=True) if "arms" in frame else (), 1)
