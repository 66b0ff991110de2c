"""Writing a log, in bounded memory. The file is replaced whole or not at all."""

import itertools
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
import polars as pl

from evenhand.bandits.errors import Failure, InvalidInput, unknown
from evenhand.bandits.inputs.features import FeatureRules
from evenhand.replay.logs.compact import RoundWithCatalogue, compact_lines
from evenhand.replay.logs.dsjson import to_dsjson
from evenhand.replay.logs.logged_round import LoggedRound

FORMATS = ("parquet", "jsonl", "dsjson")
_ALIASES = {"ndjson": "jsonl", "json": "jsonl", "pq": "parquet"}
_ROWS_AT_ONCE = 10_000
_NO_RULES = FeatureRules()
_encode = msgspec.json.Encoder().encode

# Features have no schema, so Parquet holds them as JSON text.
_JSON_COLUMNS = ("features", "arm_features")
_SCHEMA = pl.Schema(
    {
        "id": pl.String(),
        "user": pl.String(),
        "policy": pl.String(),
        "time": pl.Datetime("ms", "UTC"),
        "features": pl.String(),
        "eligible": pl.List(pl.String),
        "arm_features": pl.String(),
        "arms": pl.List(pl.String),
        "propensities": pl.List(pl.Float64),
        "rewards": pl.List(pl.Float64),
    }
)


def log_format(
    path: str | os.PathLike[str], format: str | None = None, compact: bool = False
) -> str:
    """Return the format that `write_log` would use, or raise why the log cannot go there."""
    path = Path(path)
    if path.exists() and not path.is_file():
        raise InvalidInput(f"cannot write a log to {path}: it is not a plain file")
    if not path.parent.is_dir():
        raise InvalidInput(f"cannot write {path}: there is no folder {path.parent}")
    name = (format or path.suffix.removeprefix(".")).lower()
    name = _ALIASES.get(name, name)
    if compact and name != "jsonl":
        remedy = "leave out --format" if format else f"end the name {path.name!r} in .jsonl"
        raise InvalidInput(f"a compact log is JSON Lines; {remedy}")
    if name in FORMATS:
        return name
    if format:
        raise unknown("format", format, FORMATS)
    raise InvalidInput(f"end the name {path.name!r} in .parquet, .jsonl or .dsjson")


def write_log(
    path: str | os.PathLike[str],
    rounds: Iterable[LoggedRound],
    format: str | None = None,
    rules: FeatureRules = _NO_RULES,
) -> int:
    """Write rounds in the format that is named, or else the suffix's, and return how many.

    DSJSON holds features as a model sees them, so it takes the settings' `rules`.
    """
    format = log_format(path, format)
    with _replacing(path) as draft:
        if format == "parquet":
            return _write_parquet(draft, iter(rounds))
        if format == "dsjson":
            return _write_lines(draft, (to_dsjson(round_, rules) for round_ in rounds))
        return _write_lines(draft, rounds)


def write_compact_log(path: str | os.PathLike[str], rounds: Iterable[RoundWithCatalogue]) -> int:
    """Write a compact log, and return how many rounds it holds."""
    numbers = itertools.count()
    with _replacing(path) as draft:
        _write_lines(draft, compact_lines(each for each, _ in zip(rounds, numbers, strict=False)))
    return next(numbers)


@contextmanager
def _replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a draft, in a folder of its own, which then takes the file's place."""
    target = Path(path).resolve()
    try:
        scratch = TemporaryDirectory(dir=target.parent, prefix=".evenhand-")
    except OSError as error:
        raise InvalidInput(f"cannot write {path}: {error.strerror}") from error
    with scratch:
        try:
            yield (draft := Path(scratch.name) / "log")
            with draft.open("r+b") as written:
                os.fsync(written.fileno())
            draft.replace(target)
        except (OSError, pl.exceptions.ComputeError) as error:
            raise Failure(f"cannot write {path}: {error}") from error


def _write_lines(path: Path, values: Iterable[Any]) -> int:
    count = 0
    with path.open("wb") as file:
        for value in values:
            file.write(_encode(value) + b"\n")
            count += 1
    return count


def _write_parquet(path: Path, rounds: Iterator[LoggedRound]) -> int:
    pieces: list[pl.LazyFrame] = [pl.LazyFrame(schema=_SCHEMA)]
    count = 0
    while batch := list(itertools.islice(rounds, _ROWS_AT_ONCE)):
        columns = {name: [getattr(round_, name) for round_ in batch] for name in _SCHEMA}
        for name in _JSON_COLUMNS:
            columns[name] = [_encode(value).decode() for value in columns[name]]
        frame = pl.DataFrame(columns, _SCHEMA, strict=False)
        if any(round_.pinned for round_ in batch):
            pinned = [round_.pinned or None for round_ in batch]
            frame = frame.with_columns(pl.Series("pinned", pinned, pl.List(pl.String)))
        piece = path.with_name(str(count))
        frame.write_parquet(piece, compression="lz4")
        pieces.append(pl.scan_parquet(piece, glob=False))
        count += len(batch)
    pl.concat(pieces, how="diagonal").sink_parquet(path)
    return count
