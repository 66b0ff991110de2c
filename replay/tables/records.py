"""Formats that name and type their own fields: JSON Lines and Parquet.

As in a context, a nested object gives `home.city`, and a vector gives `at[0]`, `at[1]` and so on.
A column is a vector if each of its lists holds equally many numbers, and more than one.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

import polars as pl

from evenhand.bandits.errors import InvalidInput
from evenhand.replay.tables.table import Table, check_names, tidy

Records = Iterator[tuple[int, dict[str, Any]]]  # each with its place in the file

_PARQUET_ERRORS = (
    *(pl.exceptions.PolarsError, OSError),
    *(pl.exceptions.PanicException, ValueError, OverflowError),  # as for a date out of range
)


def is_parquet(content: bytes) -> bool:
    return content.startswith(b"PAR1")


def is_json(text: str) -> bool:
    return bool(re.match(r"\s*(\[\s*)?\{", text))


def read_parquet(path: Path, content: bytes) -> Table:
    with parquet_errors(path):
        frame = pl.read_parquet(BytesIO(content))
        return _table(path, [part for column in frame for part in unnested(column)], None, "row")


@contextmanager
def parquet_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except InvalidInput:
        raise
    except _PARQUET_ERRORS as error:
        raise InvalidInput(f"cannot read {path} as Parquet: {error}") from error


def read_json(path: Path, text: str) -> Table:
    unit, records = json_records(path, text)
    rows = {place: dict(_flattened(record)) for place, record in records}
    columns: list[pl.Series] = []
    try:
        for name in dict.fromkeys(name for row in rows.values() for name in row):
            columns += _columns(name, [row.get(name) for row in rows.values()])
    except UnicodeEncodeError as error:
        raise InvalidInput(f"{path} escapes half of a Unicode character: {error}") from error
    return _table(path, columns, pl.Series(list(rows)), unit)


def json_records(path: Path, text: str) -> tuple[str, Records]:
    """Read one object per line, or one array of objects. Return the word for a place, too."""
    if text.lstrip().startswith("["):
        return "record", _objects(path, "record", enumerate(_parse(path, text, 1), 1))
    return "line", line_records(path, text.split("\n"))


def line_records(path: Path, lines: Iterable[str]) -> Records:
    numbered = enumerate(lines, 1)
    values = ((number, _parse(path, line, number)) for number, line in numbered if line.strip())
    return _objects(path, "line", values)


def _objects(path: Path, unit: str, values: Iterator[tuple[int, Any]]) -> Records:
    for place, value in values:
        if not isinstance(value, dict):
            raise InvalidInput(f"{path}, {unit} {place}: expected a JSON object")
        yield place, value


def _parse(path: Path, text: str, line: int) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        line += getattr(error, "lineno", 1) - 1
        raise InvalidInput(
            f"{path}, line {line}: not JSON ({getattr(error, 'msg', error)}); "
            "expected one object per line, or one array of objects"
        ) from error


def _flattened(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _columns(name: str, values: list[Any]) -> list[pl.Series]:
    lists = [value for value in values if value is not None]
    if all(isinstance(each, list) for each in lists) and len(set(map(len, lists))) == 1:
        kinds = {type(item) for each in lists for item in each}
        if kinds <= {int, float} and len(lists[0]) > 1:
            places = range(len(lists[0]))
            return [_column(f"{name}[{i}]", [each and each[i] for each in values]) for i in places]
    return [_column(name, values)]


def _column(name: str, values: list[Any]) -> pl.Series:
    kinds = set(map(type, values)) - {type(None)}
    if list in kinds:
        lists = [value if isinstance(value, list) else [value] for value in values]
        return pl.Series(name, [list(map(_text, items)) for items in lists], pl.List(pl.String))
    # A float would round a long id, so integers alone stay text.
    if float in kinds and kinds <= {int, float}:
        return pl.Series(name, list(map(_text, values))).cast(pl.Float64)
    return pl.Series(name, list(map(_text, values)), pl.String)


def _text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value)


def unnested(column: pl.Series) -> Iterator[pl.Series]:
    if column.dtype == pl.Struct:
        for part in column.struct.unnest():
            yield from unnested(part.alias(f"{column.name}.{part.name}"))
        return
    column = column.arr.to_list() if column.dtype == pl.Array else column
    is_numbers = isinstance(column.dtype, pl.List) and column.dtype.inner.is_numeric()
    if is_numbers and len(sizes := column.list.len().drop_nulls().unique()) == 1 and sizes[0] > 1:
        yield from (column.list.get(i).alias(f"{column.name}[{i}]") for i in range(sizes[0]))
    else:
        yield column


def _table(path: Path, columns: list[pl.Series], places: pl.Series | None, unit: str) -> Table:
    names = [column.name.strip() or "unnamed" for column in columns]
    check_names(path, names)
    frame = pl.DataFrame(list(map(pl.Series.alias, map(_tidied, columns), names)))
    if places is None:
        places = pl.int_range(1, len(frame) + 1, eager=True)
    return Table(path, frame, places, unit)


def _tidied(column: pl.Series) -> pl.Series:
    if column.dtype == pl.Float32:  # widened as it is, a rating of 3.7 would lie above 3.7
        return column.cast(pl.String).cast(pl.Float64)
    if column.dtype.is_numeric():
        return column
    if column.dtype.is_nested():
        return column.cast(pl.List(pl.String)).list.eval(tidy(pl.element()))
    if column.dtype == pl.Duration:
        return column.dt.total_milliseconds() / 1000
    return pl.select(tidy(pl.lit(column.cast(pl.String)))).to_series()
