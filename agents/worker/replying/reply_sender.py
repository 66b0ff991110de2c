"""Sending each reply to the gateway or `Client` that waits for it."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NoReturn

from evenhand.agents.worker.processing.side_outputs import Caller
from evenhand.streams.kafka import batch_io
from evenhand.streams.kafka.topics import REPLY_PARTITIONS
from evenhand.streams.replies import Reply, ReplyAddress, pack

_RECORD_BYTES = 800_000  # one reply is always smaller

_Replies = list[tuple[int, Reply]]  # each with the number of its request


class ReplySender:
    """Writes in the background. A reply that is lost costs its caller a timeout, and no more."""

    def __init__(self, topic: str, writer: batch_io.BatchWriter) -> None:
        self.has_callers = False
        self._topic, self._writer = topic, writer
        self._unsent: dict[int, _Replies] = defaultdict(list)  # by caller
        self._has_unsent = asyncio.Event()

    def send(self, replies: Iterable[tuple[Caller, Reply]]) -> None:
        for to, reply in replies:
            self.has_callers = True
            if isinstance(to, ReplyAddress):
                self._unsent[to.caller].append((to.request, reply))
            else:
                to.answer(reply)
        if self._unsent:
            self._has_unsent.set()

    async def run(self) -> NoReturn:
        while True:
            await self._has_unsent.wait()
            await self.flush()

    async def flush(self) -> None:
        unsent, self._unsent = self._unsent, defaultdict(list)
        self._has_unsent.clear()
        writes = [self._write(caller, replies) for caller, replies in unsent.items()]
        await (writes[0] if len(writes) == 1 else asyncio.gather(*writes))

    async def _write(self, caller: int, replies: _Replies) -> None:
        messages = [(b"%d" % caller, value) for value in _values(replies)]
        with suppress(*batch_io.TRANSIENT):
            await self._writer.write(self._topic, caller % REPLY_PARTITIONS, messages)


def _values(replies: _Replies) -> Iterator[bytes]:
    if len(value := pack(replies)) <= _RECORD_BYTES or len(replies) == 1:
        yield value
    else:
        yield from _values(replies[: len(replies) // 2])
        yield from _values(replies[len(replies) // 2 :])
