"""Reading the times that callers give."""

from contextlib import suppress
from datetime import datetime
from numbers import Real
from typing import Any

from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.inputs.plain import plain

Time = float | str | datetime

_LATEST = 253_402_300_800.0  # the year 10000


def as_time(value: Any, field: str) -> float:
    """Return Unix seconds, given those, ISO 8601 text with a zone, or an aware `datetime`.

    >>> as_time("1970-01-01T01:01:00+01:00", "time")
    60.0
    """
    time = plain(value)
    if isinstance(time, str):
        with suppress(ValueError):
            time = datetime.fromisoformat(time)
    if isinstance(time, datetime):
        if time.tzinfo is None:
            raise InvalidInput(f"{field} needs a time zone, such as Z, got {value!r:.60}", field)
        return time.timestamp()
    if isinstance(time, Real) and not isinstance(time, bool) and abs(time) < _LATEST:  # type: ignore[operator]
        return float(time)
    hint = "; it looks like milliseconds" * (isinstance(time, int | float) and abs(time) >= _LATEST)
    problem = f"{field} takes Unix seconds or ISO 8601 text with a zone, got {value!r:.60}{hint}"
    raise InvalidInput(problem, field)


def optional_time(value: Any, field: str) -> float | None:
    """As `as_time`, but None for a value that is missing."""
    return None if value is None or plain(value) is None else as_time(value, field)
