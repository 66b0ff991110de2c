"""The worker: one Faust agent that hands each fetch to the tasks of its partitions.

Processors and models change only during a turn: one fetch, or the direct requests that have come
since the last. Claims, snapshot writes and watermarks run in the background, and `handle` collects
their results.
"""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Collection, Coroutine, Iterable
from typing import Any, NoReturn

from aiokafka import AIOKafkaConsumer

from evenhand.agents.worker import takeover
from evenhand.agents.worker.model_replica import ModelReplica
from evenhand.agents.worker.partition_task import PartitionTask, Watermark
from evenhand.agents.worker.replying.reply_sender import ReplySender
from evenhand.agents.worker.telemetry import MetricsReporter
from evenhand.bandits.policies.spec import PolicySpec
from evenhand.streams.client.direct import DirectRequest
from evenhand.streams.headers import catalogue_end_of
from evenhand.streams.kafka import batch_io
from evenhand.streams.kafka.role import Fetch, GroupFeed
from evenhand.streams.kafka.topics import Topics, deleted_topics, repartitioned
from evenhand.streams.recent.log_reader import DecisionLogReader
from evenhand.streams.settings import Settings

log = logging.getLogger(__name__)

_GRACE_MS = 250  # for brokers whose clocks differ, and for records that await their replicas
_RETRY_SECONDS = 1.0  # also lets a worker that was frozen learn that it has lost the partition
_MERGE_SECONDS = 0.1
_WATERMARK_SECONDS = 1.0  # at most, between looks at the ends of the inputs
_BEHIND_SECONDS = 5.0  # a worker that is further behind than this is not ready


class Worker:
    """A `Role` of the group, and a `LocalWorker` to a gateway in the same process."""

    offset_reader: AIOKafkaConsumer  # set before the first fetch

    def __init__(
        self,
        settings: Settings,
        specs: dict[str, PolicySpec],
        replica: ModelReplica,
        writer: batch_io.BatchWriter,
        telemetry: MetricsReporter,
        skip_lost: bool,
    ) -> None:
        self.tasks: dict[int, PartitionTask] = {}
        self._settings, self._specs, self._skip_lost = settings, specs, skip_lost
        self._replica, self._writer, self._telemetry = replica, writer, telemetry
        self.replies = ReplySender(Topics.of(settings.name).replies, writer)
        self.log_reader = DecisionLogReader(settings)
        self._turn = asyncio.Lock()
        self._direct: list[DirectRequest] = []
        self._has_direct = asyncio.Event()
        self._is_released = False
        self._claims: dict[int, asyncio.Task[takeover.RestoredState]] = {}
        self._generation: int | None = None
        self._fetching_watermarks: asyncio.Task[None] | None = None
        self._watermarked_at = self._merged_at = 0.0

    def is_ready(self) -> bool:
        lately = time.monotonic() - _BEHIND_SECONDS
        is_serving = all(t.followed and t.caught_up_at > lately for t in self.tasks.values())
        return self._generation is not None and not self._claims and is_serving

    def owns(self, partitions: Collection[int]) -> bool:
        return all(number in self._replica.assigned for number in partitions)

    def submit(self, request: DirectRequest) -> None:
        # A backlog may hold an earlier try of this id, or its cancel. Kafka keeps them in order.
        if (task := self.tasks.get(request.partition)) and task.is_caught_up():
            request.timestamp = max(self._writer.now(), self._writer.time)
            self._direct.append(request)
            self._has_direct.set()
        else:
            request.answer(None)

    async def serve_direct_requests(self) -> NoReturn:
        """The requests that arrive during one write share the next."""
        while True:
            await self._has_direct.wait()
            async with self._turn:
                requests, self._direct = self._direct, []
                self._has_direct.clear()
                await self._replica.catch_up_briefly(requests[-1].catalogue_end)
                by_partition = defaultdict(list)
                for request in requests:
                    by_partition[request.partition].append(request)
                await _together(
                    self._guarded(number, self.tasks[number].decide_directly(theirs))
                    for number, theirs in by_partition.items()
                    if number in self.tasks and not self._is_released
                )
            for request in requests:
                request.answer(None)

    async def handle(self, fetch: Fetch, feed: GroupFeed) -> None:
        async with self._turn:
            await self._handle(fetch, feed)

    async def release(self) -> None:
        async with self._turn:
            self._is_released, tasks = True, list(self.tasks.items())
            self._telemetry.report(list(self.tasks.values()), self._replica, self._writer.time)
            handing_over = (self._guarded(n, task.hand_over()) for n, task in tasks)
            await asyncio.gather(self.replies.flush(), *handing_over)
        for claim in self._claims.values():
            claim.cancel()
        self._claims.clear()

    async def _handle(self, fetch: Fetch, feed: GroupFeed) -> None:
        if fetch.generation != self._generation:
            self._reassign(fetch)
        records = (r for batch in fetch.batches.values() for r in batch.records if r.headers)
        await self._replica.catch_up_briefly(max(map(catalogue_end_of, records), default=0))
        for number in [number for number, claim in self._claims.items() if claim.done()]:
            await self._guarded(number, self._install(self._claims.pop(number), feed))
        for place in fetch.deleted:  # the restore will name the offsets, and the remedy
            self._restore(place.partition, "its next records are gone")
        period = self._writer.time // max(1, round(500 * self._settings.recent))
        fed = {place.partition for place in fetch.batches}
        steps = []
        for number, task in self.tasks.items():
            task.processor.period = period
            if number in fed or task.has_reached_watermark():
                steps.append(self._guarded(number, task.process(fetch.batches)))
        await _together(steps)
        await self._run_periodic_work(feed)

    def _reassign(self, fetch: Fetch) -> None:
        """Keep a task only if no generation came between in which another could have had it."""
        if max(fetch.partitions, default=0) >= len(self._replica.shares):
            raise repartitioned("partitions were added to the topics")
        kept = fetch.partitions if fetch.generation - 1 == self._generation else frozenset()
        self.tasks = {n: task for n, task in self.tasks.items() if n in kept}
        for task in self.tasks.values():
            task.followed = set()
        for number in fetch.partitions - self.tasks.keys():
            self._claim(number)
        self._generation, self._replica.assigned = fetch.generation, fetch.partitions
        self._is_released = False
        log.info("assigned partitions %s", sorted(fetch.partitions))

    def _claim(self, number: int, delay: float = 0.0) -> None:
        async def claim() -> takeover.RestoredState:
            await asyncio.sleep(delay)
            clients = self._writer, self.offset_reader
            # A share is written after its snapshot, so it proves that there was one.
            was_saved = number in self._replica.shares.latest()
            restored = await takeover.claim(self._settings, *clients, number, self._skip_lost)
            if was_saved and restored.snapshot.manifest is None:
                raise deleted_topics(self._settings.name, [Topics.of(self._settings.name).state])
            return restored

        if earlier := self._claims.get(number):
            earlier.cancel()
        self._claims[number] = asyncio.create_task(claim())

    async def _install(
        self, claim: "asyncio.Task[takeover.RestoredState]", feed: GroupFeed
    ) -> None:
        restored, replica = claim.result(), self._replica
        await replica.catch_up(restored.catalogue_end)
        processor = takeover.make_processor(
            restored, replica.registry, self._specs, self._settings, feed.owner
        )
        self._telemetry.watch(processor)
        self.tasks[restored.number] = PartitionTask(
            restored, processor, replica, self._writer, self._settings, self.replies.send
        )
        self._watermarked_at = 0.0

    async def _guarded(self, number: int, work: Coroutine[Any, Any, None]) -> None:
        """What a task has not saved is only in memory, so a restore is the cure for any doubt."""
        try:
            await work
        except batch_io.TRANSIENT as error:
            self._restore(number, str(error) or type(error).__name__)

    def _restore(self, number: int, reason: str) -> None:
        log.warning("restoring partition %d: %s", number, reason)
        task = self.tasks.pop(number, None)
        if task and task.saving:
            task.saving.cancel()
        self._claim(number, _RETRY_SECONDS)

    async def _run_periodic_work(self, feed: GroupFeed) -> None:
        now, interval = time.monotonic(), self._settings.snapshot_interval
        for number, task in list(self.tasks.items()):
            if task.saving and task.saving.done():
                await self._guarded(number, task.finish_saving())
        for task in self.tasks.values():
            task.update_subscriptions(feed)
        # One at a time, to keep the pauses short, unless fetches are too far apart for that.
        due = [t for t in self.tasks.values() if not t.saving and now - t.captured_at >= interval]
        for turn, task in enumerate(sorted(due, key=lambda task: task.captured_at)):
            if turn == 0 or now - task.captured_at > 1.25 * interval:
                task.save()
        if now - self._merged_at > _MERGE_SECONDS:
            self._replica.merge(self.tasks)
            self._merged_at = now
        is_due = now - self._watermarked_at > min(interval / 2, _WATERMARK_SECONDS)
        if is_due and (not self._fetching_watermarks or self._fetching_watermarks.done()):
            if self._fetching_watermarks:
                self._fetching_watermarks.result()
            self._watermarked_at, self._fetching_watermarks = (
                now,
                asyncio.create_task(self._fetch_watermarks(feed)),
            )
            self._telemetry.report(list(self.tasks.values()), self._replica, self._writer.time)

    async def _fetch_watermarks(self, feed: GroupFeed) -> None:
        """Find out how far the inputs must be read before the decisions due by now may expire.

        A reward that came in time may still sit in another partition, waiting to be forwarded.
        So the horizon is the time that *every* partition had read through.
        """
        tasks, manifests = list(self.tasks.values()), self._replica.shares.complete()
        horizon = min((manifest.progress.read_through for manifest in manifests), default=0)
        now, taken_at = self._writer.time - _GRACE_MS, time.monotonic()
        places = {place: (t, kind) for t in tasks for kind, place in t.places.items()}
        if not places:
            return
        try:
            logs = [task.log for task in tasks]
            ends = await asyncio.wait_for(self.offset_reader.end_offsets([*places, *logs]), 5)
        except batch_io.TRANSIENT:
            return
        for task in tasks:
            contexts, rewards = (ends[place] for place in task.places.values())
            task.add_watermark(Watermark(contexts, rewards, now, horizon, taken_at, ends[task.log]))
        # The group's offsets are only for tools that show lag.
        await feed.commit(
            {p: (getattr(t.processor.progress, k), "") for p, (t, k) in places.items()}
        )


async def _together(steps: Iterable[Coroutine[Any, Any, None]]) -> None:
    """One step alone is spared a task of its own."""
    steps = list(steps)
    await (steps[0] if len(steps) == 1 else asyncio.gather(*steps))
