"""Running a role as a Faust agent. Only this file reaches into Faust's internals.

Faust spends several tasks on each record, and its tables and commits count events twice after a
crash. So its consumer thread here folds each fetch into one event, and roles keep the positions.
"""

import asyncio
import logging
import os
import socket
import sys
import tempfile
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

import faust
from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition
from aiokafka.consumer.fetcher import PartitionRecords
from aiokafka.coordinator.assignors.range import RangePartitionAssignor
from aiokafka.errors import (
    GroupAuthorizationFailedError,
    IllegalStateError,
    KafkaError,
    OffsetOutOfRangeError,
    TopicAuthorizationFailedError,
)
from faust.transport.drivers import aiokafka as driver
from mode.threads import WorkerThread

from evenhand.streams.kafka.connections import connection
from evenhand.streams.kafka.errors import lacking_right, lacking_topic_right
from evenhand.streams.kafka.lenient_headers import allow_any_header_name
from evenhand.streams.kafka.role import Fetch, FetchedBatch, Role
from evenhand.streams.settings import Settings

# The releases whose internals this file was written against. pyproject.toml pins the same.
WRITTEN_FOR = {"faust-streaming": "0.15.3", "aiokafka": "0.14.0"}

_TICK_MS = 50  # an empty fetch comes this often, so that the agent can keep time
_POLL_MS = 100  # a partition that was just sought waits out the long poll of the others


class _GroupConsumer(ConsumerRebalanceListener):  # type: ignore[misc]
    """A `GroupFeed`. It lives in Faust's consumer thread, so heartbeats go on regardless."""

    def __init__(self, settings: Settings, group: str, role: Role) -> None:
        self.owner = f"{socket.gethostname()}-{os.getpid()}"
        self._settings, self._group, self._role = settings, group, role
        self._agent_loop = asyncio.get_running_loop()
        self._turn = asyncio.Lock()  # held while the role works
        self._assignment = Fetch(0, frozenset(), {})
        self._valid = False
        self._positions: dict[TopicPartition, int] = {}

    # These run in the agent's loop.

    def follow(self, place: TopicPartition, offset: int | None) -> None:
        self._loop.call_soon_threadsafe(self._follow, self._generation, place, offset)

    def commit(self, offsets: dict[TopicPartition, tuple[int, str]]) -> "asyncio.Future[None]":
        return self._call(self._commit(offsets))

    async def committed(self, places: Iterable[TopicPartition]) -> dict[TopicPartition, Any]:
        found: dict[TopicPartition, Any] = await self._call(
            self._consumer._coordinator.fetch_committed_offsets(list(places))
        )
        return found

    async def _deliver(self, fetch: Fetch) -> None:
        self._loop.call_soon_threadsafe(self._credit.release)
        async with self._turn:
            if self._valid and fetch.generation == self._assignment.generation:
                self._generation = fetch.generation
                await self._role.handle(fetch, self)

    async def _release(self) -> None:
        self._valid = False
        async with self._turn:
            await self._role.release()

    def _call(self, coroutine: Any) -> "asyncio.Future[Any]":
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, self._loop))

    # These run in the consumer's thread.

    def _connect(self) -> AIOKafkaConsumer:
        self._loop, self._credit = asyncio.get_running_loop(), asyncio.Semaphore(1)
        session_ms = int(1000 * self._settings.session_timeout)
        allow_any_header_name()
        self._consumer = AIOKafkaConsumer(
            **connection(self._settings),
            client_id=self.owner,
            group_id=self._group,
            partition_assignment_strategy=[RangePartitionAssignor],  # keeps topics aligned
            enable_auto_commit=False,
            auto_offset_reset="none",
            isolation_level="read_committed",
            session_timeout_ms=session_ms,
            heartbeat_interval_ms=min(500, session_ms // 4),
            rebalance_timeout_ms=session_ms,
            fetch_max_wait_ms=_POLL_MS,
            max_partition_fetch_bytes=512 << 10,
        )
        return self._consumer

    async def _pump(self, topics: Sequence[str], put: Callable[[Fetch], object]) -> None:
        consumer, positions = self._consumer, self._positions
        consumer.subscribe(topics, listener=self)
        while True:
            await self._credit.acquire()
            fetched, deleted = {}, []
            try:
                fetched = await consumer.getmany(timeout_ms=_TICK_MS)
            except GroupAuthorizationFailedError:
                raise lacking_right("Read", "group", self._group) from None
            except TopicAuthorizationFailedError as error:
                raise lacking_topic_right(error, "Read") from None
            except OffsetOutOfRangeError as error:
                for place in (deleted := list(error.args[0])):
                    self._follow(self._assignment.generation, place, None)
            batches = {}
            for place, start in positions.items():
                state = consumer._subscription.subscription.assignment.state_value(place)
                if state and state.has_valid_position and state.position != start:
                    records = fetched.get(place, ())
                    batches[place] = FetchedBatch(start, state.position, records)
                    positions[place] = state.position
            fetch = self._assignment._replace(batches=batches, deleted=deleted)
            self._agent_loop.call_soon_threadsafe(put, fetch)

    def _follow(self, generation: int, place: TopicPartition, offset: int | None) -> None:
        if generation != self._assignment.generation or not self._valid:
            return
        self._positions.pop(place, None)
        with suppress(IllegalStateError):  # a rebalance has begun
            if offset is None:
                self._consumer.pause(place)
            else:
                self._consumer.seek(place, offset)
                self._consumer.resume(place)
                self._positions[place] = offset

    async def _commit(self, offsets: dict[TopicPartition, tuple[int, str]]) -> None:
        with suppress(KafkaError, TimeoutError):
            await asyncio.wait_for(self._consumer.commit(offsets), 2)

    async def on_partitions_revoked(self, revoked: Any) -> None:
        released = asyncio.run_coroutine_threadsafe(self._release(), self._agent_loop)
        await asyncio.wrap_future(released)
        self._positions.clear()

    async def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        for place in assigned:
            self._consumer.seek(place, 0)  # or aiokafka would go looking for a position
            self._consumer.pause(place)
        self._positions.clear()
        generation = self._consumer._coordinator.generation
        partitions = frozenset(place.partition for place in assigned)
        self._assignment, self._valid = Fetch(generation, partitions, {}), True


class _DaemonThread(WorkerThread):
    """A consumer that cannot finish stopping must not keep a failed process alive."""

    def start(self) -> None:
        self.daemon = True
        super().start()


class _ConsumerThread(driver.AIOKafkaConsumerThread):
    Worker = _DaemonThread

    def _create_consumer(self, loop: Any) -> Any:
        return self.app.feed._connect()  # type: ignore[attr-defined]

    async def on_thread_stop(self) -> None:
        with suppress(asyncio.CancelledError):  # aiokafka's own, if the broker has gone first
            await super().on_thread_stop()

    def verify_event_path(self, now: float, tp: Any) -> None:
        """Faust would warn that nothing is acknowledged."""


class _Consumer(driver.Consumer):
    def _new_consumer_thread(self) -> _ConsumerThread:
        return _ConsumerThread(self, loop=self.loop, beacon=self.beacon)


class _Transport(driver.Transport):
    Consumer = _Consumer


class _App(faust.App):
    feed: _GroupConsumer

    class BootStrategy(faust.App.BootStrategy):  # type: ignore[misc, valid-type]
        def server(self) -> list[Any]:
            """No web server, tables or producer."""
            return [self.app.consumer, self.app.agents]

    def _new_transport(self) -> _Transport:
        return _Transport(self.conf.broker_consumer, self)

    async def on_started(self) -> None:
        self.flow_control.resume()

    async def on_stop(self) -> None:
        """There are no tables to flush."""


@asynccontextmanager
async def running_agent(
    settings: Settings, group: str, topics: Sequence[str], role: Role
) -> AsyncIterator[Awaitable[Any]]:
    """Run the role as a Faust agent. Yields a future that fails if the agent does."""
    _tune_process()
    failed: asyncio.Future[Any] = asyncio.get_running_loop().create_future()

    def fail(error: BaseException | None) -> None:
        if error and not failed.done():
            failed.set_exception(error)

    def watch(pump: "asyncio.Future[None]") -> None:
        fail(None if pump.cancelled() else pump.exception())

    with tempfile.TemporaryDirectory() as unused:
        app = _App(
            group,
            loop=asyncio.get_running_loop(),
            env_prefix="EVENHAND_FAUST_",  # or a stray BROKER_URL would be obeyed
            datadir=unused,
            web_enabled=False,
            stream_wait_empty=False,
        )
        feed = app.feed = _GroupConsumer(settings, group, role)
        fetches: Any = app.channel()

        @app.agent(fetches, name=group)
        async def agent(stream: AsyncIterable[Fetch]) -> None:
            async for fetch in stream:
                try:
                    if not failed.done():
                        await feed._deliver(fetch)
                except Exception as error:  # Faust would restart the agent and skip the fetch
                    fail(error)

        await app.start()
        pump = feed._call(feed._pump(topics, lambda fetch: asyncio.create_task(fetches.put(fetch))))
        pump.add_done_callback(watch)
        try:
            yield failed
            if not failed.done():  # after an error, the topics may no longer be ours to write to
                await asyncio.wait([asyncio.ensure_future(feed._release())], timeout=5)
        finally:
            pump.cancel()
            await asyncio.wait([asyncio.ensure_future(app.stop())], timeout=5)


def _tune_process() -> None:
    logging.getLogger(__name__).setLevel(logging.CRITICAL)  # our subclasses of Faust's log here
    sys.setswitchinterval(0.0005)  # the consumer's thread should not wait 5 ms for its turn
    # aiokafka copies each parsed record into a dataclass, which costs more than parsing it.
    PartitionRecords._consumer_record = lambda self, place, record: record
