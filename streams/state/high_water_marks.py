"""How far a partition has read from each source that may repeat itself, and who was forgotten."""

import msgspec

from evenhand.streams.events import Logged
from evenhand.streams.headers import EventOrigin

LAST_ROW = 2**63 - 1  # of a log; a snapshot can hold no larger number


class HighWaterMarks(msgspec.Struct):
    """Callers decide how many there are, so they are a stream of the snapshot, in chunks."""

    marks: dict[str, int] = {}  # the last offset or row taken from each forwarder and log
    forwarded_at: dict[str, int] = {}  # the time of the last event from each forwarder
    forgotten: dict[str, int] = {}  # hashed users, and when; kept until the horizon passes

    def has_event(self, topic: str, origin: EventOrigin) -> bool:
        """Say whether this is a repeat: a forwarder that crashed sends the same records again.

        The time must not be newer either, so that one false header cannot shut a forwarder out.
        """
        source = f"{topic}/{origin.partition}"
        is_old = origin.time <= self.forwarded_at.get(source, origin.time)
        return is_old and origin.offset <= self.marks.get(source, -1)

    def add_event(self, topic: str, origin: EventOrigin) -> None:
        source = f"{topic}/{origin.partition}"
        self.marks[source], self.forwarded_at[source] = origin.offset, origin.time

    def has_row(self, logged: Logged) -> bool:
        return logged.row <= self.marks.get(_source_of(logged), -1)

    def add_row(self, logged: Logged) -> None:
        self.marks[_source_of(logged)] = logged.row


def _source_of(logged: Logged) -> str:
    return f"log/{logged.log[:64]}"
