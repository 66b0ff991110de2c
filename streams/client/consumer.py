"""Reading the replies: decisions, cancels, rejections and changes to the catalogue."""

import asyncio
import math
import time
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

import msgspec
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import KafkaError

from evenhand.bandits.errors import Failure, InvalidInput, StateMismatch
from evenhand.streams.client.cache import DecisionCache, DecisionKey
from evenhand.streams.client.catalogue_copy import CatalogueCopy
from evenhand.streams.client.deadline import Deadline
from evenhand.streams.client.reward_config import read_reward_config
from evenhand.streams.headers import SHED
from evenhand.streams.kafka import batch_io
from evenhand.streams.kafka.topics import Topics
from evenhand.streams.settings import Settings

ARMS_PARTITION = 0  # of the rewards topic; in one partition, arm events keep their order

_HEARTBEAT_SECONDS = 1.0
_CONFIG_SECONDS = 3.0
_FIRST_CONFIG_SECONDS = 0.25  # until a worker has published one
_CONFIG_TIMEOUT_SECONDS = 60.0
_REQUEST_SECONDS = 5.0
_RETRY_SECONDS = 0.1
_MAX_VERDICTS = 4096  # one may be read before its event's offset is known, so a few are kept


class EventPosition(NamedTuple):
    topic: str
    partition: int
    offset: int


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

    def __init__(self, settings: Settings, partitions: int, cache: DecisionCache) -> None:
        self.catalogue_copy = CatalogueCopy(settings)  # empty until `follow_catalogue`
        self.has_config = False  # the workers' own
        self.caught_up_at = -math.inf  # on the monotonic clock
        self.records_read = 0
        self._settings, self._topics = settings, Topics.of(settings.name)
        self._partitions, self._cache = partitions, cache
        self._positions: dict[TopicPartition, int] = {}
        self._verdicts: dict[EventPosition, _RejectionSummary | None] = {}  # None: it was applied
        self._waiters: dict[DecisionKey | EventPosition, set[asyncio.Future[bool]]] = {}
        self._failure: Exception | None = None
        self._moved, self._catch_up_wanted = asyncio.Event(), asyncio.Event()
        self._catalogue_wanted, self._catalogue_loaded = asyncio.Event(), asyncio.Event()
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
                        tasks.create_task(self._consume(replies, dict(self._positions)))
                        tasks.create_task(self._consume_catalogue())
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

    def follow_catalogue(self) -> None:
        """Have every later catch-up cover the catalogue. It is large, and few clients need it."""
        self._catalogue_wanted.set()

    async def catch_up(self) -> None:
        """Return once all that Kafka holds now has been read. Callers share one request."""
        self.check()
        self._catch_up_wanted.set()
        await self._next_catch_up.wait()
        self.check()

    async def wait_for_reply(
        self, position: EventPosition, timeout: float, key: DecisionKey | None = None
    ) -> bool:
        """Say whether an event was answered in time, or raise why it was rejected.

        An arm event is answered by its change, and a context by a decision or a cancel of `key`.
        A rejection is matched by position, so that an earlier try's cannot fail this one.
        """
        self.check()
        is_answered = position in self._verdicts or bool(key and self._cache.is_answered(key))
        if not is_answered:
            is_answered = await self._wait([position, key] if key else [position], timeout)
            self.check()
        if rejection := self._verdicts.pop(position, None):
            raise InvalidInput(rejection.reason, rejection.field)
        return is_answered

    async def _wait(self, any_of: list[DecisionKey | EventPosition], timeout: float) -> bool:
        loop = asyncio.get_running_loop()
        waiter: asyncio.Future[bool] = loop.create_future()
        timer = loop.call_later(timeout, _resolve, waiter, False)
        for awaited in any_of:
            self._waiters.setdefault(awaited, set()).add(waiter)
        try:
            return await waiter
        finally:
            timer.cancel()
            for awaited in any_of:
                self._waiters[awaited].discard(waiter)
                if not self._waiters[awaited]:
                    del self._waiters[awaited]

    def _wake(self, awaited: DecisionKey | EventPosition) -> None:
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
        return starts

    async def _consume_catalogue(self) -> NoReturn:
        await self._catalogue_wanted.wait()
        place = TopicPartition(self._topics.catalogue, 0)
        while True:
            with suppress(*batch_io.TRANSIENT):  # a client may first want it during an outage
                if not self._catalogue_loaded.is_set():
                    self.catalogue_copy = await CatalogueCopy.from_checkpoint(self._settings)
                    self._positions[place] = self.catalogue_copy.end
                    self._catalogue_loaded.set()
                async with batch_io.reader(self._settings, place.topic) as consumer:
                    await self._consume(consumer, {place: self.catalogue_copy.end})
            await asyncio.sleep(_RETRY_SECONDS)

    async def _consume(
        self, consumer: AIOKafkaConsumer, starts: dict[TopicPartition, int]
    ) -> NoReturn:
        consumer.assign(list(starts))
        for partition, start in starts.items():
            consumer.seek(partition, start)
        while True:
            batches = await consumer.getmany(timeout_ms=500, max_records=2000)
            for records in batches.values():
                self.records_read += len(records)
                for record in records:
                    self._on_record(record)
            # A transaction's markers move a position without giving a record.
            for partition in batches or starts:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_RETRY_SECONDS):
                        self._move(partition, await consumer.position(partition))
            self._cache.expire(time.time())
            self._moved.set()
            await asyncio.sleep(0)  # a backlog must not keep the other tasks waiting

    def _on_record(self, record: Any) -> None:
        if record.topic == self._topics.rejected:
            self._on_rejection(record.value or b"")
        elif record.topic == self._topics.catalogue:
            if source := self.catalogue_copy.on_record(record):
                self._add_verdict(EventPosition(self._topics.rewards, *source), None)
        elif key := self._cache.on_record(record):
            self._wake(key)

    def _on_rejection(self, value: bytes) -> None:
        try:
            rejection = _decode_rejection(value)
        except (ValueError, RecursionError):
            return  # not a worker's
        position = EventPosition(rejection.topic, rejection.partition, rejection.offset)
        may_be_arms = position[:2] == (self._topics.rewards, ARMS_PARTITION)
        # A context that was shed is no mistake. Its caller is about to time out, and cancel it.
        if may_be_arms or (position.topic == self._topics.contexts and rejection.field != SHED):
            self._add_verdict(position, rejection)

    def _add_verdict(self, position: EventPosition, rejection: _RejectionSummary | None) -> None:
        self._verdicts[position] = rejection
        if len(self._verdicts) > _MAX_VERDICTS:
            del self._verdicts[next(iter(self._verdicts))]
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
            if self._catalogue_wanted.is_set():
                await self._catalogue_loaded.wait()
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
            await asyncio.sleep(_CONFIG_SECONDS if self.has_config else _FIRST_CONFIG_SECONDS)
            with suppress(StateMismatch, KafkaError, *batch_io.TRANSIENT):  # the last one stands
                await self._update_config(consumer)

    async def _update_config(self, consumer: AIOKafkaConsumer) -> None:
        reading = read_reward_config(consumer, self._topics.shares)
        if config := await Deadline(_CONFIG_TIMEOUT_SECONDS).wait_for_kafka(reading):
            self._cache.configure(config)
            self.has_config = True


def _resolve(waiter: asyncio.Future[bool], is_answered: bool) -> None:
    if not waiter.done():
        waiter.set_result(is_answered)
