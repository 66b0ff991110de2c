"""Reading the replies: decisions, cancels and rejections."""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn, TypeAlias

import msgspec
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import KafkaError

from evenhand.bandits.errors import Failure, InvalidInput, StateMismatch
from evenhand.streams.client.cache import DecisionCache, DecisionKey
from evenhand.streams.client.deadline import Deadline
from evenhand.streams.client.reward_config import read_reward_config
from evenhand.streams.headers import SHED
from evenhand.streams.kafka import batch_io
from evenhand.streams.kafka.topics import Topics
from evenhand.streams.settings import Settings

ContextPosition: TypeAlias = tuple[int, int]  # a partition of the contexts topic, and an offset

_HEARTBEAT_SECONDS = 1.0
_CONFIG_SECONDS = 3.0
_CONFIG_TIMEOUT_SECONDS = 60.0
_REQUEST_SECONDS = 5.0
_RETRY_SECONDS = 0.1
_MAX_REJECTIONS = 4096  # one may be read before its context's offset is known, so a few are kept


class _RejectionSummary(msgspec.Struct, gc=False):
    """What is read of a rejection. The event, which is most of its bytes, is skipped."""

    reason: str
    field: str
    topic: str
    partition: int
    offset: int


_decode_rejection = msgspec.json.Decoder(_RejectionSummary).decode


class ReplyConsumer:
    """Keeps a `DecisionCache` up to date, and wakes those who wait for a reply."""

    def __init__(
        self,
        settings: Settings,
        partitions: int,
        cache: DecisionCache,
        on_catalogue: Callable[[bytes | None], None] | None = None,
    ) -> None:
        self.caught_up_at = -math.inf  # on the monotonic clock
        self.records_read = 0
        self._settings, self._topics = settings, Topics.of(settings.name)
        self._partitions, self._cache, self._on_catalogue = partitions, cache, on_catalogue
        self._positions: dict[TopicPartition, int] = {}
        self._rejections: dict[ContextPosition, _RejectionSummary] = {}
        self._waiters: dict[DecisionKey | ContextPosition, set[asyncio.Future[bool]]] = {}
        self._failure: Exception | None = None
        self._moved, self._catch_up_wanted = asyncio.Event(), asyncio.Event()
        # A catch-up that is under way may have asked for the ends too early for a new caller.
        self._this_catch_up, self._next_catch_up = asyncio.Event(), asyncio.Event()

    async def run(self) -> None:
        """Read until cancelled. What stops the reading is raised here, and in every caller."""
        settings = self._settings
        # A reward in an aborted transaction must not count. Without rewards to track, it matters
        # more that someone's open transaction cannot hide a cancel.
        committed_only = self._cache.tracks_rewards
        try:
            # A broker answers one request of a connection at a time, and a fetch is a long poll.
            async with (
                batch_io.reader(settings, committed_only=committed_only) as replies,
                batch_io.reader(settings, committed_only=committed_only) as offsets,
                batch_io.reader(settings) as shares,
            ):
                try:
                    await self._update_config(shares)  # first: the wait says where to start
                    self._positions = await self._start_offsets(offsets)
                    async with asyncio.TaskGroup() as tasks:
                        tasks.create_task(self._consume(replies))
                        tasks.create_task(self._serve_catch_ups(offsets))
                        tasks.create_task(self._watch_config(shares))
                except ExceptionGroup as errors:
                    raise errors.exceptions[0] from None
        except Exception as error:
            self.fail(error)
            raise

    def fail(self, error: Exception) -> None:
        """End every wait, now and from now on, with this error."""
        self._failure = self._failure or error
        for awaited in self._waiters:
            self._wake(awaited)
        self._this_catch_up.set()
        self._next_catch_up.set()

    def check(self) -> None:
        """Raise what stopped the reading, if anything has."""
        if isinstance(self._failure, StateMismatch):
            raise StateMismatch(str(self._failure))
        if self._failure:
            raise Failure(str(self._failure)) from self._failure

    async def catch_up(self) -> None:
        """Return once all that Kafka holds now has been read. Callers share one request."""
        self.check()
        self._catch_up_wanted.set()
        await self._next_catch_up.wait()
        self.check()

    async def wait_for_reply(
        self, key: DecisionKey, position: ContextPosition, timeout: float
    ) -> bool:
        """Say whether a context was decided or cancelled in time, or raise why it was rejected.

        A rejection is matched by position, so that an earlier try's cannot fail this one.
        """
        self.check()
        is_answered = position in self._rejections or self._cache.is_answered(key)
        if not is_answered:
            is_answered = await self._wait(key, position, timeout)
            self.check()
        if rejection := self._rejections.pop(position, None):
            raise InvalidInput(rejection.reason, rejection.field)
        return is_answered

    async def _wait(self, key: DecisionKey, position: ContextPosition, timeout: float) -> bool:
        loop = asyncio.get_running_loop()
        waiter: asyncio.Future[bool] = loop.create_future()
        timer = loop.call_later(timeout, _resolve, waiter, False)
        for awaited in (key, position):
            self._waiters.setdefault(awaited, set()).add(waiter)
        try:
            return await waiter
        finally:
            timer.cancel()
            for awaited in (key, position):
                self._waiters[awaited].discard(waiter)
                if not self._waiters[awaited]:
                    del self._waiters[awaited]

    def _wake(self, awaited: DecisionKey | ContextPosition) -> None:
        for waiter in self._waiters.get(awaited, ()):
            _resolve(waiter, True)

    async def _start_offsets(self, consumer: AIOKafkaConsumer) -> dict[TopicPartition, int]:
        """Begin as far back as the cache remembers, and with the next rejection."""
        topics, now = self._topics, time.time()
        since = {
            TopicPartition(topic, partition): int(1000 * (now - seconds))
            for topic, seconds in self._cache.retention().items()
            for partition in range(self._partitions)
        }
        starts = dict(await consumer.end_offsets([*since, TopicPartition(topics.rejected, 0)]))
        for partition, first in (await consumer.offsets_for_times(since)).items():
            if first:
                starts[partition] = first.offset
        if self._on_catalogue:
            starts[TopicPartition(topics.catalogue, 0)] = 0
        return starts

    async def _consume(self, consumer: AIOKafkaConsumer) -> NoReturn:
        consumer.assign(list(self._positions))
        for partition, start in self._positions.items():
            consumer.seek(partition, start)
        while True:
            batches = await consumer.getmany(timeout_ms=500, max_records=2000)
            for records in batches.values():
                self.records_read += len(records)
                for record in records:
                    self._on_record(record)
            # A transaction's markers move a position without giving a record.
            for partition in batches or self._positions:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_RETRY_SECONDS):
                        self._move(partition, await consumer.position(partition))
            self._cache.expire(time.time())
            self._moved.set()
            await asyncio.sleep(0)  # a backlog must not keep the other tasks waiting

    def _on_record(self, record: Any) -> None:
        if record.topic == self._topics.rejected:
            self._on_rejection(record.value or b"")
        elif record.topic == self._topics.catalogue and self._on_catalogue:
            self._on_catalogue(record.value)
        elif key := self._cache.on_record(record):
            self._wake(key)

    def _on_rejection(self, value: bytes) -> None:
        try:
            rejection = _decode_rejection(value)
        except (ValueError, RecursionError):
            return  # not a worker's
        # A context that was shed is no mistake. Its caller is about to time out, and cancel it.
        if rejection.topic == self._topics.contexts and rejection.field != SHED:
            position = rejection.partition, rejection.offset
            self._rejections[position] = rejection
            if len(self._rejections) > _MAX_REJECTIONS:
                del self._rejections[next(iter(self._rejections))]
            self._wake(position)

    def _move(self, partition: TopicPartition, position: int) -> None:
        if position < self._positions[partition]:
            # The cache no longer describes the log, and new decisions would pass for repeats.
            raise Failure(
                f"{partition.topic} was deleted or cut short while it was being read; start again"
            )
        self._positions[partition] = position

    async def _serve_catch_ups(self, consumer: AIOKafkaConsumer) -> NoReturn:
        """Catch up whenever a caller asks, and every so often to keep `caught_up_at` true."""
        while True:
            self._catch_up_wanted.clear()
            self._this_catch_up, self._next_catch_up = self._next_catch_up, asyncio.Event()
            for partition, end in (await self._end_offsets(consumer)).items():
                while self._positions[partition] < end:
                    self._moved.clear()
                    await self._moved.wait()
            self.caught_up_at = time.monotonic()
            self._this_catch_up.set()
            with suppress(TimeoutError):
                async with asyncio.timeout(_HEARTBEAT_SECONDS):
                    await self._catch_up_wanted.wait()

    async def _end_offsets(self, consumer: AIOKafkaConsumer) -> dict[TopicPartition, int]:
        while True:
            try:
                async with asyncio.timeout(_REQUEST_SECONDS):
                    return dict(await consumer.end_offsets(list(self._positions)))
            except batch_io.TRANSIENT:
                await asyncio.sleep(_RETRY_SECONDS)

    async def _watch_config(self, consumer: AIOKafkaConsumer) -> NoReturn:
        while True:
            await asyncio.sleep(_CONFIG_SECONDS)
            with suppress(StateMismatch, KafkaError, *batch_io.TRANSIENT):  # the last one stands
                await self._update_config(consumer)

    async def _update_config(self, consumer: AIOKafkaConsumer) -> None:
        reading = read_reward_config(consumer, self._topics.shares)
        if config := await Deadline(_CONFIG_TIMEOUT_SECONDS).wait_for_kafka(reading):
            self._cache.configure(config)


def _resolve(waiter: asyncio.Future[bool], is_answered: bool) -> None:
    if not waiter.done():
        waiter.set_result(is_answered)
