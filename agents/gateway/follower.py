"""Following the log: decisions, cancels, rejections and the catalogue."""

import asyncio
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

from aiokafka import AIOKafkaConsumer, TopicPartition

from evenhand.bandits.catalogue import Catalogue
from evenhand.bandits.errors import InvalidInput
from evenhand.streams import wire
from evenhand.streams.changes import decode_change
from evenhand.streams.deadline import SHED
from evenhand.streams.recent import Key, Recent, refusal, rewound
from evenhand.streams.settings import Settings
from evenhand.streams.terms import TermsWatch
from evenhand.streams.topics import Topics

Answer = asyncio.Future[InvalidInput | None]  # the reason, if the context was rejected

_HEARTBEAT_SECONDS = 1.0
_PROBE_SECONDS = 5.0
_RETRY_SECONDS = 0.1


class Follower:
    def __init__(self, settings: Settings) -> None:
        self.recent, self.catalogue = Recent(settings), Catalogue(settings.max_columns)
        self.caught_up_at = -math.inf
        self._topics = Topics.of(settings.name)
        TermsWatch(settings, self.recent.adopt)  # first: the wait says where to start
        starts = self.recent.starts(time.time()) | {(self._topics.catalogue, 0): 0}
        self._positions = {TopicPartition(*place): start for place, start in starts.items()}
        self._waiting: dict[Key | bytes, set[Answer]] = {}
        self._moved, self._wanted, self._next_round = (asyncio.Event() for _ in range(3))

    @contextmanager
    def expecting(self, key: Key, event: bytes) -> Iterator[Answer]:
        """Give a future that is done once this context is decided, cancelled or rejected."""
        answer: Answer = asyncio.get_running_loop().create_future()
        for sign in (key, event):
            self._waiting.setdefault(sign, set()).add(answer)
        try:
            yield answer
        finally:
            for sign in (key, event):
                self._waiting[sign].remove(answer)
                if not self._waiting[sign]:
                    del self._waiting[sign]

    async def catch_up(self) -> None:
        """Return once all that Kafka holds now has been read. Callers share one request."""
        self._wanted.set()
        await self._next_round.wait()

    async def follow(self, reader: AIOKafkaConsumer) -> NoReturn:
        reader.assign(list(self._positions))
        for place, start in self._positions.items():
            reader.seek(place, start)
        while True:
            batches = await reader.getmany(timeout_ms=500, max_records=2000)
            for records in batches.values():
                for record in records:
                    self._take(record)
            # A transaction's markers move a position without giving a record.
            for place in batches or self._positions:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_RETRY_SECONDS):
                        self._move(place, await reader.position(place))
            self.recent.expire(time.time())
            self._moved.set()
            await asyncio.sleep(0)  # a backlog must not keep the probes waiting

    async def probe(self, prober: AIOKafkaConsumer) -> NoReturn:
        """Serve `catch_up`. It needs its own connection, since the reader's is in a long poll."""
        while True:
            self._wanted.clear()
            this_round, self._next_round = self._next_round, asyncio.Event()
            for place, end in (await self._ends(prober)).items():
                while self._positions[place] < end:
                    self._moved.clear()
                    await self._moved.wait()
            self.caught_up_at = time.monotonic()
            this_round.set()
            with suppress(TimeoutError):
                async with asyncio.timeout(_HEARTBEAT_SECONDS):
                    await self._wanted.wait()

    async def _ends(self, prober: AIOKafkaConsumer) -> dict[TopicPartition, int]:
        while True:
            try:
                async with asyncio.timeout(_PROBE_SECONDS):
                    return dict(await prober.end_offsets(list(self._positions)))
            except wire.TRANSIENT:
                await asyncio.sleep(_RETRY_SECONDS)

    def _move(self, place: TopicPartition, position: int) -> None:
        if position < self._positions[place]:
            raise rewound(place.topic)
        self._positions[place] = position

    def _take(self, record: Any) -> None:
        if record.topic == self._topics.catalogue:
            self.catalogue.apply(decode_change(record.value))
        elif record.topic == self._topics.rejected:
            event, reason = refusal(record)
            if reason.field != SHED:  # its caller is about to time out, and cancel
                self._answer(event, reason)
        elif key := self.recent.take(record):
            self._answer(key, None)

    def _answer(self, sign: Key | bytes, reason: InvalidInput | None) -> None:
        for answer in self._waiting.get(sign, ()):
            if not answer.done():
                answer.set_result(reason)
