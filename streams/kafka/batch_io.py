"""Reading and writing whole batches with aiokafka, for the roles that run an event loop."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager
from typing import Any, NamedTuple, Self, TypeAlias

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.errors import KafkaError

from evenhand.streams.events import Record
from evenhand.streams.kafka.connections import connection
from evenhand.streams.kafka.errors import RETRIABLE, sorted_errors
from evenhand.streams.kafka.errors import NotRetriable as NotRetriable
from evenhand.streams.kafka.errors import RecordTooLarge as RecordTooLarge
from evenhand.streams.kafka.lenient_headers import allow_any_header_name
from evenhand.streams.kafka.topic_configs import wrong_config
from evenhand.streams.settings import Settings

Headers: TypeAlias = list[tuple[str, bytes]]
Message: TypeAlias = tuple[bytes | None, bytes | None]  # key and value

_BATCH_BYTES = 900_000  # under the broker's default limit of 1 MB
_NO_HEADERS: Headers = []
_LOG_APPEND_TIME = 1


class AppendedBatch(NamedTuple):
    """Records that the broker has appended together."""

    offset: int
    size: int
    time: int


class BatchWriter:
    """An idempotent producer, so that its own retries neither repeat nor reorder a batch.

    A batch that fails leaves a gap in the producer's sequence numbers, after which Kafka refuses
    all that follows. So a failure replaces the producer, and the writer stays usable.
    """

    def __init__(self, settings: Settings) -> None:
        self.time = 0  # the broker's clock, as of its last answer
        self._clock_offset = -math.inf  # from the monotonic clock to the broker's, in milliseconds
        self._settings = settings
        self._producer: AIOKafkaProducer | None = None
        self._connecting = asyncio.Lock()
        self._closing: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        with sorted_errors("Write", f"the topics of {self._settings.name!r}"):
            await self._connect()
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._producer:
            self._discard(self._producer)
        await asyncio.gather(*self._closing)

    def now(self) -> int:
        """Estimate the broker's clock. It errs early, by the time that the last answer took."""
        return int(max(0, 1000 * time.monotonic() + self._clock_offset))

    async def write(
        self,
        topic: str,
        partition: int,
        messages: Iterable[Message],
        headers: Iterable[Headers] = (),
    ) -> list[AppendedBatch]:
        """Append in order, and return once the broker has them all.

        Raises one of `TRANSIENT`, or else NotRetriable. Either way, some may have been stored.
        """
        with sorted_errors("Write", topic):
            producer = self._producer or await self._connect()
            try:
                return [
                    await self._send(producer, batch, topic, partition)
                    for batch in _pack(producer, list(messages), iter(headers))
                ]
            except KafkaError:
                self._discard(producer)
                raise

    async def _send(
        self, producer: AIOKafkaProducer, batch: Any, topic: str, partition: int
    ) -> AppendedBatch:
        size = batch.record_count()
        batch.close()
        stored = await (await producer.send_batch(batch, topic, partition=partition))
        if stored.timestamp_type != _LOG_APPEND_TIME:  # we may not have been shown its settings
            raise wrong_config(topic, "message.timestamp.type", "CreateTime")
        self.time = max(self.time, stored.timestamp)
        self._clock_offset = stored.timestamp - 1000 * time.monotonic()
        return AppendedBatch(stored.offset, size, stored.timestamp)

    async def _connect(self) -> AIOKafkaProducer:
        async with self._connecting:
            if self._producer is None:
                producer = AIOKafkaProducer(
                    **connection(self._settings),
                    enable_idempotence=True,
                    max_batch_size=_BATCH_BYTES,
                )
                try:
                    await producer.start()
                except BaseException:
                    self._discard(producer)
                    raise
                self._producer = producer
            return self._producer

    def _discard(self, producer: AIOKafkaProducer) -> None:
        """Close it in the background, so that other partitions' batches in flight can finish."""
        if self._producer is producer:
            self._producer = None
        self._closing.add(closing := asyncio.create_task(close(producer)))
        closing.add_done_callback(self._closing.discard)


def _pack(
    producer: AIOKafkaProducer, messages: Iterable[Message], headers: Iterator[Headers]
) -> Iterator[Any]:
    """Yield each batch as it fills, so that a large snapshot is not copied all at once."""
    batch = producer.create_batch()
    for key, value in messages:
        own = next(headers, _NO_HEADERS)
        while batch.append(timestamp=0, key=key, value=value, headers=own) is None:
            yield batch
            batch = producer.create_batch()
    if batch.record_count():
        yield batch


class Fenced(Exception):
    """Someone else has written to a partition that should be ours alone."""


# What is worth another try.
TRANSIENT: tuple[type[Exception], ...] = (Fenced, TimeoutError, OSError, *RETRIABLE)


class FencedWriter:
    """Appends to one partition, and notices if anyone else has. The offsets tell."""

    def __init__(self, writer: BatchWriter, topic: str, partition: int, end: int) -> None:
        self.end = end
        self._writer, self._topic, self._partition = writer, topic, partition

    async def append(self, messages: Sequence[Message]) -> list[AppendedBatch]:
        acks = await self._writer.write(self._topic, self._partition, messages)
        for ack in acks:
            if ack.offset != self.end:
                raise Fenced(f"another worker wrote to {self._topic} at offset {self.end}")
            self.end += ack.size
        return acks


@asynccontextmanager
async def reader(
    settings: Settings, topic: str = "", *, committed_only: bool = False
) -> AsyncIterator[AIOKafkaConsumer]:
    """Open a consumer outside any group. What is not retriable leaves the block as NotRetriable."""
    allow_any_header_name()
    consumer = AIOKafkaConsumer(
        **connection(settings),
        auto_offset_reset="earliest",
        isolation_level="read_committed" if committed_only else "read_uncommitted",
        max_partition_fetch_bytes=4 << 20,
    )
    try:
        with sorted_errors("Read", topic or f"the topics of {settings.name!r}"):
            await consumer.start()
            yield consumer
    finally:
        await close(consumer)


async def read_to_end(
    settings: Settings, topic: str, partition: int, start: int = 0
) -> AsyncIterator[Record]:
    """Yield what a partition holds from `start` on. It must not be written in transactions."""
    place = TopicPartition(topic, partition)
    async with reader(settings, topic) as consumer:
        consumer.assign([place])
        consumer.seek(place, start)
        end = (await consumer.end_offsets([place]))[place]
        start = max(start, (await consumer.beginning_offsets([place]))[place])
        while start < end:
            for record in (await consumer.getmany(timeout_ms=500)).get(place, ()):
                yield record
            start = await consumer.position(place)


async def close(client: Any) -> None:
    """Stop a client. With the broker gone, a producer would wait for it for ever."""
    try:
        await asyncio.wait([asyncio.ensure_future(client.stop())], timeout=3)
    except asyncio.CancelledError:  # the loop is ending, so `stop` will never get to the sockets
        if isinstance(client, AIOKafkaProducer):
            await client.client.close()
        raise
