"""Handing a context to a worker in the same process, as `evenhand serve` does."""

import asyncio
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from evenhand.streams.events import NO_CONTEXT_OFFSET, Context
from evenhand.streams.recent.log_reader import DecisionLogReader
from evenhand.streams.replies import Reply


@dataclass(eq=False, slots=True)
class DirectRequest:
    """A context that is not in Kafka. To a worker it is a `Record` like any other."""

    context: Context
    value: bytes | None
    unknown_fields: Sequence[str]
    partition: int
    catalogue_end: int  # as far as its sender had read
    start_by: float  # on the monotonic clock
    reply: "asyncio.Future[Reply | None]"  # None says to send it through Kafka after all
    is_taken: bool = False  # from then on it may get a decision, whatever its sender does
    timestamp: int = 0
    offset: int = NO_CONTEXT_OFFSET
    key: bytes | None = None
    headers: Iterable[tuple[str, bytes]] = ()

    def answer(self, reply: Reply | None) -> None:
        if not self.reply.done():
            self.reply.set_result(reply)


class LocalWorker(Protocol):
    log_reader: DecisionLogReader

    def owns(self, partitions: Collection[int]) -> bool:
        """Say whether these are all assigned to it."""

    def submit(self, request: DirectRequest) -> None:
        """Take a request, and answer it now or later."""
