"""Writing single events to Kafka in batches, with no caller waiting on a dead broker for long."""

import asyncio
import logging
import math
import time
from dataclasses import dataclass, field
from typing import NoReturn

from evenhand.bandits.errors import Failure
from evenhand.streams import wire
from evenhand.streams.deadline import Deadline
from evenhand.streams.recent import Place
from evenhand.streams.settings import Settings

log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.5


@dataclass(eq=False)
class Letter:
    place: Place
    message: wire.Message
    deadline: Deadline | None = None
    is_sent: bool = False  # from then on it may reach Kafka, whatever we do
    offset: int | None = None  # once Kafka has it
    _stored: asyncio.Event = field(default_factory=asyncio.Event)

    async def stored(self) -> None:
        await self._stored.wait()

    def confirm(self, offset: int) -> None:
        self.offset = offset
        self._stored.set()


@dataclass
class _Lane:
    """One partition's letters. Only one batch is in flight, so the rest can still be withdrawn."""

    letters: dict[Letter, None] = field(default_factory=dict)  # in order, until they are stored
    has_letters: asyncio.Event = field(default_factory=asyncio.Event)
    busy_since: float = math.inf


class Outbox:
    """A letter is tried again until Kafka has it, or it is withdrawn."""

    def __init__(self, settings: Settings, places: list[Place]) -> None:
        self._settings = settings
        self._lanes = {place: _Lane() for place in places}

    def __len__(self) -> int:
        return sum(len(lane.letters) for lane in self._lanes.values())

    def post(self, place: Place, key: bytes, value: bytes, deadline: Deadline | None) -> Letter:
        letter, lane = Letter(place, (key, value), deadline), self._lanes[place]
        lane.letters[letter] = None
        lane.has_letters.set()
        return letter

    def withdraw(self, letter: Letter) -> None:
        self._lanes[letter.place].letters.pop(letter, None)

    def stalled_for(self, place: Place) -> float:
        """Return the seconds for which Kafka has left this partition's batch unanswered."""
        lane = self._lanes[place]
        return max(0.0, time.monotonic() - lane.busy_since)

    async def deliver(self) -> NoReturn:
        # The producer outlasts an outage by itself. After any other error its sequence numbers
        # may have a gap, which only a new one mends. Workers count a repeated event once.
        while True:
            try:
                async with wire.Writer(self._settings) as writer, asyncio.TaskGroup() as lanes:
                    for place, lane in self._lanes.items():
                        lane.busy_since = lane.busy_since if lane.letters else math.inf
                        lanes.create_task(self._drive(writer, place, lane))
            except* (Failure, *wire.TRANSIENT) as errors:
                log.warning("cannot write to Kafka, and will try again: %s", errors.exceptions[0])
            await asyncio.sleep(_RETRY_SECONDS)

    async def _drive(self, writer: wire.Writer, place: Place, lane: _Lane) -> NoReturn:
        while True:
            while not lane.letters:
                lane.has_letters.clear()
                await lane.has_letters.wait()
            batch = list(lane.letters)
            for letter in batch:
                letter.is_sent = True
            lane.busy_since = min(lane.busy_since, time.monotonic())
            headers = [[each.deadline.header()] if each.deadline else [] for each in batch]
            acks = await writer.write(*place, [letter.message for letter in batch], headers)
            lane.busy_since = math.inf
            offsets = (ack.offset + n for ack in acks for n in range(ack.size))
            for letter, offset in zip(batch, offsets, strict=True):
                letter.confirm(offset)
                self.withdraw(letter)
