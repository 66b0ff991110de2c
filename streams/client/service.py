"""Asking the workers for decisions, and sending them feedback and changes to the arms.

- A context that may have reached Kafka, and whose caller gets no decision, is cancelled.
  The cancel outlives the call, and is retried for as long as the service runs.
- No decision is given for an id that is known to be cancelled.
- Every call ends by its deadline, but for a last look in the log before a context is cancelled.
  A change to the arms has a deadline for each of its events.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from enum import Enum, auto
from functools import partial
from typing import Any

import msgspec
from aiokafka import TopicPartition

from evenhand.bandits.decision import Decision
from evenhand.bandits.errors import InvalidInput
from evenhand.streams.client.arm_batches import ArmBatch
from evenhand.streams.client.arm_changes import change_arms
from evenhand.streams.client.consumer import ReplyConsumer, resolve, wait_for_reply
from evenhand.streams.client.deadline import Deadline
from evenhand.streams.client.direct import DirectRequest, LocalWorker
from evenhand.streams.client.errors import KafkaTimeout, SharedId, Unavailable, UnknownId
from evenhand.streams.client.lookups import MOST_LOG_RECORDS, LookupClient
from evenhand.streams.client.producer import OutgoingRecord, ProducerQueue
from evenhand.streams.events import Context, Feedback, decode_feedback, encode, key_of, partition_of
from evenhand.streams.headers import UNANSWERED, catalogue_header
from evenhand.streams.interaction_events import interaction_events
from evenhand.streams.kafka.topics import Topics
from evenhand.streams.recent.cache import decision_key
from evenhand.streams.recent.expiring_table import DecisionKey
from evenhand.streams.recent.log_reader import DecisionLogReader
from evenhand.streams.replies import Decided, Lookup, Refused, Repeated, Reply
from evenhand.streams.settings import Settings

_DISCONNECT_SECONDS = 1.0
_FIRST_LOOK_SECONDS = 1.0  # of a worker's silence, after which a patient caller looks in the log
_LOOK_SECONDS = 0.75  # half of what a gateway allows Kafka; most looks take milliseconds


class NoDecisionReason(Enum):
    """Why a context got no decision. Either way its id is cancelled."""

    TIMED_OUT = auto()
    CANCELLED = auto()


class DecisionService:
    """Use it from one event loop, between `start` and `stop`.

    A `local` worker, in the same loop, is handed the contexts of its partitions directly.
    """

    def __init__(
        self, settings: Settings, partitions: int, local: LocalWorker | None = None
    ) -> None:
        self._topics, self._partitions, self._local = Topics.of(settings.name), partitions, local
        self._log_reader = local.log_reader if local else DecisionLogReader(settings)
        self.cache = self._log_reader.cache
        self.replies = ReplyConsumer(settings, self.cache)
        self._contexts, self._rewards = (
            [TopicPartition(topic, number) for number in range(partitions)]
            for topic in (self._topics.contexts, self._topics.rewards)
        )
        lookups = TopicPartition(self._topics.lookups, 0)
        self._queue = ProducerQueue(settings, [*self._contexts, *self._rewards, lookups])
        self._lookups = LookupClient(
            lookups, partitions, self._queue, self.replies, self._log_reader, local
        )
        self._cancels: dict[DecisionKey, OutgoingRecord] = {}  # until Kafka has them
        self._refused_cancels = 0
        self._requests = 0  # contexts whose callers are still waiting
        self._tasks: list[asyncio.Task[Any]] = []

    def start(self) -> list[asyncio.Task[Any]]:
        """Connect in the background, and return the tasks. They end only if they fail."""
        writing = self._queue.run(lambda: self._requests)
        self._tasks = [asyncio.create_task(self._read()), asyncio.create_task(writing)]
        return self._tasks

    async def wait_until_loaded(self, patience: float) -> None:
        """Catch up, however long that takes, unless nothing comes for `patience` seconds."""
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

    def is_stalled(self, event: Context | Feedback, seconds: float) -> bool:
        """Say whether Kafka has taken none of this user's events for so long."""
        if not (stalled := self._queue.stalled(seconds)):
            return False
        partition = self._partition_of(event)
        return self._contexts[partition] in stalled or self._rewards[partition] in stalled

    async def decide(
        self,
        context: Context,
        event: bytes,
        deadline: Deadline,
        unknown: Sequence[str] = (),
        *,
        cancel_unsent: bool = False,
    ) -> Decision | NoDecisionReason:
        """Return a context's decision, or raise why a worker rejected it.

        `event` is its bytes, and `unknown` the fields in them that it lacks. A context that never
        left the queue keeps its id free, unless `cancel_unsent`.
        """
        self.replies.check()
        key = decision_key(context)
        if self.is_answered(key):
            reply: Reply | None = Repeated()
        else:
            reply = await self._ask(context, event, unknown, deadline, cancel_unsent)
        if reply is None:
            return NoDecisionReason.TIMED_OUT
        if isinstance(reply, Refused):
            raise InvalidInput(reply.reason, reply.field)
        if isinstance(reply, Decided):
            self.cache.add_decision(key, decided := reply)
        elif not self._is_cancelled(key):
            is_whole = await self.look_up(context, deadline)  # another may have cancelled it
            if found := self.cache.get(key):
                decided = found
            elif not self._is_cancelled(key):
                if not is_whole:  # it may have been shown, so it must not be cancelled
                    raise Unavailable(f"no worker has said yet what became of {context.id!r}")
                self.cancel(key, UNANSWERED)  # too long after it was first asked
        if self._is_cancelled(key):
            return NoDecisionReason.CANCELLED
        return Decision(*key, decided.policy, [*decided.arms], [*decided.propensities])

    async def send_feedback(
        self, feedback: Feedback, deadline: Deadline, unknown: Sequence[str] = ()
    ) -> None:
        """Return once Kafka has the event. `unknown` fields go as null, for a worker to count."""
        event = encode(
            msgspec.to_builtins(feedback) | dict.fromkeys(unknown) if unknown else feedback
        )
        decode_feedback(event)  # a user that was filled in may take it past the size limit
        await self._queue.store(self._feedback_record(feedback, event), deadline)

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
        records = [self._feedback_record(e, encode(e)) for e in interaction_events(by_user.items())]
        for record in records:
            record.headers.append(catalogue_header(copy.end))  # a worker may be behind us
        await asyncio.gather(*(self._queue.store(record, deadline) for record in records))
        return skipped

    async def change_arms(self, batches: Sequence[ArmBatch], timeout: float) -> None:
        """Return once a worker has made the change, or raise its reason or else Unconfirmed."""
        self.replies.follow_catalogue()
        await self.wait_until_loaded(timeout)
        await change_arms(batches, self._topics.rewards, self._queue, self.replies, timeout)

    def cancel(self, key: DecisionKey, *headers: tuple[str, bytes]) -> None:
        if key not in self._cancels:
            cancel = Feedback(*key, type="cancel")
            record = self._cancels[key] = self._feedback_record(cancel, encode(cancel))
            record.headers += headers
            record.on_done = partial(self._on_cancel_done, key)
            self._queue.put(record)

    async def wait_for_cancel(self, key: DecisionKey, deadline: Deadline) -> None:
        """Return once Kafka has our cancel of this id, if one is on its way."""
        if record := self._cancels.get(key):
            await deadline.wait_for_kafka(record.stored())

    async def look_up(self, event: Context | Feedback, deadline: Deadline) -> bool:
        """Learn what became of this user's id, and say whether a worker or the log told in time."""
        lookup = Lookup(*decision_key(event), self._partition_of(event))
        return await self._lookups.look_up(lookup, deadline)

    async def user_of(self, id: str, deadline: Deadline) -> str | None:
        is_whole = await self._lookups.look_up(Lookup(id, None, None), deadline)
        users = self.cache.users(id)
        if len(users) > 1:
            raise SharedId(f"several users have the id {id!r}; give the user too", "user")
        if users:
            return users[0]
        if not is_whole:
            raise Unavailable(f"no worker has said whose id {id!r} is; give the user too")
        problem = f"no decision of the last {self.cache.config.wait:g} seconds has the id {id!r}"
        raise UnknownId(problem, "id")

    async def catch_up(self, deadline: Deadline) -> None:
        """Return once Kafka has answered, and the catalogue's copy has all that it holds now."""
        await deadline.wait_for_kafka(self.replies.catch_up())

    async def _read(self) -> None:
        """What stops the reading is raised here, and in every caller."""
        try:
            async with nullcontext() if self._local else self._log_reader.connected():
                await self.replies.run()
        except Exception as error:
            self.replies.fail(error)
            raise

    async def _ask(
        self,
        context: Context,
        event: bytes,
        unknown: Sequence[str],
        deadline: Deadline,
        cancel_unsent: bool,
    ) -> Reply | None:
        """Return a worker's reply. If there is none in time, cancel the context."""
        loop, key = asyncio.get_running_loop(), key_of(context)
        partition, catalogue_end = (
            partition_of(key, self._partitions),
            self.replies.catalogue_copy.end,
        )
        reply = direct = record = None
        self._requests += 1
        try:
            if self._local:
                needs = partition, catalogue_end, deadline.start_by
                direct = DirectRequest(context, event, unknown, *needs, loop.create_future())
                self._local.submit(direct)
                if reply := await wait_for_reply(direct.reply, deadline.remaining()):
                    return reply
            record = OutgoingRecord(self._contexts[partition], key, event, deadline)
            if catalogue_end:  # a worker may be behind us
                record.headers.append(catalogue_header(catalogue_end))
            reply = await self._ask_through_kafka(decision_key(context), record, deadline)
            return reply
        finally:  # the caller may be gone, as after Ctrl-C
            self._requests -= 1
            if not reply and (
                cancel_unsent or (direct and direct.is_taken) or (record and record.is_sent)
            ):
                self.cancel(decision_key(context), UNANSWERED)

    async def _ask_through_kafka(
        self, key: DecisionKey, record: OutgoingRecord, deadline: Deadline
    ) -> Reply | None:
        waiter: asyncio.Future[Reply | None] = asyncio.get_running_loop().create_future()
        address = self.replies.expect(partial(resolve, waiter))
        record.headers.append(address.header())
        record.on_done = lambda record: resolve(waiter, None) if record.error else None
        self._queue.put(record)
        partition, reply = record.destination.partition, None
        try:
            if deadline.remaining() > _FIRST_LOOK_SECONDS + _LOOK_SECONDS:
                reply = await wait_for_reply(asyncio.shield(waiter), _FIRST_LOOK_SECONDS)
                if not waiter.done():
                    reply = await self._find_in_log(key, partition)
            if reply := reply or await wait_for_reply(waiter, deadline.remaining()):
                return reply
            self.replies.check()
            await deadline.wait_for_kafka(record.stored())  # or raise why not
            return await self._find_in_log(key, partition)
        finally:
            self.replies.forget(address)
            self._queue.withdraw(record)

    async def _find_in_log(self, key: DecisionKey, partition: int) -> Reply | None:
        """A silent worker may have decided this id before, and a cancel would undo that."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_LOOK_SECONDS):
                if await self._log_reader.catch_up([partition], MOST_LOG_RECORDS):
                    return Repeated() if self.cache.is_cancelled(key) else self.cache.get(key)
        return None

    def _is_cancelled(self, key: DecisionKey) -> bool:
        return key in self._cancels or self.cache.is_cancelled(key)

    def _partition_of(self, event: Context | Feedback) -> int:
        return partition_of(key_of(event), self._partitions)

    def _feedback_record(self, feedback: Feedback, value: bytes) -> OutgoingRecord:
        return OutgoingRecord(self._rewards[self._partition_of(feedback)], key_of(feedback), value)

    def _on_cancel_done(self, key: DecisionKey, record: OutgoingRecord) -> None:
        del self._cancels[key]
        if record.error:
            self._refused_cancels += 1
        else:  # without waiting to read it back
            self.cache.add_cancel(key, record.timestamp / 1000)
