"""The I/O of one partition: feeding its processor, and writing what that produces."""

import asyncio
import math
import time
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from aiokafka import TopicPartition

from evenhand.agents.worker.catalogue_checkpoints import CatalogueCheckpointer
from evenhand.agents.worker.checkpoints import Checkpointer
from evenhand.agents.worker.model_loader import ModelLoader
from evenhand.agents.worker.model_replica import ModelReplica
from evenhand.agents.worker.processing.partition_processor import PartitionProcessor
from evenhand.agents.worker.processing.side_outputs import Caller
from evenhand.agents.worker.takeover import RestoredState
from evenhand.bandits.catalogue.change import CatalogueChange
from evenhand.streams.client.direct import DirectRequest
from evenhand.streams.events import Record
from evenhand.streams.kafka.batch_io import BatchWriter, Fenced, FencedWriter, Message
from evenhand.streams.kafka.role import FetchedBatch, GroupFeed
from evenhand.streams.kafka.topics import Topics
from evenhand.streams.replies import Reply
from evenhand.streams.settings import Settings
from evenhand.streams.state.snapshots import SnapshotPlanner

_MOST_EARLY = 20_000  # rewards held for contexts that are still to be read
_LEAD_MS = 5000  # rewards that are less far ahead of the contexts are read regardless
_MOST_WATERMARKS = 64
_CAUGHT_UP_SECONDS = 3.0  # a few watermarks
_BATCH_SECONDS = 0.01  # of deciding contexts that have deadlines, between looks at the clock


class Watermark(NamedTuple):
    """The ends of the input topics, and what is known once they have been reached."""

    contexts: int
    rewards: int
    read_through: int  # the broker's time, before the ends were fetched
    horizon: int  # the time through which all partitions had forwarded, before then
    taken_at: float = 0.0  # on the monotonic clock
    decisions: int = 0  # the end of that topic too


class PartitionTask:
    """One assigned partition, from its restore until it is handed over."""

    def __init__(
        self,
        restored: RestoredState,
        processor: PartitionProcessor,
        replica: ModelReplica,
        writer: BatchWriter,
        settings: Settings,
        send_replies: Callable[[list[tuple[Caller, Reply]]], object],
    ) -> None:
        self.processor = processor
        self.number = number = restored.number
        self.saved_at: float | None = None  # nothing is read until the first snapshot is written
        self.saving: asyncio.Task[None] | None = None
        self.captured_at = 0.0
        self.caught_up_at = -math.inf  # all that Kafka held then has been read
        self.followed: set[str] = set()
        topics = Topics.of(settings.name)
        self.places = {
            k: TopicPartition(getattr(topics, k), number) for k in ("contexts", "rewards")
        }
        self.log = TopicPartition(topics.decisions, number)
        self._replica, self._writer, self._send_replies = replica, writer, send_replies
        self._decisions = FencedWriter(writer, topics.decisions, number, restored.decisions_end)
        self._watermarks: deque[Watermark] = deque()
        self._ends = Watermark(0, 0, 0, 0)
        self._last_times = {"contexts": 0, "rewards": 0}  # of the records read
        self._batch_size = 16.0
        leftovers = {*restored.snapshot.records, *replica.shares[number].records}
        self._catalogue_checkpoints = CatalogueCheckpointer(replica, number)
        self._model_loader = ModelLoader(settings, number)
        self._checkpoints = Checkpointer(
            SnapshotPlanner(restored.epoch, leftovers),
            FencedWriter(writer, topics.state, number, restored.state_end),
            writer,
            (topics.shares, number),
            settings.unserved_rule(),
        )

    def lag(self, kind: str) -> int:
        behind: int = getattr(self._ends, kind) - getattr(self.processor.progress, kind)
        return max(0, behind)

    def is_caught_up(self) -> bool:
        return self.caught_up_at > time.monotonic() - _CAUGHT_UP_SECONDS and not self.lag(
            "contexts"
        )

    def update_subscriptions(self, feed: GroupFeed) -> None:
        """Follow the inputs. Rewards wait while they are far ahead of their contexts."""
        if self.saved_at is None:
            return
        is_ahead = (
            len(self.processor.partition.join.early) > _MOST_EARLY
            and self.lag("contexts")
            and self._last_times["rewards"] > self._last_times["contexts"] + _LEAD_MS
        )
        wanted = {"contexts"} if is_ahead else {"contexts", "rewards"}
        for kind in wanted ^ self.followed:
            feed.follow(
                self.places[kind],
                getattr(self.processor.progress, kind) if kind in wanted else None,
            )
        self.followed = wanted

    async def process(self, batches: Mapping[TopicPartition, FetchedBatch]) -> None:
        """Handle this partition's batches. If this raises, the processor must be restored."""
        processor = self.processor
        self._model_loader.apply_ready(processor)
        processor.adopt_direct()
        for kind, place in self.places.items():
            batch = batches.get(place)
            if batch is None or batch.start > getattr(processor.progress, kind):
                continue  # fetched before we last said where to read
            while records := self._unread(kind, batch.records):
                needs = (
                    await self._decide(records)
                    if kind == "contexts"
                    else processor.read_feedback(records)
                )
                if needs is not None:
                    if needs.source:  # once it is made, no earlier arm event is judged again
                        await processor.outputs.flush(self._writer)
                    await self._replica.register(needs)
                self._last_times[kind] = records[-1].timestamp
            setattr(processor.progress, kind, max(batch.end, getattr(processor.progress, kind)))
        processor.adopt_direct()
        await self._finish_turn(self._pass_watermarks())

    async def decide_directly(self, requests: Sequence[DirectRequest]) -> None:
        """Answer those that can be. If this raises, the processor must be restored."""
        processor = self.processor
        if self.saved_at is None or processor.logged:  # its log is ahead of its state
            return
        while requests:
            began = time.monotonic()
            batches, requests, needs = processor.decide_directly(requests, began, self._batch_size)
            await self._commit(batches, began)
            if needs is not None:
                await self._replica.register(needs)
        await self._finish_turn()

    def add_watermark(self, watermark: Watermark) -> None:
        self._ends = watermark
        if len(self._watermarks) == _MOST_WATERMARKS:
            self._watermarks.pop()
        self._watermarks.append(watermark)

    def has_reached_watermark(self) -> bool:
        progress, watermarks = self.processor.progress, self._watermarks
        return bool(watermarks) and (
            progress.contexts >= watermarks[0].contexts
            and progress.rewards >= watermarks[0].rewards
        )

    def save(self) -> None:
        """Capture a snapshot now, and write it in the background."""
        progress, logged = self.processor.progress, self.processor.logged
        progress.decisions = logged[0].offset if logged else self._decisions.end
        progress.catalogue = self._replica.catalogue_end
        others = [m for n, m in self._replica.shares.latest().items() if n != self.number]
        capture = self._checkpoints.capture(self.processor, others)
        capture.segments.update(self._catalogue_checkpoints.segments())
        self.captured_at = captured_at = time.monotonic()

        async def write() -> None:
            await self._checkpoints.write(capture)
            self.saved_at = captured_at

        self.saving = asyncio.create_task(write())

    async def finish_saving(self) -> None:
        saving, self.saving = self.saving, None
        if saving:
            await saving

    async def hand_over(self) -> None:
        """Write a last snapshot. It is not needed for safety, but saves the next owner a replay."""
        await self.finish_saving()
        self.save()
        await self.finish_saving()

    async def _decide(self, records: Sequence[Record]) -> CatalogueChange | None:
        began = time.monotonic()
        batches, needs = self.processor.decide(records, self._writer.now(), self._batch_size)
        await self._commit(batches, began)
        return needs

    async def _commit(self, batches: list[list[Message]], began: float) -> None:
        if batches:
            rate = sum(map(len, batches)) / max(1e-6, time.monotonic() - began)
            self._batch_size = max(1.0, min(2 * self._batch_size, rate * _BATCH_SECONDS))
        acks = [ack for batch in batches for ack in await self._decisions.append(batch)]
        self.processor.commit(acks)
        self._send_replies(self.processor.outputs.take_replies())

    async def _finish_turn(self, horizon: int = 0) -> None:
        self.processor.learn(horizon)
        await self.processor.outputs.flush(self._writer)
        self._send_replies(self.processor.outputs.take_replies())

    def _unread(self, kind: str, records: Sequence[Record]) -> Sequence[Record]:
        offset = getattr(self.processor.progress, kind)
        return records[bisect_left(records, offset, key=attrgetter("offset")) :]

    def _pass_watermarks(self) -> int:
        horizon = 0
        while self.has_reached_watermark():
            watermark = self._watermarks.popleft()
            # A former owner's direct decisions answer no context, so nothing else would tell.
            if watermark.decisions > self._decisions.end:
                raise Fenced(f"another worker wrote to {self.log.topic}")
            self.processor.progress.read_through, horizon = (
                watermark.read_through,
                watermark.horizon,
            )
            self.caught_up_at = watermark.taken_at
        return horizon
