"""Reading what the workers say: the replies to this process, and changes to the catalogue."""

import asyncio
import math
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import Any, NoReturn

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import KafkaError

from evenhand.bandits.errors import Failure, StateMismatch
from evenhand.streams.client.catalogue_copy import CatalogueCopy
from evenhand.streams.client.deadline import Deadline
from evenhand.streams.kafka import batch_io
from evenhand.streams.kafka.topics import REPLY_PARTITIONS, Topics
from evenhand.streams.recent.cache import DecisionCache
from evenhand.streams.recent.log_reader import check_not_cut, end_offsets
from evenhand.streams.recent.reward_config import read_reward_config
from evenhand.streams.replies import Reply, ReplyAddress, decode_replies
from evenhand.streams.settings import Settings

_HEARTBEAT_SECONDS = 1.0
_CONFIG_SECONDS = 3.0
_FIRST_CONFIG_SECONDS = 0.25  # until a worker has published one
_CONFIG_TIMEOUT_SECONDS = 60.0
_RETRY_SECONDS = 0.1

OnReply = Callable[[Reply | None], None]  # None: the reading has stopped


class ReplyConsumer:
    """Its work follows this process's own requests, and not the whole system's."""

    def __init__(self, settings: Settings, cache: DecisionCache) -> None:
        self.catalogue_copy = CatalogueCopy(settings)  # empty until `follow_catalogue`
        self.on_change: set[Callable[[tuple[int, int]], None]] = set()  # given each one's source
        self.has_config = False  # the workers' own
        self.caught_up_at = -math.inf  # on the monotonic clock
        self.records_read = 0
        self._settings, self._topics, self._cache = settings, Topics.of(settings.name), cache
        self._caller, self._requests = secrets.randbits(56), count()
        self._key = b"%d" % self._caller
        self._expected: dict[int, OnReply] = {}
        self._positions: dict[TopicPartition, int] = {}
        self._failure: Exception | None = None
        self._moved, self._catch_up_wanted = asyncio.Event(), asyncio.Event()
        self._catalogue_wanted, self._catalogue_loaded = asyncio.Event(), asyncio.Event()
        # A catch-up that is under way may have asked for the ends too early for a new caller.
        self._this_catch_up, self._next_catch_up = asyncio.Event(), asyncio.Event()

    async def run(self) -> None:
        """Read until cancelled. No reply is expected before the first catch-up."""
        settings = self._settings
        place = TopicPartition(self._topics.replies, self._caller % REPLY_PARTITIONS)
        # A broker answers one request of a connection at a time, and a fetch is a long poll.
        async with (
            batch_io.reader(settings) as replies,
            batch_io.reader(settings) as offsets,
            batch_io.reader(settings) as shares,
        ):
            await self._update_config(shares)
            self._positions = await end_offsets(offsets, [place])
            try:
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(self._consume(replies, place, self._on_replies))
                    tasks.create_task(self._consume_catalogue())
                    tasks.create_task(self._serve_catch_ups(offsets))
                    tasks.create_task(self._watch_config(shares))
            except ExceptionGroup as errors:
                raise errors.exceptions[0] from None

    def fail(self, error: Exception) -> None:
        """End every wait, now and from now on, with this error."""
        self._failure = self._failure or error
        for on_reply in self._expected.values():
            on_reply(None)
        self._this_catch_up.set()
        self._next_catch_up.set()

    def check(self) -> None:
        """Raise what stopped the reading, if anything has."""
        if self._failure:
            kind = StateMismatch if isinstance(self._failure, StateMismatch) else Failure
            raise kind(str(self._failure)) from self._failure

    def follow_catalogue(self) -> None:
        """Have every later catch-up cover the catalogue. It is large, and few clients need it."""
        self._catalogue_wanted.set()

    async def catch_up(self) -> None:
        """Return once all that Kafka holds now has been read. Callers share one request."""
        self.check()
        self._catch_up_wanted.set()
        await self._next_catch_up.wait()
        self.check()

    def expect(self, on_reply: OnReply) -> ReplyAddress:
        """Return a new address. Each try has its own, so that an earlier one's reply is ignored."""
        self._expected[request := next(self._requests)] = on_reply
        return ReplyAddress(self._caller, request)

    def forget(self, address: ReplyAddress) -> None:
        del self._expected[address.request]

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
                    await self._consume(consumer, place, self._on_catalogue_record)
            await asyncio.sleep(_RETRY_SECONDS)

    async def _consume(
        self, consumer: AIOKafkaConsumer, place: TopicPartition, on_record: Callable[[Any], None]
    ) -> NoReturn:
        consumer.assign([place])
        consumer.seek(place, self._positions[place])
        while True:
            if records := (await consumer.getmany(timeout_ms=500, max_records=2000)).get(place):
                check_not_cut(place, self._positions[place], records[0].offset)
                for record in records:
                    on_record(record)
                self.records_read += len(records)
                self._positions[place] = records[-1].offset + 1
                self._moved.set()
                await asyncio.sleep(0)  # a backlog must not keep the other tasks waiting

    def _on_replies(self, record: Any) -> None:
        if record.key == self._key:  # a few callers may share the partition
            for request, reply in decode_replies(record.value):
                if on_reply := self._expected.get(request):
                    on_reply(reply)

    def _on_catalogue_record(self, record: Any) -> None:
        if source := self.catalogue_copy.on_record(record):
            for on_change in self.on_change:
                on_change(source)

    async def _serve_catch_ups(self, consumer: AIOKafkaConsumer) -> NoReturn:
        """Catch up whenever a caller asks, and every so often to keep `caught_up_at` true."""
        while True:
            self._catch_up_wanted.clear()
            self._this_catch_up, self._next_catch_up = self._next_catch_up, asyncio.Event()
            if self._catalogue_wanted.is_set():
                await self._catalogue_loaded.wait()
            read = dict(self._positions)
            ends = await end_offsets(consumer, list(read))
            for place, end in ends.items():
                check_not_cut(place, read[place], end)
                # Nobody waits for old replies, and retention may have deleted them unread.
                while place.topic == self._topics.catalogue and self._positions[place] < end:
                    self._moved.clear()
                    await self._moved.wait()
            self._cache.expire(time.time())
            self.caught_up_at = time.monotonic()
            self._this_catch_up.set()
            with suppress(TimeoutError):
                async with asyncio.timeout(_HEARTBEAT_SECONDS):
                    await self._catch_up_wanted.wait()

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


async def wait_for_reply(reply: "asyncio.Future[Reply | None]", timeout: float) -> Reply | None:
    """Return None if the time runs out. This costs a fraction of what `asyncio.wait_for` does."""
    timer = asyncio.get_running_loop().call_later(timeout, resolve, reply, None)
    try:
        return await reply
    finally:
        timer.cancel()


def resolve(waiter: "asyncio.Future[Reply | None]", reply: Reply | None) -> None:
    if not waiter.done():
        waiter.set_result(reply)
