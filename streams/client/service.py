"""Asking the workers for decisions, and sending them feedback and changes to the arms.

- A context that may have reached Kafka, and whose caller gets no decision, is cancelled.
  The cancel outlives the call, and is retried for as long as the service runs.
- No decision is given for an id that is known to be cancelled.
- Every call ends by its deadline. A change to the arms has one for each of its events.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Sequence
from enum import Enum, auto
from functools import partial
from typing import Any

import msgspec
from aiokafka import TopicPartition

from evenhand.bandits.decision import Decision
from evenhand.bandits.errors import InvalidInput
from evenhand.streams.client.arm_batches import ArmBatch
from evenhand.streams.client.cache import DecisionCache, DecisionKey, decision_key
from evenhand.streams.client.consumer import ARMS_PARTITION, EventPosition, ReplyConsumer
from evenhand.streams.client.deadline import Deadline
from evenhand.streams.client.errors import KafkaTimeout, Unconfirmed
from evenhand.streams.client.producer import OutgoingRecord, ProducerQueue
from evenhand.streams.events import Context, Feedback, decode_feedback, encode, key_of, partition_of
from evenhand.streams.headers import UNANSWERED, catalogue_header
from evenhand.streams.interaction_events import interaction_events
from evenhand.streams.kafka.topics import Topics
from evenhand.streams.settings import Settings

_DISCONNECT_SECONDS = 1.0


class NoDecisionReason(Enum):
    """Why a context got no decision. Either way its id is cancelled."""

    TIMED_OUT = auto()
    CANCELLED = auto()


class DecisionService:
    """Use it from one event loop, between `start` and `stop`. `tracks_rewards` is the cache's."""

    def __init__(
        self, settings: Settings, partitions: int, *, tracks_rewards: bool = False
    ) -> None:
        self._topics, self._partitions = Topics.of(settings.name), partitions
        self._inputs = (self._topics.contexts, self._topics.rewards)
        self.cache = DecisionCache(settings, tracks_rewards)
        self.replies = ReplyConsumer(settings, partitions, self.cache)
        destinations = [TopicPartition(t, n) for t in self._inputs for n in range(partitions)]
        self._queue = ProducerQueue(settings, destinations)
        self._cancels: dict[DecisionKey, OutgoingRecord] = {}  # until Kafka has them
        self._refused_cancels = 0
        self._requests = 0  # contexts whose callers are still waiting
        self._tasks: list[asyncio.Task[Any]] = []

    def start(self) -> list[asyncio.Task[Any]]:
        """Connect in the background, and return the tasks. They end only if they fail."""
        self._tasks = [asyncio.create_task(each.run()) for each in (self.replies, self._queue)]
        return self._tasks

    async def wait_until_loaded(self, patience: float) -> None:
        """Fill the cache, however long that takes, unless nothing comes for `patience` seconds."""
        while True:
            records_read = self.replies.records_read
            try:
                return await self.catch_up(Deadline(patience))
            except KafkaTimeout:
                if self.replies.records_read == records_read:
                    raise

    async def stop(self, timeout: float) -> int:
        """Give what is in hand time to reach Kafka, disconnect, and return the cancels lost."""
        end = time.monotonic() + timeout
        while (self._requests or len(self._queue)) and time.monotonic() < end:
            await asyncio.sleep(0.01)
        lost = self.pending_cancels + self._refused_cancels
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_DISCONNECT_SECONDS)
        return lost

    @property
    def pending_cancels(self) -> int:
        return len(self._cancels)

    def is_answered(self, key: DecisionKey) -> bool:
        """Say whether an id is known to be decided or cancelled, so that it need not be sent."""
        return key in self._cancels or self.cache.is_answered(key)

    def stalled_for(self, event: Context | Feedback) -> float:
        """Return the seconds for which Kafka has not been taking this user's events."""
        partition = partition_of(key_of(event), self._partitions)
        return max(self._queue.stalled_for(TopicPartition(t, partition)) for t in self._inputs)

    async def decide(
        self, context: Context, event: bytes, deadline: Deadline, *, cancel_unsent: bool = False
    ) -> Decision | NoDecisionReason:
        """Return a context's decision, or raise why a worker rejected it. `event` is its bytes.

        A context that never left the queue keeps its id free, unless `cancel_unsent`.
        """
        self.replies.check()
        key, offset = decision_key(context), None
        if not self.is_answered(key):
            record = self._enqueue(self._topics.contexts, context, event, deadline)
            if catalogue_end := self.replies.catalogue_copy.end:  # a worker may be behind us
                record.headers.append(catalogue_header(catalogue_end))
            if not await self._wait_for_reply(key, record, deadline, cancel_unsent):
                return NoDecisionReason.TIMED_OUT
            offset = record.offset
        cached = self.cache.get(key)
        if cached and cached.offset != offset and key not in self._cancels:
            await self.catch_up(deadline)  # whoever asked first may have cancelled it
        if key in self._cancels or self.cache.is_cancelled(key):
            return NoDecisionReason.CANCELLED
        if cached is None:  # decided, but too long after it was first asked
            self.cancel(key, UNANSWERED)
            return NoDecisionReason.CANCELLED
        return cached.decision

    async def send_feedback(
        self, feedback: Feedback, deadline: Deadline, unknown: Sequence[str] = ()
    ) -> None:
        """Return once Kafka has the event. `unknown` fields go as null, for a worker to count."""
        event = encode(
            msgspec.to_builtins(feedback) | dict.fromkeys(unknown) if unknown else feedback
        )
        decode_feedback(event)  # a user that was filled in may take it past the size limit
        await self._store(self._enqueue(self._topics.rewards, feedback, event), deadline)

    async def observe(
        self, pairs: Sequence[tuple[str, str]], deadline: Deadline, skip_unknown: bool = False
    ) -> set[str]:
        """Return once Kafka has these (user, arm) interactions, with the arms that were skipped."""
        self.replies.follow_catalogue()
        held = self.replies.catalogue_copy.catalogue.arms.row_of
        if any(arm not in held for _, arm in pairs):
            await self.catch_up(deadline)  # it may have been added just now
        copy, by_user = self.replies.catalogue_copy, defaultdict(list)
        skipped = {arm for _, arm in pairs if arm not in copy.catalogue.arms.row_of}
        skipped.difference_update(copy.catalogue.arms_to_add(skipped))
        if not skip_unknown:
            copy.catalogue.check_known(skipped)
        for user, arm in pairs:
            if arm not in skipped:
                by_user[user].append(arm)
        records = [
            self._enqueue(self._topics.rewards, event, encode(event))
            for event in interaction_events(by_user.items())
        ]
        for record in records:
            record.headers.append(catalogue_header(copy.end))  # a worker may be behind us
        await asyncio.gather(*(self._store(record, deadline) for record in records))
        return skipped

    async def change_arms(self, batches: Sequence[ArmBatch], timeout: float) -> None:
        """Return once a worker has made the change, or raise its reason or else Unconfirmed."""
        self.replies.follow_catalogue()
        await self.wait_until_loaded(timeout)
        destination, positions = TopicPartition(self._topics.rewards, ARMS_PARTITION), []
        for batch in batches:
            self._queue.put(record := OutgoingRecord(destination, b"arms", batch.event))
            offset = await self._store(record, Deadline(timeout))
            positions.append(EventPosition(self._topics.rewards, ARMS_PARTITION, offset))
        refusal, changed = None, 0
        for batch, position in zip(batches, positions, strict=True):
            try:
                if not await self.replies.wait_for_reply(position, timeout):
                    raise Unconfirmed(
                        f"no worker confirmed the change within {timeout:g} seconds; is one "
                        "running? The request is kept in Kafka, and the next worker will take it up"
                    )
                changed += batch.arms
            except InvalidInput as error:
                refusal = refusal or error
        if refusal:
            total = sum(batch.arms for batch in batches)
            partly = f" ({changed:,} of the {total:,} arms did take effect)" if changed else ""
            raise InvalidInput(f"{refusal}{partly}", refusal.field)

    def cancel(self, key: DecisionKey, *headers: tuple[str, bytes]) -> None:
        if key not in self._cancels:
            cancel = Feedback(*key, type="cancel")
            self._cancels[key] = self._enqueue(self._topics.rewards, cancel, encode(cancel))
            self._cancels[key].headers += headers
            self._cancels[key].on_done = partial(self._on_cancel_done, key)

    async def wait_for_cancel(self, key: DecisionKey, deadline: Deadline) -> None:
        """Return once Kafka has our cancel of this id, if one is on its way."""
        if record := self._cancels.get(key):
            await deadline.wait_for_kafka(record.stored())

    async def user_of(self, id: str, deadline: Deadline) -> str | None:
        await self.catch_up(deadline)  # another process may have asked for it just now
        return self.cache.user_of(id)

    async def catch_up(self, deadline: Deadline) -> None:
        """Return once the cache reflects all that Kafka holds now."""
        await deadline.wait_for_kafka(self.replies.catch_up())

    async def _wait_for_reply(
        self, key: DecisionKey, record: OutgoingRecord, deadline: Deadline, cancel_unsent: bool
    ) -> bool:
        """Say whether a context was answered in time, and cancel it if not."""
        is_answered = False
        self._requests += 1
        try:
            offset = await deadline.wait_for_kafka(record.stored())
            position = EventPosition(self._topics.contexts, record.destination.partition, offset)
            is_answered = await self.replies.wait_for_reply(position, deadline.remaining(), key)
        except InvalidInput:  # it will never be decided, so its id stays free
            is_answered = True
            raise
        finally:  # the caller may be gone, as after Ctrl-C
            self._requests -= 1
            self._queue.withdraw(record)
            if not is_answered and (record.is_sent or cancel_unsent):
                self.cancel(key, UNANSWERED)
        return is_answered

    async def _store(self, record: OutgoingRecord, deadline: Deadline) -> int:
        try:
            return await deadline.wait_for_kafka(record.stored())
        finally:
            self._queue.withdraw(record)

    def _enqueue(
        self, topic: str, event: Context | Feedback, value: bytes, deadline: Deadline | None = None
    ) -> OutgoingRecord:
        key = key_of(event)
        destination = TopicPartition(topic, partition_of(key, self._partitions))
        record = OutgoingRecord(destination, key, value, deadline)
        self._queue.put(record)
        return record

    def _on_cancel_done(self, key: DecisionKey, record: OutgoingRecord) -> None:
        del self._cancels[key]
        if record.error:
            self._refused_cancels += 1
        else:  # without waiting to read it back
            self.cache.add_cancel(key, record.timestamp / 1000)
