"""Taking a partition over: claiming it, and reading what its former owners left."""

import secrets
from typing import NamedTuple

from aiokafka import AIOKafkaConsumer, TopicPartition
from msgspec.structs import replace

from evenhand.agents.worker.processing.partition_processor import (
    FormerOwnerDecision,
    PartitionProcessor,
)
from evenhand.agents.worker.processing.side_outputs import SideOutputs
from evenhand.bandits.errors import StateMismatch
from evenhand.bandits.join.reward_join import JoinConfig
from evenhand.bandits.policies.spec import PolicySpec
from evenhand.bandits.state.model_registry import ModelRegistry
from evenhand.bandits.state.partition import Partition
from evenhand.streams.events import EffectiveDecisionFilter, decode_decision
from evenhand.streams.kafka import batch_io
from evenhand.streams.kafka.topics import Topics
from evenhand.streams.settings import Settings
from evenhand.streams.state.manifest import Manifest, Progress, WorkerConfig, damaged
from evenhand.streams.state.restore import check_fits, restore_partition
from evenhand.streams.state.snapshots import CATALOGUE, SnapshotReader, claim_key

_LEAST_MEMORY_MS = 60_000


class RestoredState(NamedTuple):
    """All that a partition's new owner reads back from Kafka."""

    number: int
    epoch: int
    snapshot: SnapshotReader
    state_end: int
    manifest: Manifest  # its offsets are past whatever retention has deleted
    decided: list[FormerOwnerDecision]
    decisions_end: int
    catalogue_end: int  # far enough for the snapshot and for those decisions


def join_config_of(settings: Settings) -> JoinConfig:
    wait = max(1, round(1000 * settings.wait))
    scale = settings.reward_range, settings.default_reward, settings.aggregate
    # Ids outlive the wait, so that a late reward can be told from an orphan.
    return JoinConfig.of(wait, max(wait, _LEAST_MEMORY_MS), *scale, settings.settle == "after-wait")


async def claim(
    settings: Settings,
    writer: batch_io.BatchWriter,
    offset_reader: AIOKafkaConsumer,
    number: int,
    skip_lost: bool,
) -> RestoredState:
    topics = Topics.of(settings.name)
    # 1. Claim first. No manifest that a former owner writes after this record counts.
    [ack] = await writer.write(topics.state, number, [(claim_key(secrets.token_hex(8)), b"{}")])
    # 2. Read the last snapshot that does.
    snapshot, state_end = SnapshotReader(), 0
    snapshot.stop_holding(CATALOGUE)  # which the replica has already
    async for record in batch_io.read_to_end(settings, topics.state, number):
        snapshot.take(record.offset, record.key, record.value)
        state_end = record.offset + 1
    if snapshot.epoch != ack.offset:
        raise batch_io.Fenced(f"another worker has claimed partition {number}")
    manifest, skip = snapshot.manifest or Manifest(), skip_lost or snapshot.manifest is None
    progress = await _readable(offset_reader, topics, number, manifest.progress, skip)
    # 3. Read the decisions made since, which users may have seen.
    decided, end, is_effective = (
        [],
        progress.decisions,
        EffectiveDecisionFilter(progress.next_decision() - 1),
    )
    async for record in batch_io.read_to_end(settings, topics.decisions, number, end):
        end = record.offset + 1
        try:
            decision = decode_decision(record.value or b"")
        except ValueError:
            continue  # no worker wrote this
        if is_effective(decision.offset):
            decided.append(FormerOwnerDecision(record.offset, record.timestamp, decision))
    catalogue = TopicPartition(topics.catalogue, 0)
    catalogue_end = (await offset_reader.end_offsets([catalogue]))[catalogue]
    check_catalogue(topics, catalogue_end, manifest)
    manifest = replace(manifest, progress=progress)
    return RestoredState(
        number, ack.offset, snapshot, state_end, manifest, decided, end, catalogue_end
    )


def check_catalogue(topics: Topics, end: int, manifest: Manifest) -> None:
    """Raise StateMismatch if the catalogue lacks changes that the stored state was built on."""
    if end < manifest.progress.catalogue:
        raise damaged(f"{topics.catalogue}, which names the arms, was deleted or cut short")


def make_processor(
    restored: RestoredState,
    registry: ModelRegistry,
    specs: dict[str, PolicySpec],
    settings: Settings,
    owner: str,
) -> PartitionProcessor:
    """Restore the processor, and put it under today's settings."""
    snapshot, join_config = restored.snapshot, join_config_of(settings)
    if snapshot.manifest:
        check_fits(restored.manifest.config, specs, settings.reward_range, registry.partitions)
    partition = restore_partition(
        snapshot, registry, restored.number, join_config, specs, settings.seed
    )
    config = _todays_config(restored.manifest, partition, specs, settings, owner)
    outputs = SideOutputs(Topics.of(settings.name), restored.number)
    manifest = replace(restored.manifest, config=config)
    processor = PartitionProcessor(partition, manifest, snapshot.marks(), restored.decided, outputs)
    processor.forgotten = snapshot.forgotten()
    for label in config.shadows:
        if restored.manifest.config.policies.get(label) != config.policies[label]:
            processor.shadows.restart(label)
    return processor


def _todays_config(
    manifest: Manifest,
    partition: Partition,
    specs: dict[str, PolicySpec],
    settings: Settings,
    owner: str,
) -> WorkerConfig:
    """Add today's settings to those that the partition has run with."""
    stored, progress = manifest.config, manifest.progress
    join_configs, rules = list(stored.join_configs), list(stored.feature_rules)
    join_config = replace(partition.join.config, zero=0.0)  # which follows from the reward range
    if not join_configs or join_configs[-1][1] != join_config:
        join_configs.append((progress.next_decision(), join_config))
    if rules[-1:] != [settings.features]:
        rules.append(settings.features)
    reward_events = list(stored.reward_events)
    if stored.current_reward_events() != settings.reward_events:
        reward_events.append((progress.rewards, settings.reward_events))
    shadows = [label for label, spec in specs.items() if spec.policy.shadow]
    return WorkerConfig(
        policies={label: policy.model.spec.text for label, policy in partition.policies.items()},
        serving=[label for label in specs if label not in shadows],
        shadows=shadows,
        ever_shadows=list(dict.fromkeys([*stored.ever_shadows, *shadows])),
        join_configs=join_configs,
        reward_range=settings.reward_range,
        feature_rules=rules,
        model_memory=settings.model_memory,
        partitions=partition.registry.partitions,
        owner=owner,
        max_shows=settings.max_shows,
        skip_rewarded=settings.skip_rewarded,
        reward_events=reward_events,
    )


async def _readable(
    offset_reader: AIOKafkaConsumer, topics: Topics, number: int, progress: Progress, skip: bool
) -> Progress:
    """Return the offsets to go on from. Only with `skip` may they pass over deleted records."""
    kinds = {
        TopicPartition(getattr(topics, k), number): k for k in ("contexts", "rewards", "decisions")
    }
    starts, ends = (
        await offset_reader.beginning_offsets(kinds),
        await offset_reader.end_offsets(kinds),
    )
    for place, kind in kinds.items():
        offset = getattr(progress, kind)
        if offset > ends[place]:
            raise StateMismatch(
                f"{place.topic} ends before the stored state's offset {offset}, so it was deleted "
                "or cut short; run `evenhand reset`, or use a new --name"
            )
        if offset < starts[place] and not skip:
            raise StateMismatch(
                f"retention deleted offsets {offset} to {starts[place] - 1} of {place.topic}, "
                f"partition {number}, before a worker had read them. Start once with --skip-lost "
                "to go on without them, and raise the topic's retention"
            )
    return replace(
        progress, **{kind: max(getattr(progress, kind), starts[p]) for p, kind in kinds.items()}
    )
