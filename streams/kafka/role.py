"""What a role that consumes in a group sees of Kafka: whole fetches, and control of what is read.

Positions are the role's own affair: nothing is read from a partition until the role says where to
start. `faust_adapter.running_agent` runs a role.
"""

import asyncio
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

from aiokafka import TopicPartition

from evenhand.streams.events import Record


class FetchedBatch(NamedTuple):
    """All that a partition holds from `start` to `end`. Aborted transactions leave gaps."""

    start: int
    end: int
    records: Sequence[Record]


class Fetch(NamedTuple):
    generation: int  # of the group; a new one means that nothing is being followed
    partitions: frozenset[int]
    batches: dict[TopicPartition, FetchedBatch]
    deleted: Sequence[TopicPartition] = ()  # paused, as the log lacks the offset to be read


class GroupFeed(Protocol):
    """The group's consumer, as a role may use it."""

    owner: str  # this process, as HOST-PID

    def follow(self, place: TopicPartition, offset: int | None) -> None:
        """Read from this offset on; None pauses. Fetches made earlier may still arrive."""

    def commit(self, offsets: dict[TopicPartition, tuple[int, str]]) -> "asyncio.Future[None]":
        """Store offsets, each with a note, in the group. It may fail without a word."""

    async def committed(
        self, places: Iterable[TopicPartition]
    ) -> dict[TopicPartition, tuple[int, str]]:
        """Return the offsets and notes that the group holds."""


class Role(Protocol):
    async def handle(self, fetch: Fetch, feed: GroupFeed) -> None:
        """Take one fetch. Calls never overlap."""

    async def release(self) -> None:
        """Finish all writing: the partitions may go to another process."""
