"""Turning a stored snapshot back into a partition."""

from collections.abc import Iterable

from evenhand.bandits.errors import StateMismatch
from evenhand.bandits.join.reward_join import JoinConfig, RewardJoin
from evenhand.bandits.policies.spec import PolicySpec, parse_spec
from evenhand.bandits.state.model_registry import ModelRegistry
from evenhand.bandits.state.partition import Blocks, Partition, PrivateState
from evenhand.streams.kafka.topics import repartitioned
from evenhand.streams.state.manifest import WorkerConfig
from evenhand.streams.state.snapshots import PRIVATE, SUMS, SnapshotReader


def check_fits(
    stored: WorkerConfig,
    specs: dict[str, PolicySpec],
    reward_range: tuple[float, float],
    partitions: int,
) -> None:
    """Raise StateMismatch if these settings would spoil what was learned."""
    for label in specs.keys() & stored.policies.keys():
        was, now = parse_spec(stored.policies[label]).structure(), specs[label].structure()
        if changed := [key for key in was if was[key] != now.get(key)]:
            key = changed[0]
            raise StateMismatch(
                f"{label!r} learned with {key}={was[key]}, which cannot become {now.get(key)}; "
                "restore it, or give the changed policy a new label"
            )
    if stored.reward_range != reward_range:
        raise StateMismatch(
            f"rewards were learned with reward_range {list(stored.reward_range)}, not "
            f"{list(reward_range)}; restore it, use a new --name, or run `evenhand reset`"
        )
    if stored.partitions not in (0, partitions):
        raise repartitioned(f"the topics had {stored.partitions} partitions, not {partitions}")


def restore_partition(
    snapshot: SnapshotReader,
    registry: ModelRegistry,
    number: int,
    join_config: JoinConfig,
    serving: Iterable[str] = (),
    seed: int | None = None,
) -> Partition:
    """Rebuild a partition, with the policies that it holds and those `serving` now.

    The model registry's catalogue must be no older than the snapshot. It gains the policies that it
    lacks.
    """
    stored = snapshot.manifest.config.policies if snapshot.manifest else {}
    for label, text in stored.items():
        if label not in registry.models:
            registry.add_model(parse_spec(text), is_stored=True)
    labels = list(dict.fromkeys([*serving, *stored]))
    partition = Partition(
        registry, RewardJoin(join_config, track_changes=True), number, seed, labels
    )
    if snapshot.manifest:
        for sums in snapshot.segments(SUMS, Blocks):
            partition.load_sums(sums)
        for private in snapshot.segments(PRIVATE, PrivateState):
            partition.load_private(private)
        partition.clear_reused(snapshot.manifest.progress.catalogue_version)
        # These move on even when no segment is written.
        partition.join.horizon = snapshot.manifest.progress.horizon
        partition.join.outcomes.update(snapshot.manifest.stats.outcomes)
    for model in registry.models.values():
        model.refresh()
    return partition
