"""The record headers that evenhand reads. They leave an event's own bytes as they were sent."""

import re
from typing import NamedTuple

from evenhand.streams.events import Record

ORIGIN = "evenhand-origin"
TIMEOUT = "evenhand-timeout"


class Origin(NamedTuple):
    """Where and when a forwarded event first reached Kafka, in the wrong partition."""

    partition: int
    offset: int
    time: int

    @classmethod
    def of(cls, record: Record) -> "Origin | None":
        header = dict(record.headers).get(ORIGIN) or b""
        found = re.fullmatch(rb"(\d{1,4}):(\d{1,18}):(\d{1,15})", header)
        return cls(*map(int, found.groups())) if found else None

    def header(self) -> tuple[str, bytes]:
        return ORIGIN, b"%d:%d:%d" % self

    def mark(self, topic: str) -> str:
        return f"{topic}/{self.partition}"


def timeout_header(seconds: float) -> tuple[str, bytes]:
    """Set a context's deadline, counted from when it reaches Kafka so that no clocks need agree."""
    return TIMEOUT, b"%d" % max(0, 1000 * seconds)
