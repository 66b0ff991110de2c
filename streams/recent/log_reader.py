"""Filling a `DecisionCache` from the log. It reads only when it is asked to."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager

from aiokafka import AIOKafkaConsumer, TopicPartition

from evenhand.bandits.errors import Failure
from evenhand.streams.kafka import batch_io
from evenhand.streams.recent.cache import DecisionCache
from evenhand.streams.settings import Settings

_REQUEST_SECONDS = 5.0
_RETRY_SECONDS = 0.1
_STALE_SECONDS = 60.0  # after which a partition's next records may be too old to matter
_RECORDS_A_TURN = 500  # a backlog must not keep the other tasks waiting


class DecisionLogReader:
    def __init__(self, settings: Settings) -> None:
        self.cache = DecisionCache(settings)
        self._settings = settings
        self._positions: dict[TopicPartition, int] = {}
        self._read_at: dict[int, float] = {}  # by partition, on the monotonic clock
        self._turn = asyncio.Lock()

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        # A reward in an aborted transaction must not count.
        async with batch_io.reader(self._settings, committed_only=True) as self._consumer:
            yield

    async def catch_up(self, partitions: Collection[int], most_records: float = math.inf) -> bool:
        """Read all that these partitions hold now, unless that is too much. Say if it was read.

        Callers who wait together share one read. One who is cancelled leaves the rest to the next.
        """
        asked_at = time.monotonic()
        async with self._turn:
            while behind := [n for n in partitions if self._read_at.get(n, -math.inf) < asked_at]:
                began = time.monotonic()
                try:
                    ends = await self._unread_ends(behind)
                    if sum(end - self._positions[p] for p, end in ends.items()) > most_records:
                        return False
                    await self._read(ends)
                    self._read_at.update(dict.fromkeys(behind, began))
                except batch_io.TRANSIENT:
                    await asyncio.sleep(_RETRY_SECONDS)
        self.cache.expire(time.time())
        return True

    async def _unread_ends(self, partitions: list[int]) -> dict[TopicPartition, int]:
        consumer, positions = self._consumer, self._positions
        now, lately = time.time(), time.monotonic() - _STALE_SECONDS
        since = {
            TopicPartition(topic, number): int(1000 * (now - seconds))
            for topic, seconds in self.cache.retention().items()
            for number in partitions
        }
        ends = await end_offsets(consumer, list(since))
        stale = {p: t for p, t in since.items() if self._read_at.get(p[1], -math.inf) < lately}
        for place, first in (await consumer.offsets_for_times(stale) if stale else {}).items():
            start = min(first.offset, ends[place]) if first else ends[place]
            positions[place] = max(start, positions.get(place, 0))
        for place, end in ends.items():
            check_not_cut(place, positions[place], end)
        return {place: end for place, end in ends.items() if positions[place] < end}

    async def _read(self, ends: dict[TopicPartition, int]) -> None:
        consumer, positions = self._consumer, self._positions
        if not ends.keys() <= consumer.assignment():
            consumer.assign(list(positions))
            for place, position in positions.items():
                consumer.seek(place, position)
                consumer.pause(place)
        for place in ends:
            if await consumer.position(place) != positions[place]:  # stale records are skipped
                consumer.seek(place, positions[place])
        consumer.resume(*ends)
        try:
            while ends:
                batches = await consumer.getmany(*ends, timeout_ms=100, max_records=_RECORDS_A_TURN)
                for place, records in batches.items():
                    for record in records:
                        self.cache.on_record(place, record)
                    positions[place] = records[-1].offset + 1
                for place in batches or list(ends):  # a transaction's markers give no record
                    positions[place] = await consumer.position(place)
                    if positions[place] >= ends[place]:
                        consumer.pause(place)
                        del ends[place]
                await asyncio.sleep(0)
        finally:  # a fetch at a partition's end would hold up the next request
            consumer.pause(*ends)


async def end_offsets(
    consumer: AIOKafkaConsumer, places: list[TopicPartition]
) -> dict[TopicPartition, int]:
    """Ask until Kafka answers."""
    while True:
        try:
            async with asyncio.timeout(_REQUEST_SECONDS):
                return dict(await consumer.end_offsets(places))
        except batch_io.TRANSIENT:
            await asyncio.sleep(_RETRY_SECONDS)


def check_not_cut(place: TopicPartition, position: int, end: int) -> None:
    """What was read no longer describes the log, and new decisions would pass for repeats."""
    if end < position:
        raise Failure(
            f"{place.topic} was deleted or cut short while it was being read; start again"
        )
