"""What a processor passes on without handling: replies, rejections, and others' events."""

import asyncio
from collections import Counter, defaultdict
from typing import TypeAlias

from evenhand.bandits.errors import InvalidInput
from evenhand.streams.client.direct import DirectRequest
from evenhand.streams.events import Record, Rejection, encode
from evenhand.streams.headers import SHED, TIMEOUT, EventOrigin, timeout_of
from evenhand.streams.kafka.batch_io import BatchWriter, Headers, Message
from evenhand.streams.kafka.topics import Topics
from evenhand.streams.replies import Refused, Reply, ReplyAddress

Caller: TypeAlias = ReplyAddress | DirectRequest  # whoever waits for the reply to an event


class SideOutputs:
    """Must be flushed before the next snapshot, after which their sources are not read again."""

    def __init__(self, topics: Topics, partition: int) -> None:
        self.unknown_fields: Counter[tuple[str, str]] = Counter()  # by topic and name
        self.replies: list[tuple[Caller, Reply]] = []
        self._rejections: Counter[str] = Counter()
        self._forwarded = 0
        self._records: dict[tuple[str, int], list[tuple[Message, Headers]]] = defaultdict(list)
        self._topics, self._partition = topics, partition

    def reject(
        self,
        error: InvalidInput,
        kind: str,
        offset: int,
        value: bytes | None,
        caller: Caller | None = None,
    ) -> None:
        topic = getattr(self._topics, kind)
        rejection = Rejection.of(error, topic, self._partition, offset, value or b"")
        self._records[self._topics.rejected, 0].append(((None, encode(rejection)), []))
        self._rejections[error.field] += 1
        if caller and error.field != SHED:  # that is no mistake, and its caller is about to give up
            self.replies.append((caller, Refused(rejection.reason, error.field)))

    def forward(self, kind: str, home: int, key: bytes, record: Record) -> None:
        headers = [EventOrigin(self._partition, record.offset, record.timestamp).header()]
        if (timeout := timeout_of(record)) is not None:
            headers.append((TIMEOUT, b"%d" % timeout))
        self._records[getattr(self._topics, kind), home].append(((key, record.value), headers))
        self._forwarded += 1

    def take_replies(self) -> list[tuple[Caller, Reply]]:
        """Call it only when every decision that was made is in the log."""
        replies, self.replies = self.replies, []
        return replies

    def take_counts(self) -> tuple[Counter[str], int]:
        """Return the rejections by field, and the events forwarded, since the last call."""
        counts = self._rejections, self._forwarded
        self._rejections, self._forwarded = Counter(), 0
        return counts

    async def flush(self, writer: BatchWriter) -> None:
        if self._records:
            records, self._records = self._records, defaultdict(list)
            await asyncio.gather(
                *(writer.write(*place, *zip(*sent, strict=True)) for place, sent in records.items())
            )
