"""Answering the look-ups of ids, from the log of this worker's partitions."""

from collections.abc import AsyncIterator, Callable, Collection, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any, NoReturn

import msgspec
from aiokafka import AIOKafkaConsumer, TopicPartition

from evenhand.agents.worker.replying.reply_sender import ReplySender
from evenhand.streams.kafka import batch_io
from evenhand.streams.kafka.topics import Topics
from evenhand.streams.recent.log_reader import DecisionLogReader, end_offsets
from evenhand.streams.replies import Found, Lookup, ReplyAddress, decode_lookup
from evenhand.streams.settings import Settings

_REFRESH_MS = 250  # so that a look-up finds little left to read


class LookupServer:
    """It holds nothing until a gateway or a `Client` has called, since only they look ids up."""

    def __init__(
        self,
        settings: Settings,
        log_reader: DecisionLogReader,
        sender: ReplySender,
        assigned: Callable[[], Collection[int]],
    ) -> None:
        self._settings, self._log_reader = settings, log_reader
        self._sender, self._assigned = sender, assigned
        self._place = TopicPartition(Topics.of(settings.name).lookups, 0)

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[Callable[[], Coroutine[Any, Any, NoReturn]]]:
        """Yield what serves the look-ups that come from now on."""
        async with (
            batch_io.reader(self._settings, self._place.topic) as consumer,
            self._log_reader.connected(),
        ):
            consumer.assign([self._place])
            consumer.seek(self._place, (await end_offsets(consumer, [self._place]))[self._place])
            yield lambda: self._serve(consumer)

    async def _serve(self, consumer: AIOKafkaConsumer) -> NoReturn:
        while True:
            records = (await consumer.getmany(timeout_ms=_REFRESH_MS)).get(self._place, ())
            partitions = sorted(self._assigned())
            asked = [*filter(None, (_ours(record, partitions) for record in records))]
            if asked or self._sender.has_callers:
                await self._log_reader.catch_up(partitions)
                histories = self._log_reader.cache.histories
                self._sender.send((to, Found(partitions, histories(each))) for to, each in asked)


def _ours(record: Any, partitions: list[int]) -> tuple[ReplyAddress, Lookup] | None:
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        lookup, address = decode_lookup(record.value or b""), ReplyAddress.of(dict(record.headers))
        if address and partitions and lookup.partition in (None, *partitions):
            return address, lookup
    return None
