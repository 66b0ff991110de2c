"""A worker's hold on one partition: feeding its shard, and writing what the shard produces."""

import asyncio
import math
import time
from bisect import bisect_left
from collections import deque
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from aiokafka import TopicPartition

from evenhand.agents.checkpoints import Checkpoints
from evenhand.agents.commons import Commons
from evenhand.agents.shard import Shard
from evenhand.agents.takeover import Estate
from evenhand.bandits.catalogue import Change
from evenhand.bandits.measures import Unserved
from evenhand.streams.app import Batch, Feed
from evenhand.streams.events import Record
from evenhand.streams.settings import Settings
from evenhand.streams.snapshots import SnapshotWriter
from evenhand.streams.topics import Topics
from evenhand.streams.wire import SoleWriter, Writer

_MOST_EARLY = 20_000  # rewards held for contexts that are still to be read
_LEAD_MS = 5000  # rewards that are less far ahead of the contexts are read regardless
_MOST_PROBES = 64
_BATCH_SECONDS = 0.01  # of deciding contexts that have deadlines, between looks at the clock


class Probe(NamedTuple):
    """The ends of the input topics, and what is known once they have been reached."""

    contexts: int
    rewards: int
    read_through: int  # the broker's time, before the ends were fetched
    horizon: int  # the time through which all partitions had forwarded, before then
    taken_at: float = 0.0  # on the monotonic clock


class Tenure:
    def __init__(
        self, estate: Estate, shard: Shard, commons: Commons, writer: Writer, settings: Settings
    ) -> None:
        self.shard = shard
        self.number = number = estate.number
        self.saved_at: float | None = None  # nothing is read until the first snapshot is written
        self.saving: asyncio.Task[None] | None = None
        self.captured_at = 0.0
        self.caught_up_at = -math.inf  # all that Kafka held then has been read
        self.followed: set[str] = set()
        topics = Topics.of(settings.name)
        self.places = {
            k: TopicPartition(getattr(topics, k), number) for k in ("contexts", "rewards")
        }
        self._commons, self._writer = commons, writer
        self._decisions = SoleWriter(writer, topics.decisions, number, estate.decisions_end)
        self._probes: deque[Probe] = deque()
        self._ends = Probe(0, 0, 0, 0)
        self._last_times = {"contexts": 0, "rewards": 0}  # of the records read
        self._batch_size = 16.0
        leftovers = {*estate.snapshot.records, *commons.shares[number].records}
        self._checkpoints = Checkpoints(
            SnapshotWriter(estate.epoch, leftovers),
            SoleWriter(writer, topics.state, number, estate.state_end),
            writer,
            (topics.shares, number),
            Unserved(settings.unserved_rewards, settings.unserved_fraction),
        )

    def lag(self, kind: str) -> int:
        behind: int = getattr(self._ends, kind) - getattr(self.shard.progress, kind)
        return max(0, behind)

    def steer(self, feed: Feed) -> None:
        """Follow the inputs. Rewards wait while they are far ahead of their contexts."""
        if self.saved_at is None:
            return
        is_ahead = (
            len(self.shard.partition.join.early) > _MOST_EARLY
            and self.lag("contexts")
            and self._last_times["rewards"] > self._last_times["contexts"] + _LEAD_MS
        )
        wanted = {"contexts"} if is_ahead else {"contexts", "rewards"}
        for kind in wanted ^ self.followed:
            feed.follow(
                self.places[kind], getattr(self.shard.progress, kind) if kind in wanted else None
            )
        self.followed = wanted

    async def take(self, batches: Mapping[TopicPartition, Batch]) -> None:
        """Handle this partition's batches. If this raises, the shard must be restored."""
        shard = self.shard
        for kind, place in self.places.items():
            batch = batches.get(place)
            if batch is None or batch.start > getattr(shard.progress, kind):
                continue  # fetched before we last said where to read
            while records := self._unread(kind, batch.records):
                needs = await self._decide(records) if kind == "contexts" else shard.hear(records)
                if needs is not None:
                    await self._commons.register(needs)
                self._last_times[kind] = records[-1].timestamp
            setattr(shard.progress, kind, max(batch.end, getattr(shard.progress, kind)))
        shard.learn(self._pass_probes())
        await shard.outputs.flush(self._writer)

    def add_probe(self, probe: Probe) -> None:
        self._ends = probe
        if len(self._probes) == _MOST_PROBES:
            self._probes.pop()
        self._probes.append(probe)

    def has_passed_probe(self) -> bool:
        progress, probes = self.shard.progress, self._probes
        return bool(probes) and (
            progress.contexts >= probes[0].contexts and progress.rewards >= probes[0].rewards
        )

    def save(self) -> None:
        """Capture a snapshot now, and write it in the background."""
        progress, logged = self.shard.progress, self.shard.logged
        progress.decisions = logged[0].offset if logged else self._decisions.end
        progress.catalogue = self._commons.catalogue_end
        others = [m for n, m in self._commons.shares.latest().items() if n != self.number]
        capture = self._checkpoints.capture(self.shard, others)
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

    async def _decide(self, records: Sequence[Record]) -> Change | None:
        began = time.monotonic()
        decisions, needs = self.shard.decide(records, self._writer.now(), self._batch_size)
        if decisions:
            rate = len(decisions) / max(1e-6, time.monotonic() - began)
            self._batch_size = max(1.0, min(2 * self._batch_size, rate * _BATCH_SECONDS))
        self.shard.commit(await self._decisions.append(decisions))
        return needs

    def _unread(self, kind: str, records: Sequence[Record]) -> Sequence[Record]:
        offset = getattr(self.shard.progress, kind)
        return records[bisect_left(records, offset, key=attrgetter("offset")) :]

    def _pass_probes(self) -> int:
        horizon = 0
        while self.has_passed_probe():
            probe = self._probes.popleft()
            self.shard.progress.read_through, horizon = probe.read_through, probe.horizon
            self.caught_up_at = probe.taken_at
        return horizon
