"""A worker's copy of what all workers share: the catalogue, and every partition's share."""

import asyncio
import logging
import time
from collections.abc import Collection

from aiokafka import AIOKafkaConsumer, TopicPartition

from evenhand.agents.worker.catalogue_setup import first_change, sizes_before_overflow
from evenhand.agents.worker.takeover import check_catalogue
from evenhand.bandits.catalogue.catalogue import Catalogue
from evenhand.bandits.catalogue.change import CatalogueChange
from evenhand.bandits.catalogue.eviction import TrafficClock, make_room
from evenhand.bandits.numeric.layout import Ints
from evenhand.bandits.policies.spec import PolicySpec
from evenhand.bandits.state.memory_limit import MemoryLimit, check_memory
from evenhand.bandits.state.model_registry import ModelRegistry
from evenhand.bandits.state.partition import Blocks
from evenhand.streams.kafka.batch_io import BatchWriter
from evenhand.streams.kafka.topics import Topics
from evenhand.streams.settings import Settings
from evenhand.streams.state.catalogue_records import decode_change, encode_change
from evenhand.streams.state.manifest import Manifest
from evenhand.streams.state.restore import check_fits
from evenhand.streams.state.shares import LatestShares, restore_catalogue
from evenhand.streams.state.snapshots import CATALOGUE, NAMED, SUMS
from evenhand.streams.state.worker_limits import empty_models, memory_limits

log = logging.getLogger(__name__)

_BRIEF_SECONDS = 1.0
_DISTRUST_SECONDS = 30.0  # so that a caller who names a wrong offset costs the others little


class ModelReplica:
    """`follow` only gathers records. They take effect when `catch_up` or `merge` is called."""

    def __init__(
        self, settings: Settings, specs: dict[str, PolicySpec], partitions: int, writer: BatchWriter
    ) -> None:
        self.shares = LatestShares(partitions, [SUMS, CATALOGUE, NAMED])
        self.catalogue_end = 0  # the offset up to which changes are applied
        self.catalogue_bytes = 0  # of the changes that this worker has read
        self.assigned: Collection[int] = ()  # the partitions that are this worker's now
        self._settings, self._specs, self._writer = settings, specs, writer
        self._topics = Topics.of(settings.name)
        self.registry = self._new_registry(Catalogue(settings.max_columns))
        self._changes: list[CatalogueChange] = []
        self._read_end = 0  # of the catalogue
        self._has_new_changes = asyncio.Event()
        self._may_wait_from = 0.0  # on the monotonic clock
        self._merged: dict[int, tuple[int, int, int]] = {}  # epoch, and the range of chunks

    async def start(self, reader: AIOKafkaConsumer) -> None:
        """Read all there is, check it against the settings, and build the models."""
        manifests, has_history = await self._read_stored(reader)
        partitions = len(self.shares)
        limit = MemoryLimit(
            empty_models(self._settings.policy, partitions), self._settings.model_memory
        )
        if has_history and (
            sizes := sizes_before_overflow(self._changes, manifests, limit, partitions)
        ):
            await self._register_at_start(reader, CatalogueChange(truncate=sizes, within=sizes))
        await self.catch_up()
        await self._apply_settings(reader, limit)
        stored = {label for manifest in manifests for label in manifest.config.policies}
        self.registry = self._new_registry(self.registry.catalogue)  # it may have been truncated
        for label, spec in sorted(self._specs.items(), key=lambda item: item[0] not in stored):
            self.registry.add_model(spec, is_stored=label in stored)
        if limit.needed(sizes := self.registry.catalogue.sizes()) > limit.mib:
            log.warning("serving what is stored, but it may not grow: %s", limit.refusal(sizes))

    async def follow(self, reader: AIOKafkaConsumer) -> None:
        while True:
            await self._read(reader)

    async def register(self, change: CatalogueChange) -> None:
        """Propose a change, and apply it in whatever order the log gave it."""
        acks = await self._writer.write(self._topics.catalogue, 0, _messages(change))
        await self.catch_up(acks[-1].offset + acks[-1].size)

    async def catch_up(self, offset: int = 0) -> None:
        """Apply the changes that have been read, after waiting for those before `offset`."""
        while self._read_end < offset:
            self._has_new_changes.clear()
            await self._has_new_changes.wait()
        if self._changes:
            changes, self._changes, self.catalogue_end = self._changes, [], self._read_end
            self.registry.apply(changes)

    async def catch_up_briefly(self, offset: int) -> None:
        """As `catch_up`, for an offset that a caller has named, and which may never come."""
        if offset > self._read_end and time.monotonic() >= self._may_wait_from:
            try:
                await asyncio.wait_for(self.catch_up(offset), _BRIEF_SECONDS)
            except TimeoutError:
                self._may_wait_from = time.monotonic() + _DISTRUST_SECONDS
                log.warning(
                    "a context names offset %d of the catalogue, which has not come", offset
                )
        await self.catch_up()

    def merge(self, owned: Collection[int]) -> None:
        """Replace the other partitions' sums with their latest shares."""
        models = self.registry.models
        for number, manifest in self.shares.latest().items():
            share, version = self.shares[number], (manifest.epoch, *manifest.streams[SUMS])
            held = self._merged.get(number, (-1, 0, 0))
            if number in owned:
                self._merged.pop(number, None)
            elif (
                version != held
                and manifest.progress.catalogue <= self.catalogue_end
                and share.is_whole()
            ):
                self._check(manifest)
                start = held[2] if held[:2] == version[:2] else 0
                for model in () if start else models.values():
                    model.clear(number)
                for sums in share.segments(SUMS, Blocks, start):
                    for label in sums.keys() & models.keys():
                        models[label].replace_sums(number, sums[label])
                for model in models.values():
                    model.clear_reused(number, manifest.progress.catalogue_version)
                self._merged[number] = version
        for model in models.values():
            model.refresh()

    def other_limits(self) -> list[MemoryLimit]:
        """Every worker holds the whole catalogue, so it may grow only as far as all allow."""
        theirs = [m for number, m in self.shares.latest().items() if number not in self.assigned]
        return memory_limits(theirs, len(self.shares))

    def others_last_named(self) -> list[Ints]:
        return self.shares.last_named()

    def traffic_clock(self) -> TrafficClock:
        return self.shares.traffic_clock()

    def time_of_day(self) -> float:
        return self._writer.now() / 1000 or time.time()

    async def _read_stored(self, reader: AIOKafkaConsumer) -> tuple[list[Manifest], bool]:
        """Return the manifests, and whether the catalogue was read from its first change."""
        shares = [TopicPartition(self._topics.shares, n) for n in range(len(self.shares))]
        place = TopicPartition(self._topics.catalogue, 0)
        reader.assign([*shares, place])
        # Shares first: they say where to start, and the catalogue must have all that they cover.
        reader.pause(place)
        await self._read_to_end(reader, shares)
        manifests = list(self.shares.latest().values())
        start = restore_catalogue(self.registry.catalogue, self.shares[0])
        is_cut = (await reader.beginning_offsets([place]))[place] > start
        end = 0 if is_cut else (await reader.end_offsets([place]))[place]
        for manifest in manifests:
            self._check(manifest)
            check_catalogue(self._topics, end, manifest)
        self.catalogue_end = self._read_end = start
        reader.seek(place, start)
        reader.resume(place)
        await self._read_to_end(reader, [place])
        return manifests, not start

    async def _apply_settings(self, reader: AIOKafkaConsumer, limit: MemoryLimit) -> None:
        def check(catalogue: Catalogue, change: CatalogueChange) -> CatalogueChange:
            named = self.registry.merge_last_named
            change = make_room(catalogue, change, self.traffic_clock(), self.time_of_day, named)
            return check_memory([limit], catalogue, change, {})

        catalogue, skipped = self.registry.catalogue, None
        while skipped != catalogue.skipped:  # another change may have taken the room first
            skipped = catalogue.skipped
            await self._register_at_start(reader, first_change(catalogue, self._settings, check))

    def _check(self, manifest: Manifest) -> None:
        check_fits(manifest.config, self._specs, self._settings.reward_range, len(self.shares))

    def _new_registry(self, catalogue: Catalogue) -> ModelRegistry:
        rules, limit = self._settings.features, self._settings.model_memory
        return ModelRegistry(catalogue, len(self.shares), rules, limit, host=self)

    async def _register_at_start(self, reader: AIOKafkaConsumer, change: CatalogueChange) -> None:
        """As `register`, while `follow` does not run yet."""
        await self._writer.write(self._topics.catalogue, 0, _messages(change))
        await self._read_to_end(reader, [TopicPartition(self._topics.catalogue, 0)])
        await self.catch_up()

    async def _read_to_end(self, reader: AIOKafkaConsumer, places: list[TopicPartition]) -> None:
        for place, end in (await reader.end_offsets(places)).items():
            while await reader.position(place) < end:
                await self._read(reader)

    async def _read(self, reader: AIOKafkaConsumer) -> None:
        for place, records in (await reader.getmany(timeout_ms=500)).items():
            for record in records:
                if place.topic == self._topics.catalogue:
                    self._changes.append(decode_change(record.value))
                    self.catalogue_bytes += len(record.value or b"")
                    self._read_end = record.offset + 1
                    self._has_new_changes.set()
                else:
                    self.shares[place.partition].take(record.offset, record.key, record.value)


def _messages(change: CatalogueChange) -> list[tuple[None, bytes]]:
    return [(None, record) for record in encode_change(change)]
