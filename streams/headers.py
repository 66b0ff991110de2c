"""The record headers that evenhand reads. They leave an event's own bytes as they were sent."""

import re
from typing import NamedTuple

from evenhand.streams.events import Record

ORIGIN = "evenhand-origin"
TIMEOUT = "evenhand-timeout"
SHED = "deadline"  # the field of the rejection that a worker logs for a context that it sheds

_CLOCK_SKEW_MS = 5000


class EventOrigin(NamedTuple):
    """Where and when a forwarded event first reached Kafka, in the wrong partition."""

    partition: int
    offset: int
    time: int

    @classmethod
    def of(cls, record: Record) -> "EventOrigin | None":
        header = dict(record.headers).get(ORIGIN) or b""
        found = re.fullmatch(rb"(\d{1,4}):(\d{1,18}):(\d{1,15})", header)
        origin = cls(*map(int, found.groups())) if found else None
        # One that lies in the future is no worker's.
        return origin if origin and origin.time <= record.timestamp + _CLOCK_SKEW_MS else None

    def header(self) -> tuple[str, bytes]:
        return ORIGIN, b"%d:%d:%d" % self


def timeout_header(seconds: float) -> tuple[str, bytes]:
    """Set a context's deadline, counted from when it reaches Kafka so that no clocks need agree."""
    return TIMEOUT, b"%d" % max(0, 1000 * seconds)


def timeout_of(record: Record) -> int | None:
    """Return the milliseconds that a context may wait in Kafka, if its caller has said."""
    timeout = dict(record.headers).get(TIMEOUT) or b""
    return int(timeout) if timeout.isdigit() and len(timeout) <= 15 else None
