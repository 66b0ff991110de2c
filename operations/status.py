"""How a name is doing: its partitions, its rejections, and its policies side by side."""

import time
from collections import Counter
from typing import Any

import msgspec
import numpy as np

from evenhand.bandits.errors import StateMismatch
from evenhand.bandits.metrics.comparison import FairComparison, compare_policies
from evenhand.bandits.metrics.off_policy.shadow_estimate import ShadowEstimate
from evenhand.operations.ab_comparison import PolicyComparison, RewardSample, compare
from evenhand.operations.topic_reader import TopicReader, open_topics
from evenhand.streams.kafka.connections import admin_client
from evenhand.streams.kafka.topics import members_of
from evenhand.streams.settings import Settings
from evenhand.streams.state.manifest import Manifest, feature_rules_of
from evenhand.streams.state.share_reader import ShareReader
from evenhand.streams.state.snapshots import PRIVATE

_RECENT_REJECTIONS = 5


class PartitionStatus(msgspec.Struct):
    """As of the partition's last snapshot, so the lag includes what has been read since."""

    partition: int
    owner: str | None  # None if its last owner has left
    contexts_lag: int
    rewards_lag: int
    open_decisions: int
    snapshot_age: float | None  # seconds


class RecentRejection(msgspec.Struct):
    time: int
    topic: str
    partition: int
    offset: int
    field: str
    reason: str


class Status(msgspec.Struct, omit_defaults=True):
    name: str
    workers: list[str]
    partitions: list[PartitionStatus]
    outcomes: dict[str, int]
    rejected: int  # that the topic still holds
    rejections: list[RecentRejection]
    policies: dict[str, dict[str, Any]]
    comparisons: list[PolicyComparison]
    fair_comparison: FairComparison
    warnings: list[str]
    unserved: dict[str, Any] | None = None  # a LeftOut for each policy
    limited_fields: list[str] = []  # those that have used up their share of the feature columns
    shadows: dict[str, ShadowEstimate] = {}


def status(settings: Settings, with_unserved: bool = False) -> Status:
    with (
        open_topics(settings) as topic_reader,
        ShareReader(settings, topic_reader.partitions) as share_reader,
    ):
        with admin_client(settings) as admin:
            workers = sorted(members_of(admin, settings.name, "worker"))
        manifests = share_reader.shares.latest()
        outcomes: Counter[str] = Counter()
        for manifest in manifests.values():
            outcomes.update(manifest.stats.outcomes)
        serving, policy_measures = share_reader.serving(), share_reader.policy_measures()
        lifetimes = {label: measured.lifetime for label, measured in policy_measures.items()}
        policies = {
            label: lifetime.summary()
            | {"serving": label in serving, "recent": policy_measures[label].recent.summary()}
            | {"worst_segments": lifetime.worst_segments, "catalogue": lifetime.catalogue}
            for label, lifetime in lifetimes.items()
        }
        partitions = _partitions(topic_reader, manifests, workers)
        held = sum(map(len, topic_reader.spans("rejected")))
        found = Status(
            settings.name,
            workers,
            partitions,
            dict(outcomes),
            held,
            _rejections(topic_reader),
            policies,
            comparisons=[],
            fair_comparison=compare_policies(lifetimes, settings.unserved_rule()),
            warnings=[] if workers else ["no worker is serving this name"],
            limited_fields=list(share_reader.catalogue.columns.limited),
            shadows=share_reader.shadow_estimates(),
        )
        if with_unserved or len(policies) > 1:
            try:
                users, samples = _read_users(topic_reader, list(policies))
            except StateMismatch as error:
                found.warnings.append(str(error))
                return found
            labels = list(samples)
            found.comparisons = [compare(label, labels[0], samples) for label in labels[1:]]
            if with_unserved:
                from evenhand.operations.unserved import unserved_report  # slow to import

                rules = feature_rules_of(manifests.values(), settings.features)
                found.unserved = unserved_report(topic_reader, users, samples, rules)
    return found


def _partitions(
    topic_reader: TopicReader, manifests: dict[int, Manifest], workers: list[str]
) -> list[PartitionStatus]:
    partitions, now = [], time.time()
    spans = zip(topic_reader.spans("contexts"), topic_reader.spans("rewards"), strict=True)
    for number, (contexts, rewards) in enumerate(spans):
        manifest = manifests.get(number)
        known = manifest or Manifest()
        progress, owner = known.progress, known.config.owner
        partitions.append(
            PartitionStatus(
                partition=number,
                owner=owner if owner in workers else None,
                contexts_lag=max(0, contexts.stop - max(contexts.start, progress.contexts)),
                rewards_lag=max(0, rewards.stop - max(rewards.start, progress.rewards)),
                open_decisions=known.stats.open_decisions,
                snapshot_age=max(0.0, round(now - manifest.time / 1000, 3)) if manifest else None,
            )
        )
    return partitions


def _rejections(topic_reader: TopicReader) -> list[RecentRejection]:
    recent = [
        RecentRejection(when, each.topic, each.partition, each.offset, each.field, each.reason)
        for number, span in enumerate(topic_reader.spans("rejected"))
        for when, each in topic_reader.rejections(number, span.stop - _RECENT_REJECTIONS, span.stop)
    ]
    return sorted(recent, key=lambda rejection: rejection.time)[-_RECENT_REJECTIONS:]


def _read_users(
    topic_reader: TopicReader, labels: list[str]
) -> tuple[list[str | None], dict[str, RewardSample]]:
    """Return every user, and their tallies under each policy, which only the stored state has."""
    from evenhand.operations.stored_state import StoredState  # slow to import, so only when needed

    users: list[str | None] = []
    tallies: dict[str, list[Any]] = {label: [] for label in labels}
    totals = {label: np.zeros(2) for label in labels}
    for number in range(topic_reader.partitions):
        stored = StoredState(topic_reader.snapshot(number, [PRIVATE]))
        users += stored.users
        for label in labels:
            tallies[label].append(stored.user_tallies(label))
            totals[label] += stored.tallies(label, "columns")[0]
    return users, {
        label: RewardSample(np.vstack(tallies[label]), *totals[label].tolist()) for label in labels
    }
