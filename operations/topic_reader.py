"""One name's topics, read as they stand. Workers may be writing meanwhile.

aiokafka unpacks records in C, several times faster than the blocking client, so it is used here
on a loop that runs only while a call waits for it.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import KafkaError, TopicAuthorizationFailedError

from evenhand.bandits.catalogue.catalogue import Catalogue
from evenhand.bandits.errors import Failure, StateMismatch
from evenhand.streams.events import Rejection
from evenhand.streams.kafka import batch_io, connections
from evenhand.streams.kafka.errors import lacking_topic_right
from evenhand.streams.kafka.lenient_headers import allow_any_header_name
from evenhand.streams.kafka.topics import Topics, deleted_topics, ensure_topics
from evenhand.streams.settings import Settings
from evenhand.streams.state.catalogue_records import decode_change
from evenhand.streams.state.snapshots import OWNERS, SHARED, SnapshotReader

_CATCH_UPS = 5
_STALL_SECONDS = 30

_decode_rejection = msgspec.json.Decoder(Rejection).decode


class TopicReader:
    """A `kind` is a field of `Topics`."""

    def __init__(self, settings: Settings, reader: AIOKafkaConsumer, loop: asyncio.Runner) -> None:
        self.settings = settings
        self.topics = Topics.of(settings.name)
        with connections.admin_client(settings) as admin:
            described = admin.describe_topics([*self.topics, self.topics.models])
        self._counts = {topic["name"]: len(topic["partitions"]) for topic in described}
        if lost := [t for t in (self.topics.decisions, self.topics.rewards) if not self._counts[t]]:
            raise deleted_topics(settings.name, lost)
        self.partitions = self._counts[self.topics.decisions]
        self._reader, self._run = reader, loop.run
        self._rejected: dict[tuple[str, int], dict[int, str]] = defaultdict(dict)
        self._rejected_ends: dict[int, int] = {}

    def spans(self, kind: str) -> list[range]:
        """Return the offsets that each of a topic's partitions holds now."""
        topic = getattr(self.topics, kind)
        places = [TopicPartition(topic, number) for number in range(self._counts[topic])]
        if not places:  # the topic was deleted
            return []
        starts = self._run(self._reader.beginning_offsets(places))
        ends = self._run(self._reader.end_offsets(places))
        return [range(starts[place], ends[place]) for place in places]

    def span(self, kind: str, number: int) -> range:
        spans = self.spans(kind)
        return spans[number] if number < len(spans) else range(0)

    def records(
        self, kind: str, number: int, start: int = 0, stop: int | None = None
    ) -> Iterator[Any]:
        """Yield what is left of these offsets; by default, up to the partition's end."""
        held, place = self.span(kind, number), TopicPartition(getattr(self.topics, kind), number)
        start, stop = max(start, held.start), held.stop if stop is None else min(stop, held.stop)
        while start < stop:
            records, start = self._run(self._fetch(place, start))
            yield from (record for record in records if record.offset < stop)

    def snapshot(
        self, number: int, streams: Iterable[str] = (*SHARED, *OWNERS), kind: str = "state"
    ) -> SnapshotReader:
        """Return a partition's latest snapshot, from "state" or from "shares"."""
        snapshot, end = SnapshotReader(streams), 0
        # Compaction may remove a snapshot while it is read. By then a later one has been written.
        for _ in range(_CATCH_UPS):
            for record in self.records(kind, number, end):
                snapshot.take(record.offset, record.key, record.value)
                end = record.offset + 1
            if snapshot.is_whole():
                break
        return snapshot

    def catalogue(self) -> Catalogue:
        """Read it after the snapshots, so that it has every arm and column that they hold."""
        catalogue = Catalogue(self.settings.max_columns)
        for record in self.records("catalogue", 0):
            catalogue.apply(decode_change(record.value))
        return catalogue

    def rejected(self, kind: str, number: int) -> dict[int, str]:
        """Return one partition's events that have been set aside: the field at fault, by offset."""
        for place, span in enumerate(self.spans("rejected")):
            start, self._rejected_ends[place] = self._rejected_ends.get(place, 0), span.stop
            for _, rejection in self.rejections(place, start, span.stop):
                fields = self._rejected[rejection.topic, rejection.partition]
                fields[rejection.offset] = rejection.field
        return self._rejected[getattr(self.topics, kind), number]

    def rejections(self, number: int, start: int, stop: int) -> Iterator[tuple[int, Rejection]]:
        """Yield rejections with their times."""
        for record in self.records("rejected", number, start, stop):
            try:
                yield record.timestamp, _decode_rejection(record.value or b"")
            except ValueError:
                continue  # no worker wrote this

    async def _fetch(self, place: TopicPartition, start: int) -> tuple[list[Any], int]:
        """Return the next records, and the offset after them. Aborted batches leave gaps."""
        reader, deadline = self._reader, time.monotonic() + _STALL_SECONDS
        if reader.assignment() != {place}:
            reader.assign([place])
        reader.seek(place, start)
        while time.monotonic() < deadline:
            records = (await reader.getmany(timeout_ms=200)).get(place, [])
            if (position := await reader.position(place)) > start:
                return records, position
        raise Failure(f"Kafka stopped answering while {place.topic} was being read")


@contextmanager
def open_topics(settings: Settings, strict: bool = True) -> Iterator[TopicReader]:
    """Connect. Unless `strict`, go on with topics on which a worker would refuse to start."""
    try:
        ensure_topics(settings, create=False)
    except StateMismatch:
        if strict:
            raise
    with asyncio.Runner() as loop, connections.plain_errors(settings):
        reader = loop.run(_reader(settings))
        try:
            loop.run(reader.start())
            yield TopicReader(settings, reader, loop)
        except TopicAuthorizationFailedError as error:
            raise lacking_topic_right(error, "Read") from None
        except (KafkaError, TimeoutError) as error:
            raise Failure(f"Kafka at {settings.broker}: {error!r}") from None
        finally:
            loop.run(batch_io.close(reader))


async def _reader(settings: Settings) -> AIOKafkaConsumer:
    allow_any_header_name()
    return AIOKafkaConsumer(
        **connections.connection(settings),
        auto_offset_reset="earliest",
        isolation_level="read_committed",
        fetch_max_wait_ms=10,  # a fetch at a partition's end holds up the next request
        max_partition_fetch_bytes=4 << 20,
    )
