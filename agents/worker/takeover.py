"""Taking a partition over: claiming it, and reading what its former owners left."""

import secrets
from typing import NamedTuple

from aiokafka import AIOKafkaConsumer, TopicPartition
from msgspec.structs import replace

from evenhand.agents.worker.partition_processor import LoggedDecision, PartitionProcessor
from evenhand.agents.worker.side_outputs import SideOutputs
from evenhand.bandits.errors import StateMismatch
from evenhand.bandits.inputs.rewards import scale_default
from evenhand.bandits.join.reward_join import JoinConfig
from evenhand.bandits.policies.spec import PolicySpec
from evenhand.bandits.state.model_registry import ModelRegistry
from evenhand.streams.events import EffectiveDecisionFilter, decode_decision
from evenhand.streams.kafka import batch_io
from evenhand.streams.kafka.topics import Topics
from evenhand.streams.settings import Settings
from evenhand.streams.state.manifest import Manifest, Progress, WorkerConfig, damaged
from evenhand.streams.state.restore import check_fits, restore_partition
from evenhand.streams.state.snapshots import SnapshotReader, claim_key

_LEAST_MEMORY_MS = 60_000


class RestoredState(NamedTuple):
    """All that a partition's new owner reads back from Kafka."""

    number: int
    epoch: int
    snapshot: SnapshotReader
    state_end: int
    manifest: Manifest  # its offsets are past whatever retention has deleted
    decided: list[LoggedDecision]
    decisions_end: int
    catalogue_end: int  # far enough for the snapshot and for those decisions


def join_config_of(settings: Settings) -> JoinConfig:
    wait = max(1, round(1000 * settings.wait))
    default = scale_default(settings.default_reward, *settings.reward_range)
    # Ids outlive the wait, so that a late reward can be told from an orphan.
    return JoinConfig(wait, max(wait, _LEAST_MEMORY_MS), default, settings.settle == "after-wait")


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
        EffectiveDecisionFilter(progress.contexts - 1),
    )
    async for record in batch_io.read_to_end(settings, topics.decisions, number, end):
        end = record.offset + 1
        try:
            decision = decode_decision(record.value or b"")
        except ValueError:
            continue  # no worker wrote this
        if is_effective(decision.offset):
            decided.append(LoggedDecision(record.offset, record.timestamp, decision))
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
    stored, snapshot, join_config = (
        restored.manifest.config,
        restored.snapshot,
        join_config_of(settings),
    )
    if snapshot.manifest:
        check_fits(stored, specs, settings.reward_range, registry.partitions)
    partition = restore_partition(
        snapshot, registry, restored.number, join_config, specs, settings.seed
    )
    is_unchanged = bool(stored.join_configs) and stored.join_configs[-1][1] == join_config
    has_rules = stored.feature_rules[-1:] == [settings.features]
    config = WorkerConfig(
        policies={
            label: policy_partition.model.spec.text
            for label, policy_partition in partition.policies.items()
        },
        serving=list(specs),
        join_configs=stored.join_configs
        + ([] if is_unchanged else [(restored.manifest.progress.contexts, join_config)]),
        reward_range=settings.reward_range,
        feature_rules=stored.feature_rules + ([] if has_rules else [settings.features]),
        model_memory=settings.model_memory,
        partitions=registry.partitions,
        owner=owner,
    )
    # Without a manifest there is no record of a former owner's policies.
    decided = [each for each in restored.decided if each.decision.policy in partition.policies]
    outputs = SideOutputs(Topics.of(settings.name), restored.number)
    manifest = replace(restored.manifest, config=config)
    return PartitionProcessor(partition, manifest, snapshot.marks(), decided, outputs)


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
