"""The failures that a caller of `DecisionService` may want to tell apart."""

from evenhand.bandits.errors import Failure, InvalidInput


class UnknownId(InvalidInput):
    """No recent decision, or no arm, has the id."""


class SharedId(InvalidInput):
    """Several users have the id, so it does not say which decision is meant."""


class Unavailable(Failure, TimeoutError):
    """Kafka or the workers did not answer in time."""


class Unconfirmed(Unavailable):
    """Kafka has a change to the arms, but no worker has made it yet."""


class KafkaTimeout(Unavailable):
    """Kafka itself did not answer, so whatever was being sent may or may not have arrived."""

    def __init__(self, message: str = "Kafka did not answer in time") -> None:
        super().__init__(message)
