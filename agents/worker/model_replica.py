"""A worker's copy of what all workers share: the catalogue, and every partition's share."""

import asyncio
import logging
from collections.abc import Collection

from aiokafka import AIOKafkaConsumer, TopicPartition

from evenhand.agents.worker.catalogue_setup import first_change, overgrowth
from evenhand.agents.worker.takeover import check_catalogue
from evenhand.bandits.catalogue.catalogue import Catalogue, CatalogueChange
from evenhand.bandits.policies.spec import PolicySpec
from evenhand.bandits.state.memory_limit import MemoryLimit
from evenhand.bandits.state.model_registry import ModelRegistry
from evenhand.bandits.state.partition import Blocks
from evenhand.streams.kafka.batch_io import BatchWriter
from evenhand.streams.kafka.topics import Topics
from evenhand.streams.settings import Settings
from evenhand.streams.state.catalogue_records import decode_change, encode_change
from evenhand.streams.state.manifest import Manifest
from evenhand.streams.state.restore import check_fits
from evenhand.streams.state.shares import LatestShares
from evenhand.streams.state.snapshots import SUMS
from evenhand.streams.state.worker_limits import empty_models, memory_limits

log = logging.getLogger(__name__)


class ModelReplica:
    """`follow` only gathers records. The model registry changes in `catch_up` and `merge` alone."""

    def __init__(
        self, settings: Settings, specs: dict[str, PolicySpec], partitions: int, writer: BatchWriter
    ) -> None:
        self.shares = LatestShares(partitions, [SUMS])
        self.catalogue_end = 0  # the offset up to which changes are applied
        self.assigned: Collection[int] = ()  # the partitions that are this worker's now
        self._settings, self._specs, self._writer = settings, specs, writer
        self._topics = Topics.of(settings.name)
        self.registry = self._new_registry(Catalogue(settings.max_columns))
        self._changes: list[CatalogueChange] = []
        self._read_start = self._read_end = 0  # of the catalogue
        self._news = asyncio.Event()
        self._merged: dict[int, tuple[int, int, int]] = {}  # epoch, and the range of chunks

    async def start(self, reader: AIOKafkaConsumer) -> None:
        """Read all there is, check it against the settings, and build the models."""
        shares = [TopicPartition(self._topics.shares, n) for n in range(len(self.shares))]
        catalogue = TopicPartition(self._topics.catalogue, 0)
        reader.assign([*shares, catalogue])
        # Shares first, so that the catalogue has every change that they cover.
        await self._read_to_end(reader, shares)
        manifests = list(self.shares.latest().values())
        await self._read_to_end(reader, [catalogue])
        for manifest in manifests:
            self._check(manifest)
            check_catalogue(self._topics, 0 if self._read_start else self._read_end, manifest)
        models = empty_models(self._settings.policy, len(shares))
        limit = MemoryLimit(models, self._settings.model_memory)
        if sizes := overgrowth(self._changes, manifests, limit, len(shares)):
            await self._register_alone(reader, CatalogueChange(truncate=sizes, within=sizes))
        await self.catch_up()
        while True:
            change = first_change(self.registry.catalogue, self._settings, limit)
            await self._register_alone(reader, change)
            if not self.registry.catalogue.is_grown_by(change):  # or else another took the room
                break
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
            self._news.clear()
            await self._news.wait()
        if self._changes:
            changes, self._changes, self.catalogue_end = self._changes, [], self._read_end
            self.registry.apply(changes)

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
                self._merged[number] = version
        for model in models.values():
            model.refresh()

    def _check(self, manifest: Manifest) -> None:
        check_fits(manifest.config, self._specs, self._settings.reward_range, len(self.shares))

    def _new_registry(self, catalogue: Catalogue) -> ModelRegistry:
        rules, limit = self._settings.features, self._settings.model_memory
        return ModelRegistry(catalogue, len(self.shares), rules, limit, self._other_limits)

    def _other_limits(self) -> list[MemoryLimit]:
        """Every worker holds the whole catalogue, so it may grow only as far as all allow."""
        theirs = [m for number, m in self.shares.latest().items() if number not in self.assigned]
        return memory_limits(theirs, len(self.shares))

    async def _register_alone(self, reader: AIOKafkaConsumer, change: CatalogueChange) -> None:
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
                    self._read_start = self._read_start if self._read_end else record.offset
                    self._read_end = record.offset + 1
                    self._news.set()
                else:
                    self.shares[place.partition].take(record.offset, record.key, record.value)


def _messages(change: CatalogueChange) -> list[tuple[None, bytes]]:
    return [(None, record) for record in encode_change(change)]
