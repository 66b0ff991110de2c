"""The workers' settings for rewards, which they publish with their shares."""

from collections.abc import Mapping
from typing import NamedTuple, Self

from aiokafka import AIOKafkaConsumer, TopicPartition

from evenhand.bandits.inputs.features import FeatureRules
from evenhand.bandits.inputs.rewards import Aggregate, scale_default
from evenhand.streams.settings import Settings
from evenhand.streams.state.snapshots import SnapshotReader


class RewardConfig(NamedTuple):
    wait: float  # seconds
    reward_range: tuple[float, float]
    default_reward: float  # scaled to [0, 1]
    aggregate: Aggregate = "first"
    reward_events: Mapping[str, float] = {}
    feature_rules: FeatureRules | None = None  # None until the workers have said

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        default = scale_default(settings.default_reward, *settings.reward_range)
        return cls(
            settings.wait,
            settings.reward_range,
            default,
            settings.aggregate,
            settings.reward_events,
        )


async def read_reward_config(consumer: AIOKafkaConsumer, shares: str) -> RewardConfig | None:
    """Read the first partition's latest manifest. There is none until a worker has run."""
    partition = TopicPartition(shares, 0)
    if not consumer.assignment():  # each change would fetch the metadata of the whole cluster
        consumer.assign([partition])
    try:
        start = (await consumer.beginning_offsets([partition]))[partition]
        end = (await consumer.end_offsets([partition]))[partition]
        held = range(start, end)
        # Shares are large, and as a rule few records follow a manifest.
        for offsets in (held[-4:], held[-64:], held):
            share = SnapshotReader(streams=())
            consumer.seek(partition, offsets.start)
            consumer.resume(partition)
            while await consumer.position(partition) < end:
                for record in (await consumer.getmany(timeout_ms=500)).get(partition, ()):
                    share.take(record.offset, record.key, record.value)
            if share.manifest:
                config = share.manifest.config
                _, join_config = config.join_configs[-1]
                return RewardConfig(
                    join_config.wait / 1000,
                    config.reward_range,
                    join_config.default_reward,
                    join_config.aggregate,
                    config.current_reward_events(),
                    config.feature_rules[-1] if config.feature_rules else None,
                )
        return None
    finally:
        consumer.pause(partition)  # or it would go on fetching
