"""Times as files and flags give them, which may be without a zone."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, tzinfo
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import polars as pl

from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.inputs.times import as_time
from evenhand.replay.tables.numbers import without_missing
from evenhand.replay.tables.table import Table

_SECONDS = re.compile(r"-?[0-9]+([.,][0-9]+)?")
_DAY_COUNT = re.compile(r"[3-6]\d{4}([.,]\d+)?")
# That, a year, or 20240131. As Unix seconds, all would be in 1970.
_DATE_AS_NUMBER = re.compile(rf"{_DAY_COUNT.pattern}|(19|20)\d\d(\d{{4}})?([.,]0+)?")
_MAIL_FORMAT = "%a, %d %b %Y %H:%M:%S %z"
_WITH_NAMES = ("%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%d-%b-%Y")
_NAMED_DATE = re.compile(r"(\w+[ -]\s*\w+,?[ -]\s*\d{4}),?(.*)")
_YEAR_FIRST = re.compile(r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)")
_TWELVE_HOURS = re.compile(r"(?i)^ (0[1-9]|1[0-2])([:.\d]+) ?([AP])M")
_END_OF_TIME = 253_402_300_799.0  # databases write 9999-12-31 for "never"
_YEAR_LAST = r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4})"
_COMMON_FORMATS = ("%Y-%m-%d", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M:%S%.f%#z")


class TimeReader:
    """Reads Unix seconds, ISO 8601, dates that name their month, and the `format` it is given."""

    def __init__(self, zone: str | None = None, format: str | None = None) -> None:
        self._zone = None if zone is None else _find_zone(zone)
        self._format = format

    def read(self, value: Any, name: str) -> float:
        """Return Unix seconds. `name` is what an error calls the value.

        >>> TimeReader("+01:00").read("1970-01-02", "expires") / 3600
        23.0
        """
        if not isinstance(value, str):
            return as_time(value, name)
        text = value.strip()
        if (time := self._parse(text)) is None:
            if _SECONDS.fullmatch(text) and not _DATE_AS_NUMBER.fullmatch(text):
                return as_time(float(text.replace(",", ".")), name)
            raise InvalidInput(f"{name} is {text!r:.60}, {self._problem(text)}")
        if time.tzinfo is None and self._zone is None:
            raise InvalidInput(
                f"{name} is {text!r:.60}, with no time zone; "
                "give one with --timezone, such as UTC or Europe/Paris"
            )
        return min(time.replace(tzinfo=time.tzinfo or self._zone).timestamp(), _END_OF_TIME)

    def _parse(self, text: str) -> datetime | None:
        if self._format and (time := _first_fit(text, [self._format])):
            return time
        if (named := _NAMED_DATE.match(text)) and (day := _first_fit(named[1], _WITH_NAMES)):
            text = f"{day.date()}{named[2]}"
        if date := _YEAR_FIRST.match(text):
            clock = re.sub(r" ?(UTC|GMT|z)$", "Z", text[date.end() :])
            clock = re.sub(r"^([ T])(\d:)", r"\g<1>0\2", re.sub(r" (?=[+-]\d)", "", clock))
            clock = _TWELVE_HOURS.sub(_as_24_hours, clock)
            with suppress(ValueError):
                return datetime.fromisoformat(f"{date[1]}-{date[2]:0>2}-{date[3]:0>2}{clock}")
        return _first_fit(text.replace("GMT", "Z"), [_MAIL_FORMAT]) if "," in text else None

    def _problem(self, text: str) -> str:
        if self._format:
            return f"which does not fit {self._format!r}"
        if _DAY_COUNT.fullmatch(text):
            return "which looks like a spreadsheet's count of days; format the column as dates"
        return (
            "not clearly Unix seconds or ISO 8601, such as 2024-01-31T09:00Z; "
            "say how it is written with --time-format, such as '%d/%m/%Y'"
        )


def read_times(table: Table, column: str) -> pl.Series:
    """Return numbers that rise with time: the column's own, or its dates as Unix seconds.

    A date with no zone is in UTC. The rest of the column must show how to read `01/02/2024`.
    """
    cells = without_missing(table.text(column))
    # Two marks between digits make a date. To try those as numbers would only take time.
    if not cells.head(100).str.contains(r"\d[-/:]\d+[-/:]\d").any():
        numbers, unreadable = table.try_numbers(column)
        if 2 * numbers.count() > cells.count():
            problem = "is not a time like the others; correct it or empty it"
            table.refuse(column, unreadable, problem)
            return numbers.alias(column)
    remedy = "write it as 2024-01-31T09:00, or as Unix seconds"
    if (year_last := cells.str.contains(_YEAR_LAST)).any():
        first, second = (cells.str.extract(_YEAR_LAST, part).cast(pl.Int64) for part in (1, 2))
        is_day_first = (first > 12).any()
        if not is_day_first and not (second > 12).any():
            problem = f"could have its day or its month first; {remedy}"
            table.refuse(column, year_last & (first != second), problem)
        cells = cells.str.replace(_YEAR_LAST, "$3-$2-$1" if is_day_first else "$3-$1-$2")
    seconds = _read_dates(cells)
    table.refuse(
        column, seconds.is_null() & cells.is_not_null(), f"is not clearly a time; {remedy}"
    )
    return seconds.alias(column)


def _read_dates(cells: pl.Series) -> pl.Series:
    """Read the common forms all at once, and any other one by one, up to the first fault."""
    spaced = pl.first().str.replace(r"^(\d{4}-\d\d-\d\d)T", "$1 ").str.replace(" UTC$", "")
    readings = (
        spaced.str.to_datetime(format, time_unit="us", strict=False).dt.epoch("us") / 1e6
        for format in _COMMON_FORMATS
    )
    has_year = pl.first().str.contains(r"^\d{4}-")
    seconds = cells.to_frame().select(pl.when(has_year).then(pl.coalesce(readings))).to_series()
    reader, others = TimeReader("UTC"), {}
    with suppress(InvalidInput):
        for text in cells.filter(seconds.is_null()).drop_nulls().unique(maintain_order=True):
            others[text] = reader.read(text, cells.name)
    if not others:
        return seconds
    return seconds.fill_null(cells.replace_strict(others, default=None, return_dtype=pl.Float64))


def _as_24_hours(clock: re.Match[str]) -> str:
    return f" {int(clock[1]) % 12 + 12 * (clock[3] in 'Pp'):02}{clock[2]}"


def _first_fit(text: str, formats: Iterable[str]) -> datetime | None:
    for format in formats:
        with suppress(ValueError, re.error):
            return datetime.strptime(text, format)
    return None


def _find_zone(name: str) -> tzinfo | None:
    with suppress(ValueError):
        return datetime.strptime("Z" if name.upper() == "UTC" else name, "%z").tzinfo
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InvalidInput(
            f"--timezone takes UTC, an offset such as +01:00, or a name such as Europe/Paris, "
            f"got {name!r:.60}"
        ) from None
