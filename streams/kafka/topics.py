"""One name's topics: what they are called, how they must be set up, and creating them."""

import logging
import time
from collections.abc import Callable, Collection
from contextlib import closing
from typing import Any, NamedTuple

from kafka import KafkaAdminClient
from kafka.errors import (
    CoordinatorNotAvailableError,
    GroupAuthorizationFailedError,
    GroupIdNotFoundError,
    TopicAuthorizationFailedError,
    UnknownTopicOrPartitionError,
    for_code,
)

from evenhand.bandits.errors import Failure, InvalidInput, StateMismatch
from evenhand.streams.kafka.connections import admin_client, bounds, consumer
from evenhand.streams.kafka.errors import lacking_right
from evenhand.streams.kafka.topic_configs import check_configs, create_topics
from evenhand.streams.settings import Settings

log = logging.getLogger(__name__)

DEFAULT_PARTITIONS = 4
REPLY_PARTITIONS = 16  # so that few gateways have to pass over each other's replies
_CREATION_SECONDS = 30

_OWN_COUNTS = {"catalogue": 1, "rejected": 1, "replies": REPLY_PARTITIONS, "lookups": 1}


class TopicsMissing(InvalidInput):
    """The name has no topics."""


class Topics(NamedTuple):
    contexts: str
    decisions: str
    rewards: str
    rejected: str
    state: str
    shares: str
    catalogue: str
    replies: str
    lookups: str

    @classmethod
    def of(cls, name: str) -> "Topics":
        return cls(*(f"{name}.{kind}" for kind in cls._fields))

    @property
    def replaceable(self) -> set[str]:
        """These hold nothing that was learned, so a missing one is just made again."""
        return {self.rejected, self.replies, self.lookups}

    @property
    def models(self) -> str:
        """The first `model load` creates this one. No role depends on it."""
        return f"{self.state.removesuffix('.state')}.models"


def group_of(name: str, role: str) -> str:
    """Return the consumer group of a name's "worker" or "oracle"."""
    return f"{name}.{role}"


def members_of(admin: KafkaAdminClient, name: str, role: str) -> list[str]:
    """Return the processes, as HOST-PID, that play a role now."""
    group = group_of(name, role)
    try:
        return [member["client_id"] for member in admin.describe_groups([group])[group]["members"]]
    except (CoordinatorNotAvailableError, GroupIdNotFoundError):
        return []
    except GroupAuthorizationFailedError:
        raise lacking_right("Describe", "group", group) from None


def ensure_topics(settings: Settings, create: bool = True) -> int:
    """Create what is missing, check what exists, and return the number of partitions.

    Once a name has been served, a missing topic was deleted. An empty one in its place would hide
    the loss, so that raises StateMismatch.
    """
    topics = Topics.of(settings.name)
    with admin_client(settings) as admin:
        counts = partition_counts(admin, topics)
        if not counts and not create:
            raise TopicsMissing(
                f"no worker has ever served the name {settings.name!r} on {settings.broker}"
                + _other_names(admin)
            )
        if _missing(topics, counts) and _has_served(settings, topics, counts):
            # Look again: another role may have made the rest, and begun to serve, meanwhile.
            counts = partition_counts(admin, topics)
            if missing := _missing(topics, counts):
                raise deleted_topics(settings.name, missing)
        deadline = time.monotonic() + _CREATION_SECONDS
        while len(counts) < len(topics):
            if time.monotonic() > deadline:
                raise Failure(f"the topics of {settings.name!r} were created, but did not appear")
            _create_missing(admin, topics, counts, settings)
            counts = partition_counts(admin, topics)
        _check_counts(topics, counts, settings)
        if (unchecked := check_configs(admin, list(topics))) and create:  # only a role warns
            log.warning(
                "going on without checking the settings of %s, which takes the right "
                "DescribeConfigs",
                ", ".join(unchecked),
            )
    return counts[topics.contexts]


def ensure_models_topic(settings: Settings, partitions: int) -> None:
    topic = Topics.of(settings.name).models
    with admin_client(settings) as admin:
        deadline = time.monotonic() + _CREATION_SECONDS
        while not (count := partition_counts(admin, [topic]).get(topic)):
            if time.monotonic() > deadline:
                raise Failure(f"{topic} was created, but did not appear")
            create_topics(admin, {topic: partitions})
    if count != partitions:
        raise StateMismatch(f"{topic} has {count} partitions, not {partitions}; delete that topic")


def wait_for_topics(settings: Settings, tick: Callable[[], None] = lambda: None) -> int:
    """Give a worker `patience` to create the topics, and return the number of partitions.

    A command that ends does not create them, so that a mistyped name leaves nothing behind.
    """
    deadline = time.monotonic() + settings.patience
    while True:
        try:
            return ensure_topics(settings, create=False)
        except TopicsMissing:
            if time.monotonic() > deadline:
                raise
        tick()
        time.sleep(0.3)


def repartitioned(what: str) -> StateMismatch:
    return StateMismatch(
        f"{what}. Users' records live in their partitions, so the count cannot change. For "
        "another count, start under a new --name and warm-start it from `evenhand export`, or run "
        "`evenhand reset`"
    )


def deleted_topics(name: str, lost: Collection[str]) -> StateMismatch:
    """Describe topics that are gone, or that were made again without their records."""
    topics = Topics.of(name)
    if {*lost} == {*topics}:
        return StateMismatch(
            f"{topics.state} and every other topic of {name!r} are gone: the name was reset, or "
            "the broker lost its data. Restore the broker's data, or start again to learn afresh"
        )
    if {*lost} <= topics.replaceable:
        remedy = "Nothing that was learned is lost, so start again"
    elif topics.decisions in lost or topics.rewards in lost:
        remedy = "The stored state is of no use alone: run `evenhand reset`, or use a new --name"
    else:
        remedy = (
            "To keep what was learned, save the log with `evenhand export`, run `evenhand reset`, "
            "and warm-start from the export"
        )
    verb = "was" if len(lost) == 1 else "were"
    return StateMismatch(f"{', '.join(lost)} {verb} deleted. {remedy}")


def topic_ids(admin: KafkaAdminClient, topics: Topics) -> dict[str, str]:
    """Return the id of each topic that exists. Before Kafka 2.8 all ids are alike."""
    ids = {}
    for topic in _describe(admin, topics):
        if not (code := topic["error_code"]):
            ids[topic["name"]] = str(topic.get("topic_id"))
        elif code != UnknownTopicOrPartitionError.errno:  # no word on whether it exists
            raise for_code(code)(topic["name"])
    return ids


def partition_counts(admin: KafkaAdminClient, topics: Collection[str]) -> dict[str, int]:
    """Return the number of partitions of each topic that exists."""
    described = _describe(admin, topics)
    return {topic["name"]: len(topic["partitions"]) for topic in described if topic["partitions"]}


def _describe(admin: KafkaAdminClient, topics: Collection[str]) -> list[dict[str, Any]]:
    """Ask by name: a listing leaves out what we may not see, which would then pass for deleted."""
    described: list[dict[str, Any]] = admin.describe_topics(list(topics))
    hidden = TopicAuthorizationFailedError.errno
    if names := sorted(topic["name"] for topic in described if topic["error_code"] == hidden):
        raise lacking_right("Describe", "topic", ", ".join(names))
    return described


def _missing(topics: Topics, counts: dict[str, int]) -> list[str]:
    return [topic for topic in topics if topic not in counts and topic not in topics.replaceable]


def _has_served(settings: Settings, topics: Topics, counts: dict[str, int]) -> bool:
    written_by_workers = counts.keys() & {topics.state, topics.shares, topics.decisions}
    if not written_by_workers:
        return False
    with closing(consumer(settings)) as reader:
        return any(span.stop for t in written_by_workers for span in bounds(reader, t).values())


def _other_names(admin: KafkaAdminClient) -> str:
    suffix = Topics.of("").catalogue
    names = sorted(t.removesuffix(suffix) for t in admin.list_topics() if t.endswith(suffix))
    return f"; --name could be {', '.join(names[:10])}" if names else ""


def _create_missing(
    admin: KafkaAdminClient, topics: Topics, counts: dict[str, int], settings: Settings
) -> None:
    # Roles may start together. Whoever creates the contexts topic sets the count for the rest.
    partitions = counts.get(topics.contexts) or settings.partitions or DEFAULT_PARTITIONS
    wanted = {
        topic: _OWN_COUNTS.get(kind, partitions)
        for kind, topic in topics._asdict().items()
        if topic not in counts and (topic == topics.contexts or topics.contexts in counts)
    }
    create_topics(admin, wanted)


def _check_counts(topics: Topics, counts: dict[str, int], settings: Settings) -> None:
    partitions = settings.partitions or counts[topics.state]
    for topic, count in counts.items():
        wanted = 1 if topic == topics.catalogue else partitions
        if topic == topics.replies and count < REPLY_PARTITIONS:
            raise StateMismatch(
                f"{topic} has {count} partitions, but needs {REPLY_PARTITIONS}; add the rest"
            )
        if count != wanted and topic not in topics.replaceable:
            unset = "; `partitions` may be left unset" if settings.partitions else ""
            raise repartitioned(f"{topic} has {count} partitions, not {wanted}{unset}")
