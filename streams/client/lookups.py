"""Finding out what became of an id that another process may have asked about."""

import asyncio
import time
from typing import Any

from aiokafka import TopicPartition

from evenhand.streams.client.consumer import ReplyConsumer, wait_for_reply
from evenhand.streams.client.deadline import Deadline
from evenhand.streams.client.direct import LocalWorker
from evenhand.streams.client.producer import OutgoingRecord, ProducerQueue
from evenhand.streams.recent.log_reader import DecisionLogReader
from evenhand.streams.replies import Found, Lookup, Reply, pack

_SILENCE_SECONDS = 0.25  # after which the workers are taken to be away
_AWAY_SECONDS = 5.0  # for which that is then assumed
MOST_LOG_RECORDS = 100_000  # that a caller reads in their place: about a second's work


class LookupClient:
    """Asks the workers. While they are away it reads the log itself, if that is short enough."""

    def __init__(
        self,
        destination: TopicPartition,
        partitions: int,
        queue: ProducerQueue,
        replies: ReplyConsumer,
        log_reader: DecisionLogReader,
        local: LocalWorker | None,
    ) -> None:
        self._destination, self._partitions, self._queue = destination, partitions, queue
        self._replies, self._log_reader, self._local = replies, log_reader, local
        self._away_until = 0.0

    async def look_up(self, lookup: Lookup, deadline: Deadline) -> bool:
        """Bring the cache up to date on an id, and say whether that could be done."""
        self._replies.check()
        unread = {*range(self._partitions)} if lookup.partition is None else {lookup.partition}
        if self._local and self._local.owns(unread):
            return await deadline.wait_for_kafka(self._log_reader.catch_up(unread))
        answered: asyncio.Future[Reply | None] = asyncio.get_running_loop().create_future()

        def on_reply(reply: Reply | None) -> None:
            if isinstance(reply, Found):
                self._away_until = 0.0
                for history in reply.histories:
                    self._log_reader.cache.add_history(lookup.id, history)
                unread.difference_update(reply.partitions)
            if not (answered.done() or (reply and unread)):
                answered.set_result(reply)

        address = self._replies.expect(on_reply)
        record = OutgoingRecord(self._destination, b"", pack(lookup), headers=[address.header()])
        self._queue.put(record)
        try:
            return await self._wait(answered, unread, record, deadline)
        finally:
            self._replies.forget(address)
            self._queue.withdraw(record)

    async def _wait(
        self,
        answered: "asyncio.Future[Reply | None]",
        unread: set[int],
        record: OutgoingRecord,
        deadline: Deadline,
    ) -> bool:
        if time.monotonic() >= self._away_until:
            silence = min(_SILENCE_SECONDS, deadline.remaining_for_kafka() / 4)
            if await wait_for_reply(asyncio.shield(answered), silence):
                return True
            self._replies.check()
            self._away_until = time.monotonic() + _AWAY_SECONDS
        reading = asyncio.create_task(self._log_reader.catch_up([*unread], MOST_LOG_RECORDS))
        try:
            either: list[asyncio.Future[Any]] = [reading, answered]
            await deadline.wait_for_kafka(asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED))
            if reading.done() and reading.result():
                return True
        finally:
            reading.cancel()
        if not answered.done():
            await deadline.wait_for_kafka(record.stored())
        # The caller needs the other half to act on the answer.
        return bool(await wait_for_reply(answered, deadline.remaining_for_kafka() / 2))
