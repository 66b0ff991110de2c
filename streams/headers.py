"""The record headers that evenhand reads. They leave an event's own bytes as they were sent."""

import re
from typing import NamedTuple

from evenhand.streams.events import Record

ORIGIN = "evenhand-origin"
TIMEOUT = "evenhand-timeout"
CATALOGUE_END = "evenhand-catalogue"
UNANSWERED = ("evenhand-unanswered", b"1")  # on the cancel of a caller who got no decision
SHED = "deadline"  # the field of the rejection that a worker logs for a context that it sheds

_CLOCK_SKEW_MS = 5000


class EventOrigin(NamedTuple):
    """Where and when a forwarded event first reached Kafka, in the wrong partition."""

    partition: int
    offset: int
    time: int

    @classmethod
    def of(cls, record: Record) -> "EventOrigin | None":
        if not (header := dict(record.headers).get(ORIGIN)):
            return None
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
    return _number(record, TIMEOUT)


def catalogue_header(end: int) -> tuple[str, bytes]:
    """Ask that a context be decided with the catalogue's changes before this offset."""
    return CATALOGUE_END, b"%d" % end


def catalogue_end_of(record: Record) -> int:
    """Return how far a context's sender had read the catalogue, or 0 if it has not said."""
    return _number(record, CATALOGUE_END) or 0


def _number(record: Record, header: str) -> int | None:
    text = dict(record.headers).get(header) or b""
    return int(text) if text.isdigit() and len(text) <= 15 else None
