"""One user's record, and how each policy would rank the arms for them now."""

import math
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from evenhand.bandits.errors import InvalidInput, unknown
from evenhand.bandits.explanation import ArmExplanation
from evenhand.bandits.explanation import explain as explain_arms
from evenhand.bandits.inputs.ids import as_id
from evenhand.bandits.metrics.tallies import REWARD, ROUNDS
from evenhand.bandits.policies.base import NO_USER
from evenhand.bandits.state.model_registry import ModelRegistry
from evenhand.bandits.state.partition import Blocks, Partition
from evenhand.operations.topic_reader import TopicReader, open_topics
from evenhand.streams.events import decode_decision, partition_of
from evenhand.streams.settings import Settings
from evenhand.streams.state.manifest import Manifest, feature_rules_of
from evenhand.streams.state.restore import restore_partition
from evenhand.streams.state.snapshots import SUMS

_SEARCHED_AT_ONCE = 20_000


class PolicyExplanation(msgspec.Struct):
    """The user's settled rounds under a policy, and the arms that are live, best first."""

    rounds: int
    reward: float
    arms: list[ArmExplanation]


class Explanation(msgspec.Struct):
    user: str
    known: bool
    features: dict[str, Any]
    policies: dict[str, PolicyExplanation]


def explain(
    settings: Settings,
    user: str,
    labels: Sequence[str] = (),
    features: Mapping[str, Any] | None = None,
) -> Explanation:
    """Explain the policies with these `labels`; by default, those serving that have met the user.

    The `features` default to those of the user's last decision.
    """
    key = as_id(user, "user").encode()
    with open_topics(settings) as topic_reader:
        partition, manifest = _restore(topic_reader, partition_of(key, topic_reader.partitions))
        for label in labels:
            if label not in partition.policies:
                raise unknown("policy", label, partition.policies)
        row = partition.users.get(user, NO_USER)
        if features is None:
            if row == NO_USER:
                raise InvalidInput(
                    f"there is no record of the user {user!r}; give --features, such as '{{}}', "
                    "to see what a first visit would get"
                )
            features = _last_features(topic_reader, partition.number, user)
    x = partition.registry.encode_known(features)
    now = manifest.progress.clock.now(time.time)
    records = {label: _record(partition, label, row) for label in labels or manifest.config.serving}
    met = [label for label, (rounds, _) in records.items() if rounds]
    policies = {
        label: PolicyExplanation(
            *records[label], explain_arms(partition.policies[label], x, row, now)
        )
        for label in labels or met or records
    }
    return Explanation(user, row != NO_USER, dict(features), policies)


def _restore(topic_reader: TopicReader, home: int) -> tuple[Partition, Manifest]:
    """Rebuild what the user's worker holds: their partition, and the others' shares."""
    snapshot = topic_reader.snapshot(home)
    if snapshot.manifest is None:
        raise InvalidInput(f"no worker has served the name {topic_reader.settings.name!r} yet")
    config, rules = (
        snapshot.manifest.config,
        feature_rules_of([snapshot.manifest], topic_reader.settings.features),
    )
    others = [number for number in range(topic_reader.partitions) if number != home]
    shares = {number: topic_reader.snapshot(number, [SUMS], "shares") for number in others}
    # The workers have found room for the models, so no limit of ours need refuse them.
    registry = ModelRegistry(topic_reader.catalogue(), topic_reader.partitions, rules, math.inf)
    partition = restore_partition(snapshot, registry, home, config.join_configs[-1][1])
    for number, share in shares.items():
        for sums in share.segments(SUMS, Blocks) if share.manifest else ():
            for label in sums.keys() & registry.models.keys():
                registry.models[label].replace_sums(number, sums[label])
        for model in registry.models.values():
            model.clear_reused(number, (share.manifest or Manifest()).progress.catalogue_version)
    for model in registry.models.values():
        model.refresh()
    return partition, snapshot.manifest


def _record(partition: Partition, label: str, row: int) -> tuple[int, float]:
    users = partition.policies[label].tallies.users
    if row not in range(len(users)):
        return 0, 0.0
    return int(users[row, ROUNDS]), float(users[row, REWARD])


def _last_features(topic_reader: TopicReader, home: int, user: str) -> dict[str, Any]:
    span, key = topic_reader.span("decisions", home), user.encode()
    for stop in range(span.stop, span.start, -_SEARCHED_AT_ONCE):
        records = topic_reader.records("decisions", home, stop - _SEARCHED_AT_ONCE, stop)
        for value in reversed([record.value for record in records if record.key == key]):
            with suppress(ValueError):
                if (decision := decode_decision(value or b"")).user == user:
                    return decision.features
    raise InvalidInput(
        f"the log holds no decision for {user!r} to take features from; give --features"
    )
