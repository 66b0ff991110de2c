"""The worker: one Faust agent that hands each fetch to the shards of its partitions.

Shards and models change only inside `handle`. Claims, snapshot writes and probes run in the
background, and `handle` collects their results.
"""

import asyncio
import logging
import time
from collections.abc import Coroutine
from typing import Any

from aiokafka import AIOKafkaConsumer

from evenhand.agents import takeover
from evenhand.agents.commons import Commons
from evenhand.agents.telemetry import Telemetry
from evenhand.agents.tenure import Probe, Tenure
from evenhand.bandits.spec import Spec
from evenhand.streams import wire
from evenhand.streams.app import Feed, Fetch
from evenhand.streams.settings import Settings
from evenhand.streams.topics import Topics, deleted_topics, repartitioned

log = logging.getLogger(__name__)

_GRACE_MS = 250  # for brokers whose clocks differ, and for records that await their replicas
_RETRY_SECONDS = 1.0  # also lets a worker that was frozen learn that it has lost the partition
_MERGE_SECONDS = 0.1
_PROBE_SECONDS = 1.0  # at most, between looks at the ends of the inputs
_BEHIND_SECONDS = 5.0  # a worker that is further behind than this is not ready


class Worker:
    def __init__(
        self,
        settings: Settings,
        specs: dict[str, Spec],
        commons: Commons,
        writer: wire.Writer,
        prober: AIOKafkaConsumer,
        telemetry: Telemetry,
        skip_lost: bool,
    ) -> None:
        self.tenures: dict[int, Tenure] = {}
        self._settings, self._specs, self._skip_lost = settings, specs, skip_lost
        self._commons, self._writer, self._prober = commons, writer, prober
        self._telemetry = telemetry
        self._claims: dict[int, asyncio.Task[takeover.Estate]] = {}
        self._generation: int | None = None
        self._probing: asyncio.Task[None] | None = None
        self._probed_at = self._merged_at = 0.0

    def is_ready(self) -> bool:
        lately = time.monotonic() - _BEHIND_SECONDS
        is_serving = all(t.followed and t.caught_up_at > lately for t in self.tenures.values())
        return self._generation is not None and not self._claims and is_serving

    async def handle(self, fetch: Fetch, feed: Feed) -> None:
        if fetch.generation != self._generation:
            self._reassign(fetch)
        await self._commons.catch_up()
        for number in [number for number, claim in self._claims.items() if claim.done()]:
            await self._guarded(number, self._install(self._claims.pop(number), feed))
        for place in fetch.deleted:  # the restore will name the offsets, and the remedy
            self._restore(place.partition, "its next records are gone")
        period = self._writer.time // max(1, round(500 * self._settings.recent))
        fed = {place.partition for place in fetch.batches}
        steps = []
        for number, tenure in self.tenures.items():
            tenure.shard.period = period
            if number in fed or tenure.has_passed_probe():
                steps.append(self._guarded(number, tenure.take(fetch.batches)))
        await (steps[0] if len(steps) == 1 else asyncio.gather(*steps))
        await self._keep_house(feed)

    async def release(self) -> None:
        tenures = list(self.tenures.items())
        self._telemetry.report(list(self.tenures.values()), self._commons, self._writer.time)
        await asyncio.gather(*(self._guarded(n, tenure.hand_over()) for n, tenure in tenures))
        for claim in self._claims.values():
            claim.cancel()
        self._claims.clear()

    def _reassign(self, fetch: Fetch) -> None:
        """Keep a shard only if no generation came between in which another could have had it."""
        if max(fetch.partitions, default=0) >= len(self._commons.shares):
            raise repartitioned("partitions were added to the topics")
        kept = fetch.partitions if fetch.generation - 1 == self._generation else frozenset()
        self.tenures = {n: tenure for n, tenure in self.tenures.items() if n in kept}
        for tenure in self.tenures.values():
            tenure.followed = set()
        for number in fetch.partitions - self.tenures.keys():
            self._claim(number)
        self._generation, self._commons.assigned = fetch.generation, fetch.partitions
        log.info("assigned partitions %s", sorted(fetch.partitions))

    def _claim(self, number: int, delay: float = 0.0) -> None:
        async def claim() -> takeover.Estate:
            await asyncio.sleep(delay)
            clients = self._writer, self._prober
            # A share is written after its snapshot, so it proves that there was one.
            was_saved = number in self._commons.shares.latest()
            estate = await takeover.claim(self._settings, *clients, number, self._skip_lost)
            if was_saved and estate.snapshot.manifest is None:
                raise deleted_topics(self._settings.name, [Topics.of(self._settings.name).state])
            return estate

        if earlier := self._claims.get(number):
            earlier.cancel()
        self._claims[number] = asyncio.create_task(claim())

    async def _install(self, claim: "asyncio.Task[takeover.Estate]", feed: Feed) -> None:
        estate, commons = claim.result(), self._commons
        await commons.catch_up(estate.catalogue_end)
        shard = takeover.make_shard(
            estate, commons.learner, self._specs, self._settings, feed.owner
        )
        self._telemetry.watch(shard)
        self.tenures[estate.number] = Tenure(estate, shard, commons, self._writer, self._settings)
        self._probed_at = 0.0

    async def _guarded(self, number: int, work: Coroutine[Any, Any, None]) -> None:
        """What a shard has not saved is only in memory, so a restore is the cure for any doubt."""
        try:
            await work
        except wire.TRANSIENT as error:
            self._restore(number, str(error) or type(error).__name__)

    def _restore(self, number: int, reason: str) -> None:
        log.warning("restoring partition %d: %s", number, reason)
        tenure = self.tenures.pop(number, None)
        if tenure and tenure.saving:
            tenure.saving.cancel()
        self._claim(number, _RETRY_SECONDS)

    async def _keep_house(self, feed: Feed) -> None:
        now, interval = time.monotonic(), self._settings.snapshot_interval
        for number, tenure in list(self.tenures.items()):
            if tenure.saving and tenure.saving.done():
                await self._guarded(number, tenure.finish_saving())
        for tenure in self.tenures.values():
            tenure.steer(feed)
        # One at a time, to keep the pauses short, unless fetches are too far apart for that.
        due = [t for t in self.tenures.values() if not t.saving and now - t.captured_at >= interval]
        for turn, tenure in enumerate(sorted(due, key=lambda tenure: tenure.captured_at)):
            if turn == 0 or now - tenure.captured_at > 1.25 * interval:
                tenure.save()
        if now - self._merged_at > _MERGE_SECONDS:
            self._commons.merge(self.tenures)
            self._merged_at = now
        is_due = now - self._probed_at > min(interval / 2, _PROBE_SECONDS)
        if is_due and (not self._probing or self._probing.done()):
            if self._probing:
                self._probing.result()
            self._probed_at, self._probing = now, asyncio.create_task(self._probe(feed))
            self._telemetry.report(list(self.tenures.values()), self._commons, self._writer.time)

    async def _probe(self, feed: Feed) -> None:
        """Find out how far the inputs must be read before the decisions due by now may expire.

        A reward that came in time may still sit in another partition, waiting to be forwarded.
        So the horizon is the time that *every* partition had read through.
        """
        tenures, manifests = list(self.tenures.values()), self._commons.shares.complete()
        horizon = min((manifest.progress.read_through for manifest in manifests), default=0)
        now, taken_at = self._writer.time - _GRACE_MS, time.monotonic()
        places = {place: (t, kind) for t in tenures for kind, place in t.places.items()}
        if not places:
            return
        try:
            ends = await asyncio.wait_for(self._prober.end_offsets(list(places)), 5)
        except wire.TRANSIENT:
            return
        for tenure in tenures:
            contexts, rewards = (ends[place] for place in tenure.places.values())
            tenure.add_probe(Probe(contexts, rewards, now, horizon, taken_at))
        # The group's offsets are only for tools that show lag.
        await feed.commit({p: (getattr(t.shard.progress, k), "") for p, (t, k) in places.items()})
