"""Taking a partition over: claiming it, and reading what its former owners left."""

import secrets
from typing import NamedTuple

from aiokafka import AIOKafkaConsumer, TopicPartition
from msgspec.structs import replace

from evenhand.agents.mail import SideOutputs
from evenhand.agents.shard import Decided, Shard
from evenhand.bandits.errors import StateMismatch
from evenhand.bandits.join import Terms
from evenhand.bandits.learner import Learner
from evenhand.bandits.rewards import scale_default
from evenhand.bandits.spec import Spec
from evenhand.streams import wire
from evenhand.streams.events import Effective, decode_decision
from evenhand.streams.manifest import Manifest, Progress, WorkerConfig, damaged
from evenhand.streams.restore import check_fits, restore_partition
from evenhand.streams.settings import Settings
from evenhand.streams.snapshots import SnapshotReader, claim_key
from evenhand.streams.topics import Topics

_LEAST_MEMORY_MS = 60_000


class Estate(NamedTuple):
    """What a new owner finds."""

    number: int
    epoch: int
    snapshot: SnapshotReader
    state_end: int
    manifest: Manifest  # its offsets are past whatever retention has deleted
    decided: list[Decided]
    decisions_end: int
    catalogue_end: int  # far enough for the snapshot and for those decisions


def terms_of(settings: Settings) -> Terms:
    wait = max(1, round(1000 * settings.wait))
    default = scale_default(settings.default_reward, *settings.reward_range)
    # Ids outlive the wait, so that a late reward can be told from an orphan.
    return Terms(wait, max(wait, _LEAST_MEMORY_MS), default, settings.settle == "after-wait")


async def claim(
    settings: Settings, writer: wire.Writer, prober: AIOKafkaConsumer, number: int, skip_lost: bool
) -> Estate:
    topics = Topics.of(settings.name)
    # 1. Claim first. No manifest that a former owner writes after this record counts.
    [ack] = await writer.write(topics.state, number, [(claim_key(secrets.token_hex(8)), b"{}")])
    # 2. Read the last snapshot that does.
    snapshot, state_end = SnapshotReader(), 0
    async for record in wire.read_to_end(settings, topics.state, number):
        snapshot.take(record.offset, record.key, record.value)
        state_end = record.offset + 1
    if snapshot.epoch != ack.offset:
        raise wire.Fenced(f"another worker has claimed partition {number}")
    manifest, skip = snapshot.manifest or Manifest(), skip_lost or snapshot.manifest is None
    progress = await _readable(prober, topics, number, manifest.progress, skip)
    # 3. Read the decisions made since, which users may have seen.
    decided, end, is_effective = [], progress.decisions, Effective(progress.contexts - 1)
    async for record in wire.read_to_end(settings, topics.decisions, number, end):
        end = record.offset + 1
        try:
            decision = decode_decision(record.value or b"")
        except ValueError:
            continue  # no worker wrote this
        if is_effective(decision.offset):
            decided.append(Decided(record.offset, record.timestamp, decision))
    catalogue = TopicPartition(topics.catalogue, 0)
    catalogue_end = (await prober.end_offsets([catalogue]))[catalogue]
    check_catalogue(topics, catalogue_end, manifest)
    manifest = replace(manifest, progress=progress)
    return Estate(number, ack.offset, snapshot, state_end, manifest, decided, end, catalogue_end)


def check_catalogue(topics: Topics, end: int, manifest: Manifest) -> None:
    """Raise StateMismatch if the catalogue lacks changes that the stored state was built on."""
    if end < manifest.progress.catalogue:
        raise damaged(f"{topics.catalogue}, which names the arms, was deleted or cut short")


def make_shard(
    estate: Estate, learner: Learner, specs: dict[str, Spec], settings: Settings, owner: str
) -> Shard:
    """Restore the shard, and put it under today's settings."""
    stored, snapshot, terms = estate.manifest.config, estate.snapshot, terms_of(settings)
    if snapshot.manifest:
        check_fits(stored, specs, settings.reward_range, learner.partitions)
    partition = restore_partition(snapshot, learner, estate.number, terms, specs, settings.seed)
    has_terms = bool(stored.terms) and stored.terms[-1][1] == terms
    has_rules = stored.feature_rules[-1:] == [settings.features]
    config = WorkerConfig(
        policies={label: part.model.spec.text for label, part in partition.parts.items()},
        serving=list(specs),
        terms=stored.terms + ([] if has_terms else [(estate.manifest.progress.contexts, terms)]),
        reward_range=settings.reward_range,
        feature_rules=stored.feature_rules + ([] if has_rules else [settings.features]),
        model_memory=settings.model_memory,
        partitions=learner.partitions,
        owner=owner,
    )
    # Without a manifest there is no record of a former owner's policies.
    decided = [each for each in estate.decided if each.decision.policy in partition.parts]
    outputs = SideOutputs(Topics.of(settings.name), estate.number)
    manifest = replace(estate.manifest, config=config)
    return Shard(partition, manifest, snapshot.marks(), decided, outputs)


async def _readable(
    prober: AIOKafkaConsumer, topics: Topics, number: int, progress: Progress, skip: bool
) -> Progress:
    """Return the offsets to go on from. Only with `skip` may they pass over deleted records."""
    kinds = {
        TopicPartition(getattr(topics, k), number): k for k in ("contexts", "rewards", "decisions")
    }
    starts, ends = await prober.beginning_offsets(kinds), await prober.end_offsets(kinds)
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
