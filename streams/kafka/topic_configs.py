"""The settings that each kind of topic needs, and the tuning that a cluster is free to refuse."""

import logging
import time
from collections.abc import Mapping

from kafka import KafkaAdminClient, errors
from kafka.admin import ConfigResource, ConfigResourceType

from evenhand.bandits.errors import Failure, StateMismatch
from evenhand.streams.kafka.errors import lacking_right

log = logging.getLogger(__name__)

_EVENTS = {"message.timestamp.type": "LogAppendTime", "cleanup.policy": "delete"}
_SNAPSHOTS = _EVENTS | {"cleanup.policy": "compact"}
_FOR_GOOD = _EVENTS | {"retention.ms": "-1", "retention.bytes": "-1"}
_REQUIRED = {"state": _SNAPSHOTS, "shares": _SNAPSHOTS, "catalogue": _FOR_GOOD}

# Compaction leaves the newest segment alone, so short ones keep storage and restores small.
_COMPACT_SOON = {
    "segment.bytes": str(16 << 20),
    "segment.ms": "600000",
    "min.cleanable.dirty.ratio": "0.3",
    "max.compaction.lag.ms": "600000",
    "delete.retention.ms": "600000",
}
_DELETE_SOON = {"retention.ms": "600000", "segment.ms": "600000"}
_TUNING = dict.fromkeys(("state", "shares"), _COMPACT_SOON) | dict.fromkeys(
    ("replies", "lookups"), _DELETE_SOON
)

_REFUSALS = (
    errors.PolicyViolationError,
    errors.InvalidConfigurationError,
    errors.InvalidRequestError,
)


def required_configs(topic: str) -> dict[str, str]:
    return _REQUIRED.get(_kind(topic), _EVENTS)


def tuning_configs(topic: str) -> dict[str, str]:
    return _TUNING.get(_kind(topic), {})


def create_topics(admin: KafkaAdminClient, partitions: Mapping[str, int]) -> None:
    """Create topics, without any tuning that is refused. Another role may have been quicker."""
    tuning = {topic: tuning_configs(topic) for topic in partitions}
    while tuning:
        wanted = {
            topic: {"num_partitions": partitions[topic], "configs": required_configs(topic) | own}
            for topic, own in tuning.items()
        }
        for result in admin.create_topics(wanted, raise_errors=False)["topics"]:
            topic, kind = result["name"], errors.for_code(result["error_code"])
            asked, reason = tuning.pop(topic), result.get("error_message") or kind.__name__
            if kind in _REFUSALS and asked:
                refused = [key for key in asked if key in reason] or list(asked)
                log.warning("%s goes without %s: %s", topic, ", ".join(refused), reason)
                tuning[topic] = {key: asked[key] for key in asked if key not in refused}
            elif kind is errors.TopicAlreadyExistsError or kind.retriable:
                time.sleep(0.1)  # the caller looks again
            elif kind is not errors.NoError:
                raise _not_created(topic, partitions[topic], kind, reason)


def check_configs(admin: KafkaAdminClient, topics: list[str]) -> list[str]:
    """Raise StateMismatch for a wrong setting. Return the topics whose settings Kafka withholds."""
    resources = [ConfigResource(ConfigResourceType.TOPIC, topic) for topic in topics]
    described = admin.describe_configs(resources, config_filter="all").get("topic", {})
    unchecked = []
    for topic in topics:
        shown, required = described.get(topic, {}), required_configs(topic)
        for key, wanted in required.items():
            if key in shown and (found := shown[key]["value"]) != wanted:
                raise wrong_config(topic, key, found)
        if required.keys() - shown.keys():
            unchecked.append(topic)
    return unchecked


def wrong_config(topic: str, key: str, found: str) -> StateMismatch:
    wanted = required_configs(topic)[key]
    return StateMismatch(
        f"{topic} has {key}={found}, but needs {wanted}; set it with kafka-configs.sh "
        f"--alter --topic {topic} --add-config {key}={wanted}"
    )


def _kind(topic: str) -> str:
    return topic.rpartition(".")[2]


def _not_created(topic: str, partitions: int, kind: type[Exception], reason: str) -> Failure:
    configs = " ".join(f"--config {key}={value}" for key, value in required_configs(topic).items())
    command = f"kafka-topics.sh --create --topic {topic} --partitions {partitions} {configs}"
    if kind in (errors.TopicAuthorizationFailedError, errors.ClusterAuthorizationFailedError):
        problem = str(lacking_right("Create", "topic", topic))
    else:
        problem = f"Kafka will not create {topic} ({reason}), and it needs each of its settings"
    return Failure(f"{problem}. The cluster's owner could create it instead: {command}")
