"""Writing one policy's model as a saved `Recommender`, from the partitions' latest snapshots."""

import math
from pathlib import Path
from typing import NamedTuple

from evenhand.agents.worker.processing.partition_processor import round_key
from evenhand.bandits.catalogue.catalogue import Catalogue
from evenhand.bandits.errors import Failure, InvalidInput
from evenhand.bandits.inputs.features import FeatureRules
from evenhand.bandits.join.reward_join import RewardJoin
from evenhand.bandits.policies.spec import parse_spec
from evenhand.bandits.state.model_registry import ModelRegistry
from evenhand.bandits.state.partition import Partition
from evenhand.bandits.state.saved import RecommenderOptions, SavedRecommender, write_saved
from evenhand.bandits.state.transfer.partitions import put_model, take_model
from evenhand.bandits.state.transfer.portable_model import PortableModel
from evenhand.operations.models.labels import choose_label
from evenhand.operations.topic_reader import open_topics
from evenhand.streams.settings import Settings
from evenhand.streams.state.manifest import Manifest, WorkerConfig, feature_rules_of
from evenhand.streams.state.restore import restore_partition
from evenhand.streams.state.share_reader import ShareReader
from evenhand.streams.state.snapshots import SnapshotReader

_WAIT = 100_000  # decisions; a name's own wait is in seconds


class SaveResult(NamedTuple):
    policy: str
    arms: int
    users: int
    warnings: list[str]


def save_model(settings: Settings, path: Path, label: str | None = None) -> SaveResult:
    if path.is_dir() or not path.parent.is_dir():
        problem = "it is a folder" if path.is_dir() else f"there is no folder {path.parent}"
        raise InvalidInput(f"cannot write {path}: {problem}")
    with open_topics(settings) as topic_reader:
        snapshots = [topic_reader.snapshot(number) for number in range(topic_reader.partitions)]
    manifests = [snapshot.manifest for snapshot in snapshots if snapshot.manifest]
    if len(manifests) < len(snapshots):
        raise InvalidInput(f"no worker has served all the partitions of {settings.name!r} yet")
    config = manifests[0].config
    label = choose_label(config, label)
    _check_in_step(manifests, label)
    with ShareReader(settings, len(snapshots), streams=()) as share_reader:
        catalogue, clock = share_reader.catalogue, share_reader.shares.traffic_clock()

    model = _merged_model(snapshots, catalogue, config, label)
    registry = ModelRegistry(catalogue, model_memory=math.inf)
    registry.add_model(parse_spec(config.policies[label]))
    partition = Partition(registry, RewardJoin(config.join_configs[-1][1]))
    put_model(partition, label, model, catalogue.version)
    catalogue.closed, catalogue.loads = False, {}  # these are the name's
    saved = SavedRecommender.of(_options(config, catalogue, label), partition, 0, [], clock)
    saved.forgotten = _returned_users(snapshots, model.users)
    write_saved(path, saved)

    warnings = []
    if feature_rules_of(manifests, FeatureRules()) != FeatureRules():
        warnings.append(
            "the file does not hold the workers' [features] settings. To decide with it in Python, "
            "apply them to the features yourself"
        )
    return SaveResult(label, len(catalogue.arms.row_of), len(model.users), warnings)


def _check_in_step(manifests: list[Manifest], label: str) -> None:
    if not all(label in manifest.config.policies for manifest in manifests):
        raise Failure(f"some partitions lack {label!r}; try again once every worker has it")
    loads = (manifest.progress.loads.get(label) for manifest in manifests)
    if len({load and load.id for load in loads}) > 1:
        raise Failure(f"a model is being loaded for {label!r}; try again once that is done")


def _merged_model(
    snapshots: list[SnapshotReader], catalogue: Catalogue, config: WorkerConfig, label: str
) -> PortableModel:
    # The workers have found room for the models, so no limit of ours need refuse them.
    registry = ModelRegistry(catalogue, len(snapshots), model_memory=math.inf)
    partitions = [
        restore_partition(snapshot, registry, number, config.join_configs[-1][1])
        for number, snapshot in enumerate(snapshots)
    ]
    return PortableModel.merged([take_model(partition, label) for partition in partitions])


def _options(config: WorkerConfig, catalogue: Catalogue, label: str) -> RecommenderOptions:
    join, (low, high) = config.join_configs[-1][1], config.reward_range
    return RecommenderOptions(
        policy=config.policies[label],
        seed=None,
        wait=_WAIT,
        default_reward=min(high, low + join.default_reward * (high - low)),
        reward_range=config.reward_range,
        max_columns=catalogue.columns.limit,
        model_memory=config.model_memory,
        max_arms=catalogue.arms.max_arms,
        max_shows=config.max_shows,
        skip_rewarded=config.skip_rewarded,
        aggregate=join.aggregate,
        reward_events=config.current_reward_events(),
    )


def _returned_users(snapshots: list[SnapshotReader], users: list[str]) -> dict[str, int]:
    forgotten = {key: time for each in snapshots for key, time in each.forgotten().items()}
    keys = ((user, round_key(user, "")) for user in (users if forgotten else ()))
    return {user: forgotten[key] for user, key in keys if key in forgotten}
