"""Putting a saved `Recommender` in the place of one policy's model, while that policy serves."""

import math
import secrets
import time
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from evenhand.bandits.catalogue.catalogue import Catalogue
from evenhand.bandits.catalogue.change import ModelLoad
from evenhand.bandits.errors import Failure, InvalidInput
from evenhand.bandits.join.reward_join import JoinConfig, RewardJoin
from evenhand.bandits.numeric.layout import ARMS, COLUMNS
from evenhand.bandits.policies.spec import parse_spec
from evenhand.bandits.state.model import Model
from evenhand.bandits.state.model_registry import ModelRegistry
from evenhand.bandits.state.partition import Partition
from evenhand.bandits.state.saved import SavedRecommender, damage_errors, read_saved
from evenhand.bandits.state.transfer import matching
from evenhand.bandits.state.transfer.partitions import take_model
from evenhand.bandits.state.transfer.portable_model import PortableModel
from evenhand.operations.models.labels import choose_label
from evenhand.streams.events import partition_of
from evenhand.streams.kafka import connections
from evenhand.streams.kafka.topics import Topics, ensure_models_topic, ensure_topics
from evenhand.streams.settings import Settings
from evenhand.streams.state.catalogue_writer import publish_change
from evenhand.streams.state.manifest import WorkerConfig
from evenhand.streams.state.model_records import ModelPart, encode_part
from evenhand.streams.state.share_reader import ShareReader

_SEND_SECONDS = 60
_LEAST_PATIENCE = 30  # seconds without a partition's taking the model; a takeover needs a few


class LoadResult(NamedTuple):
    policy: str
    users: int
    arms: int  # of the file, that the name holds now
    added_arms: int
    dropped_arms: int
    untrained_arms: int  # of the name, that the file lacks
    dropped_columns: int


def load_model(
    settings: Settings, path: Path, label: str | None = None, add_arms: bool = True
) -> LoadResult:
    """Return once every partition has stored the model."""
    saved, model, learned = _read(path)
    partitions = ensure_topics(settings, create=False)
    with connections.plain_errors(settings), ShareReader(settings, partitions) as share_reader:
        if not (manifests := share_reader.shares.complete()):
            raise InvalidInput(f"no worker has served all the partitions of {settings.name!r} yet")
        label = choose_label(manifests[0].config, label, model.spec.label)
        for manifest in manifests:
            _check_fits(path, saved, manifest.config, label)
        source, target = model.catalogue, share_reader.catalogue

        # 1. The arms and columns. If we stop after this, the old model goes on with more of them.
        now = share_reader.shares.traffic_clock().now(time.time)
        new = matching.missing_arms(source, target, now) if add_arms and not target.closed else []
        change = matching.change_to_hold(source, new)
        change.slots = {label: model.positions}
        publish_change(settings, share_reader, change)
        # 2. Each partition's part, which no worker reads yet.
        numbering = matching.numbering(source, target)
        homes = np.array([partition_of(user.encode(), partitions) for user in learned.users], int)
        parts = (
            ModelPart(part, target.version, _only(saved.forgotten, part.users))
            for part in learned.renumbered(model, numbering).split(homes, partitions)
        )
        load = _send(settings, label, parts, partitions)
        kept = int(np.count_nonzero(numbering[ARMS] >= 0))
        counts = kept, len(new), len(source.arms.row_of) - kept, len(target.arms.row_of) - kept
        # 3. One record that names them all. From here on the workers finish the load by themselves.
        change = replace(matching.change_of_factors(model, target), load=load)
        publish_change(settings, share_reader, change)
        _wait_until_stored(settings, share_reader, load)
    return LoadResult(label, len(learned.users), *counts, int(np.sum(numbering[COLUMNS] < 0)))


def _read(path: Path) -> tuple[SavedRecommender, Model, PortableModel]:
    try:
        saved = read_saved(path)
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from None
    with damage_errors(path):
        registry = ModelRegistry(Catalogue(saved.options.max_columns), model_memory=math.inf)
        model = registry.add_model(parse_spec(saved.options.policy))
        partition = Partition(registry, RewardJoin(JoinConfig(1, memory=1)))
        saved.restore(partition)
        learned = take_model(partition, model.spec.label)
        if not learned.is_finite():
            raise ValueError("it holds a number that is not finite")
    return saved, model, learned


def _check_fits(path: Path, saved: SavedRecommender, config: WorkerConfig, label: str) -> None:
    if label not in config.policies:
        raise Failure(f"some partitions lack {label!r}; try again once every worker has it")
    ours, theirs = (
        parse_spec(policy).structure() | {"reward_range": list(reward_range)}
        for policy, reward_range in (
            (saved.options.policy, saved.options.reward_range),
            (config.policies[label], config.reward_range),
        )
    )
    for key in ours:
        if ours[key] != theirs.get(key):
            raise InvalidInput(
                f"{path} learned with {key}={ours[key]}, but {label!r} has {key}={theirs.get(key)};"
                " load it into a policy that matches, or train it again"
            )


def _only(forgotten: dict[str, int], users: list[str]) -> dict[str, int]:
    return {user: forgotten[user] for user in forgotten.keys() & users}


def _send(settings: Settings, label: str, parts: Iterable[ModelPart], partitions: int) -> ModelLoad:
    ensure_models_topic(settings, partitions)
    id, topic, offsets = secrets.token_hex(8), Topics.of(settings.name).models, []
    with closing(connections.producer(settings)) as producer:
        for number, part in enumerate(parts):
            sent = [
                producer.send(topic, chunk, id.encode(), partition=number).get(_SEND_SECONDS)
                for chunk in encode_part(part)
            ]
            offsets.append(sent[0].offset)
    return ModelLoad(id, label, offsets)


def _wait_until_stored(settings: Settings, share_reader: ShareReader, load: ModelLoad) -> None:
    patience = max(_LEAST_PATIENCE, settings.patience, 5 * settings.snapshot_interval)
    partitions, done, deadline = len(share_reader.shares), 0, time.monotonic() + patience
    while done < partitions:
        share_reader.update(0.1)
        if share_reader.catalogue.loads[load.policy] != load:
            raise Failure(f"a later `model load` for {load.policy!r} has taken this one's place")
        if (now := sum(p.has_loaded(load.policy, load.id) for p in share_reader.progress())) > done:
            done, deadline = now, time.monotonic() + patience
        if time.monotonic() > deadline:
            raise Failure(
                f"only {done} of {partitions} partitions have loaded the model so far. It is in "
                "Kafka, and each of the others loads it once it has a worker; see `evenhand status`"
            )
