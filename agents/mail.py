"""What a shard passes on without handling: rejected events, and those of other partitions."""

import asyncio
from collections import Counter, defaultdict
from typing import NamedTuple

from evenhand.bandits.errors import InvalidInput
from evenhand.streams.events import Record, Rejection, encode
from evenhand.streams.headers import Origin
from evenhand.streams.topics import Topics
from evenhand.streams.wire import Headers, Message, Writer


class Letter(NamedTuple):
    message: Message
    headers: Headers


class Mail:
    """Must be delivered before the next snapshot, after which its sources are not read again."""

    def __init__(self, topics: Topics, partition: int) -> None:
        self.letters: dict[tuple[str, int], list[Letter]] = defaultdict(list)
        self.rejections: Counter[str] = Counter()
        self.forwarded = 0
        self._topics, self._partition = topics, partition

    def reject(self, error: InvalidInput, kind: str, offset: int, value: bytes | None) -> None:
        topic = getattr(self._topics, kind)
        rejection = Rejection.of(error, topic, self._partition, offset, value or b"")
        self.letters[self._topics.rejected, 0].append(Letter((None, encode(rejection)), []))
        self.rejections[error.field] += 1

    def forward(self, kind: str, home: int, key: bytes, record: Record) -> None:
        origin = Origin(self._partition, record.offset, record.timestamp)
        letter = Letter((key, record.value), [origin.header()])
        self.letters[getattr(self._topics, kind), home].append(letter)
        self.forwarded += 1

    async def deliver(self, writer: Writer) -> None:
        letters, self.letters = self.letters, defaultdict(list)
        await asyncio.gather(
            *(writer.write(*place, *zip(*sent, strict=True)) for place, sent in letters.items())
        )
