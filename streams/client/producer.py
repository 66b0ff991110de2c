"""Writing single events to Kafka in batches, with no caller waiting on a dead broker for long."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import NoReturn

from aiokafka import TopicPartition

from evenhand.bandits.errors import Failure, InvalidInput, StateMismatch
from evenhand.streams.client.deadline import Deadline
from evenhand.streams.kafka import batch_io
from evenhand.streams.settings import Settings

log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.5
_CALLERS_PER_MS, _LONGEST_GAP_MS = 4, 7  # the best of those tried, from 4 to 256 connections
_CONNECT_ERRORS: tuple[type[Exception], ...] = (batch_io.NotRetriable, *batch_io.TRANSIENT)


@dataclass(eq=False, slots=True)
class OutgoingRecord:
    """A record on its way to Kafka. It is done once it has an `offset` or an `error`."""

    destination: TopicPartition
    key: bytes
    value: bytes
    deadline: Deadline | None = None
    on_done: Callable[["OutgoingRecord"], None] | None = None
    headers: batch_io.Headers = field(default_factory=list)  # besides the deadline's
    is_sent: bool = False  # from then on it may reach Kafka, whatever we do
    offset: int | None = None
    timestamp: int = 0  # milliseconds, on the broker's clock
    error: Exception | None = None
    _done: asyncio.Event = field(default_factory=asyncio.Event)

    async def stored(self) -> int:
        """Return the offset once Kafka has the record, or raise why it never will."""
        await self._done.wait()
        if self.error:
            raise self.error
        assert self.offset is not None
        return self.offset

    def finish(self, error: Exception | None) -> None:
        self.error = error
        self._done.set()
        if self.on_done:
            self.on_done(self)


class _WritePacer:
    """Spaces the writes of a busy process, since a request to Kafka costs as much as many records.

    The gap grows with the callers who are waiting, so a quiet process has none. All partitions
    end it together, and so share one request.
    """

    def __init__(self, callers: Callable[[], int]) -> None:
        self._callers = callers
        self._may_write = asyncio.Event()
        self._may_write.set()

    async def wait(self) -> None:
        await self._may_write.wait()
        asyncio.get_running_loop().call_soon(self._start_gap)  # once the others have passed too

    def _start_gap(self) -> None:
        gap_ms = min(self._callers() // _CALLERS_PER_MS, _LONGEST_GAP_MS)
        if gap_ms and self._may_write.is_set():
            self._may_write.clear()
            asyncio.get_running_loop().call_later(gap_ms / 1000, self._may_write.set)


class _PartitionQueue:
    """Only one batch is in flight, so the records behind it can still be withdrawn."""

    def __init__(
        self, destination: TopicPartition, busy_since: dict[TopicPartition, float]
    ) -> None:
        self.records: dict[OutgoingRecord, None] = {}  # in order, until they are done
        self.has_records = asyncio.Event()
        self._destination, self._busy_since = destination, busy_since

    async def run(self, writer: batch_io.BatchWriter, pacer: _WritePacer) -> NoReturn:
        while True:
            while not self.records:
                self._busy_since.pop(self._destination, None)
                self.has_records.clear()
                await self.has_records.wait()
            self._busy_since.setdefault(self._destination, time.monotonic())
            await pacer.wait()
            try:
                await self._send(writer, list(self.records))
                del self._busy_since[self._destination]
            except batch_io.TRANSIENT as error:  # workers count a repeated event once
                log.warning("cannot write to Kafka, and will try again: %s", error)
                await asyncio.sleep(_RETRY_SECONDS)

    async def _send(self, writer: batch_io.BatchWriter, batch: list[OutgoingRecord]) -> None:
        for record in batch:
            record.is_sent = True
        messages = [(record.key, record.value) for record in batch]
        headers = [[r.deadline.header(), *r.headers] if r.deadline else r.headers for r in batch]
        topic, partition = self._destination
        try:
            acks = await writer.write(topic, partition, messages, headers)
        except batch_io.RecordTooLarge as error:
            if len(batch) == 1:
                self._finish(batch[0], InvalidInput(str(error), "size"))
                return
            middle = len(batch) // 2  # find the record at fault, so that only its caller fails
            for half in (batch[:middle], batch[middle:]):
                await self._send(writer, [record for record in half if record in self.records])
        except (batch_io.NotRetriable, StateMismatch) as error:
            log.error("%s", error)
            for record in batch:
                self._finish(record, Failure(str(error)))
        else:
            stored = ((ack.offset + n, ack.time) for ack in acks for n in range(ack.size))
            for record, (offset, timestamp) in zip(batch, stored, strict=True):
                record.offset, record.timestamp = offset, timestamp
                self._finish(record)

    def _finish(self, record: OutgoingRecord, error: Exception | None = None) -> None:
        self.records.pop(record, None)
        record.finish(error)


class ProducerQueue:
    """A record is tried again until Kafka has it, Kafka refuses it for good, or it is withdrawn."""

    def __init__(self, settings: Settings, destinations: Iterable[TopicPartition]) -> None:
        self._settings = settings
        self._busy_since: dict[TopicPartition, float] = {}
        self._queues = {place: _PartitionQueue(place, self._busy_since) for place in destinations}

    def __len__(self) -> int:
        return sum(len(queue.records) for queue in self._queues.values())

    def put(self, record: OutgoingRecord) -> None:
        queue = self._queues[record.destination]
        queue.records[record] = None
        queue.has_records.set()

    async def store(self, record: OutgoingRecord, deadline: Deadline) -> int:
        """Return the record's offset once Kafka has it."""
        self.put(record)
        try:
            return await deadline.wait_for_kafka(record.stored())
        finally:
            self.withdraw(record)

    def withdraw(self, record: OutgoingRecord) -> None:
        self._queues[record.destination].records.pop(record, None)

    def stalled(self, seconds: float) -> list[TopicPartition]:
        """Return the partitions whose batch Kafka has left unanswered for so long."""
        since = time.monotonic() - seconds
        return [place for place, began in self._busy_since.items() if began < since]

    async def run(self, callers: Callable[[], int] = lambda: 0) -> None:
        """`callers` counts those who wait for a reply."""
        pacer = _WritePacer(callers)
        async with AsyncExitStack() as stack:
            writer = batch_io.BatchWriter(self._settings)
            try:
                await stack.enter_async_context(writer)
            except _CONNECT_ERRORS:  # each write tries again, and says why
                stack.push_async_exit(writer)
            async with asyncio.TaskGroup() as tasks:
                for queue in self._queues.values():
                    tasks.create_task(queue.run(writer, pacer))
