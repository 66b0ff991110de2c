"""Reading any log. Its content decides the format, not its name."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from evenhand.bandits.errors import InvalidInput
from evenhand.replay.logs import vw_text
from evenhand.replay.logs.compact import CompactReader, is_compact, is_compact_fragment
from evenhand.replay.logs.dsjson import ActionNames, from_dsjson, is_dsjson, without_checkpoints
from evenhand.replay.logs.lines import can_stream, has_lines, read_lines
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
from evenhand.replay.tables.lookalikes import note_lookalikes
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
_Lines = Callable[[], Iterable[str]]  # gives them from the start each time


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
        An export, Vowpal Wabbit's DSJSON or text, a table of shown arms, or an Open Bandit file.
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

    log = _evenly_thinned(_collect(open_log(path, layout, reward_range), shown))
    log.notes.extend(note_lookalikes(arm for round_ in log.rounds for arm in round_.arms))
    return log


def open_log(path: Path, layout: LogColumns = _USUAL, reward_range: Range = UNIT) -> RoundSource:
    """Open a log of at least one round. Rewards not yet in [0, 1] come from `reward_range`.

    A table is checked now. Any other log is checked as its rounds are gone through.
    """
    if not -1e12 <= reward_range[0] < reward_range[1] <= 1e12:
        raise InvalidInput(f"the reward range must be LOW then HIGH, got {reward_range}")
    content = None if can_stream(path) else read_bytes(path)
    lines, guessed = _lines(path, content)
    source: _RecordLog | None
    if lines and vw_text.is_vw_text(lines()):
        source = _open_vw_text(path, lines, reward_range)
    elif not (source := _open_records(path, lines or content or b"", reward_range)):
        whole = read_bytes(path) if content is None else content
        return read_tabular(path, whole, layout, reward_range)
    if any(layout):
        raise InvalidInput(f"{path} is not a plain table, so it has no columns to name or ignore")
    source.assumed = [*guessed, *source.assumed]
    return source


@dataclass
class _RecordLog:
    """A log that is parsed anew each time that it is gone through."""

    path: Path
    unit: str
    records: Callable[[], Iterator[tuple[int, Any]]]
    new_parser: Callable[[ActionNames], Callable[[Any], LoggedRound | None]]
    skipped: str = ""  # what a record that is no round is, if that is worth a note
    assumed: Sequence[str] = ()
    notes: list[str] = field(default_factory=list)

    def __iter__(self) -> Iterator[tuple[int, LoggedRound]]:
        names, offers, rounds, others = ActionNames(), _SharedOffers(), 0, 0
        parse = self.new_parser(names)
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
        self.notes = [*self.assumed, *names.notes()]
        if others and self.skipped:
            self.notes.insert(0, f"Skipped {others:,} {self.skipped}.")


def _open_vw_text(path: Path, lines: _Lines, reward_range: Range) -> _RecordLog:
    multiline = vw_text.is_multiline(lines())
    scale, assumed = vw_text.cost_scale(lines(), reward_range)

    def new_parser(names: ActionNames) -> Callable[[vw_text.Example], LoggedRound | None]:
        parse = partial(vw_text.from_lines, names=names) if multiline else vw_text.from_line
        return lambda example: parse(example, scale)

    def examples() -> Iterator[tuple[int, vw_text.Example]]:
        return vw_text.examples(lines(), multiline)

    return _RecordLog(path, "line", examples, new_parser, "examples that have no cost", assumed)


def _open_records(path: Path, source: _Lines | bytes, reward_range: Range) -> _RecordLog | None:
    """Return None if the records are a table's rows, or if there are none."""
    unit, found = _records(path, source, has_checkpoints=True)
    place, first = next(found, (0, {}))
    del found  # and the file's text with it
    if is_compact_fragment(first):
        raise InvalidInput(
            f"{path}, {unit} {place}: this is from a compact log, but the line that starts one is "
            "missing; such a log can be read only from its start"
        )
    log = partial(_RecordLog, path, unit, lambda: _records(path, source, is_dsjson(first))[1])
    if is_compact(first):
        return log(lambda _: CompactReader().read)
    if is_native(first):
        return log(lambda _: partial(from_native, reward_range=reward_range))
    if is_dsjson(first):
        skipped = "lines: rounds never shown, or stray rewards"
        return log(lambda n: partial(from_dsjson, reward_range=reward_range, names=n), skipped)
    return None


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


def _evenly_thinned(log: Log) -> Log:
    """Thin all rounds as much as the most thinned, so that a learner sees the true rates."""
    most, owed, kept = max(round_.weight for round_ in log.rounds), 0.5, []
    for place, round_ in log:
        if (owed := owed + round_.weight / most) >= 1:
            owed -= 1
            kept.append((place, round_))
    if len(kept) == len(log.rounds):
        return log
    note = (
        f"The log was thinned unevenly (pdrop), so only {len(kept):,} of its {len(log.rounds):,} "
        "rounds are learned. Those have the rates of the real traffic."
    )
    places, rounds = map(list, zip(*kept, strict=True))
    return Log(log.path, rounds, places, log.unit, [*log.notes, note])


def _lines(path: Path, content: bytes | None) -> tuple[_Lines | None, list[str]]:
    """Return the lines of JSON Lines or Vowpal Wabbit's text, and any note on the encoding."""
    if content is None:
        return partial(read_lines, path), []
    text, notes = _text(path, content)
    return partial(text.split, "\n") if has_lines(text.lstrip()) else None, notes


def _text(path: Path, content: bytes) -> tuple[str, list[str]]:
    return ("", []) if is_parquet(content) or is_workbook(content) else decode(path, content)


def _records(path: Path, source: _Lines | bytes, has_checkpoints: bool) -> tuple[str, Records]:
    """Return the word for a place in the file, and its records if it is made of them."""
    if not isinstance(source, bytes):
        lines = without_checkpoints(source()) if has_checkpoints else source()
        return "line", line_records(path, lines)
    if is_parquet(source):
        return "row", _parquet_records(path, source)
    is_array = is_json(text := _text(path, source)[0])
    return json_records(path, text) if is_array else ("line", iter(()))


def _parquet_records(path: Path, content: bytes) -> Records:
    with parquet_errors(path):  # a date that Python cannot hold fails only as its row is taken
        frame = pl.read_parquet(BytesIO(content))
        yield from enumerate(frame.iter_rows(named=True) if "arms" in frame else (), 1)
