"""Deleting all that Kafka holds of one name."""

import time

from kafka import KafkaAdminClient
from kafka.errors import TopicAuthorizationFailedError, UnknownTopicOrPartitionError

from evenhand.bandits.errors import Failure, InvalidInput
from evenhand.streams.kafka.connections import admin_client
from evenhand.streams.kafka.errors import lacking_right
from evenhand.streams.kafka.topics import Topics, group_of, members_of, partition_counts
from evenhand.streams.settings import Settings

_ROLES = ("worker", "oracle")  # those that join a group
_DELETION_SECONDS = 30


def deletable_topics(settings: Settings) -> list[str]:
    """Return the name's topics, or raise InvalidInput while a role serves it."""
    with admin_client(settings) as admin:
        for role in _ROLES:
            if members := members_of(admin, settings.name, role):
                raise InvalidInput(
                    f"{settings.name!r} is in use: stop its {role} ({', '.join(members)}) first. "
                    "One that was killed counts until its session times out, in a few seconds"
                )
        return _existing(admin, settings.name)


def reset(settings: Settings) -> list[str]:
    """Delete the name's consumer groups and topics, and return the topics once they are gone."""
    topics = deletable_topics(settings)
    with admin_client(settings) as admin:
        ours = {group_of(settings.name, role) for role in _ROLES}
        # The groups first: Kafka refuses if a role has joined since we looked.
        if groups := [g["group_id"] for g in admin.list_groups() if g["group_id"] in ours]:
            for group, result in admin.delete_groups(groups).items():
                if result == "GroupAuthorizationFailedError":
                    raise lacking_right("Delete", "group", group)
                if result not in ("OK", "GroupIdNotFoundError"):
                    raise Failure(
                        f"cannot delete the group {group} ({result}); no topic was touched"
                    )
        if topics:
            try:
                admin.delete_topics(topics)
            except TopicAuthorizationFailedError:
                raise lacking_right("Delete", "topic", f"all of {', '.join(topics)}") from None
            except UnknownTopicOrPartitionError:
                pass
        deadline = time.monotonic() + _DELETION_SECONDS
        while left := _existing(admin, settings.name):
            if time.monotonic() > deadline:
                raise Failure(
                    f"{', '.join(left)} did not go, or came back; stop whatever still uses the "
                    "name, such as a gateway or a monitor, and reset again"
                )
            time.sleep(0.1)
    return topics


def _existing(admin: KafkaAdminClient, name: str) -> list[str]:
    topics = (*Topics.of(name), Topics.of(name).models)
    held = partition_counts(admin, topics)
    return [topic for topic in topics if topic in held]
