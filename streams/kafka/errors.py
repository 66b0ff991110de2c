"""Sorting aiokafka's errors into those worth another try and those that need someone to act."""

from collections.abc import Iterator
from contextlib import contextmanager

from aiokafka import errors

from evenhand.bandits.errors import Failure

# Kafka's protocol guide calls these codes retriable, and aiokafka does not. It has no classes for
# the later ones, which a broker does not send in answer to the requests that aiokafka makes.
_ALSO_RETRIABLE = {2, 9, 13, 51, 70, 71, 72}
# The client's own, when a broker is away or a producer was replaced during a write.
_NO_ANSWER = (
    errors.KafkaTimeoutError,
    errors.KafkaUnavailableError,
    errors.UnrecognizedBrokerVersion,
    errors.ProducerClosed,
)
# The same producer would fail again, but a new one succeeds.
_STALE_PRODUCER = (
    errors.OutOfOrderSequenceNumber,
    errors.UnknownProducerId,
    errors.InvalidProducerEpoch,
    errors.ProducerFenced,
)
_TOO_LARGE = (
    errors.MessageSizeTooLargeError,
    errors.RecordListTooLargeError,
    errors.RecordTooLargeError,
)
_UNAUTHORISED = (
    errors.TopicAuthorizationFailedError,
    errors.GroupAuthorizationFailedError,
    errors.ClusterAuthorizationFailedError,
)

RETRIABLE: tuple[type[Exception], ...] = (
    *(
        kind
        for kind in vars(errors).values()
        if getattr(kind, "retriable", False) or getattr(kind, "errno", None) in _ALSO_RETRIABLE
    ),
    *_NO_ANSWER,
    *_STALE_PRODUCER,
)


class NotRetriable(Failure):
    """Kafka would refuse the same request again. The message names the cause and the remedy."""


class RecordTooLarge(NotRetriable):
    """The topic takes no batch of this size, but may take others."""


@contextmanager
def sorted_errors(operation: str, subject: str) -> Iterator[None]:
    """Let retriable errors pass, and raise the rest as NotRetriable.

    The `operation`, "Read" or "Write", is named as in an ACL. The `subject` is usually a topic.
    """
    try:
        yield
    except RETRIABLE:
        raise
    except errors.KafkaError as error:
        cause = str(error) + (f", from {error.__cause__!r}" if error.__cause__ else "")
        problem = f"cannot {operation.lower()} {subject} ({cause})"
        if isinstance(error, _TOO_LARGE):
            remedy = "raise the topic's max.message.bytes to Kafka's default of 1048588, or more"
            raise RecordTooLarge(f"{problem}; {remedy}") from error
        raise NotRetriable(f"{problem}; {_remedy(error, operation)}") from error


def lacking_right(operation: str, resource: str, name: str) -> NotRetriable:
    """Describe a missing ACL on a "topic" or a "group"."""
    return NotRetriable(f"cannot {operation.lower()} {name}; {_grant(operation, resource)}")


def lacking_topic_right(error: Exception, operation: str) -> NotRetriable:
    """Describe either client's refusal, which names a topic, a partition or a set of them."""
    return NotRetriable(f"Kafka refused access ({error}); {_grant(operation, 'topic')}")


def _grant(operation: str, resource: str) -> str:
    return f"give this user an ACL that allows {operation} on the {resource}, with kafka-acls.sh"


def _remedy(error: Exception, operation: str) -> str:
    if isinstance(error, _UNAUTHORISED):
        resource = type(error).__name__.removesuffix("AuthorizationFailedError").lower()
        right = "IdempotentWrite" if resource == "cluster" else operation
        return _grant(right, resource)
    return "trying again would not help, so look for the reason in the broker's log"
