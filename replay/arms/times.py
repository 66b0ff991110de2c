"""Times as files and flags give them, which may be without a zone."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, tzinfo
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.inputs.times import as_time

_SECONDS = re.compile(r"-?[0-9]+([.,][0-9]+)?")
_DAY_COUNT = re.compile(r"[3-6]\d{4}([.,]\d+)?")
# That, a year, or 20240131. As Unix seconds, all would be in 1970.
_DATE_AS_NUMBER = re.compile(rf"{_DAY_COUNT.pattern}|(19|20)\d\d(\d{{4}})?([.,]0+)?")
_WITH_NAMES = ("%a, %d %b %Y %H:%M:%S %z", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y")
_YEAR_FIRST = re.compile(r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)")
_END_OF_TIME = 253_402_300_799.0  # databases write 9999-12-31 for "never"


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
        if date := _YEAR_FIRST.match(text):
            clock = re.sub(r" ?(UTC|GMT|z)$", "Z", text[date.end() :])
            clock = re.sub(r"^([ T])(\d:)", r"\g<1>0\2", re.sub(r" (?=[+-]\d)", "", clock))
            with suppress(ValueError):
                return datetime.fromisoformat(f"{date[1]}-{date[2]:0>2}-{date[3]:0>2}{clock}")
        return (
            None if _SECONDS.fullmatch(text) else _first_fit(text.replace("GMT", "Z"), _WITH_NAMES)
        )

    def _problem(self, text: str) -> str:
        if self._format:
            return f"which does not fit {self._format!r}"
        if _DAY_COUNT.fullmatch(text):
            return "which looks like a spreadsheet's count of days; format the column as dates"
        return (
            "not clearly Unix seconds or ISO 8601, such as 2024-01-31T09:00Z; "
            "say how it is written with --time-format, such as '%d/%m/%Y'"
        )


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
