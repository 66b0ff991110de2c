"""Connecting to Kafka: the security options of both clients, and kafka-python's blocking ones."""

import socket
import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.errors import KafkaError, TopicAuthorizationFailedError

from evenhand.bandits.errors import Failure, InvalidInput
from evenhand.streams.kafka import refusal_cause
from evenhand.streams.kafka.errors import lacking_topic_right
from evenhand.streams.settings import Settings

_STALL_SECONDS = 30


def connection(settings: Settings) -> dict[str, Any]:
    """Return the options that aiokafka and kafka-python both take."""
    options: dict[str, Any] = {
        "bootstrap_servers": [server.strip() for server in settings.broker.split(",")],
        "security_protocol": settings.security_protocol,
    }
    if "SSL" in settings.security_protocol:
        options["ssl_context"] = _ssl_context(settings)
    if "SASL" in settings.security_protocol:
        options["sasl_mechanism"] = settings.sasl_mechanism
        options["sasl_plain_username"] = settings.sasl_username
        options["sasl_plain_password"] = settings.sasl_password
    return options


@contextmanager
def admin_client(settings: Settings) -> Iterator[KafkaAdminClient]:
    """Connect, or say within `patience` why not. Kafka's errors leave as Failure."""
    _wait_for_port(settings)
    with plain_errors(settings):
        timeout = max(5000, int(1000 * settings.patience))
        options = connection(settings)
        with closing(KafkaAdminClient(**options, bootstrap_timeout_ms=timeout)) as admin:
            yield admin


@contextmanager
def plain_errors(settings: Settings) -> Iterator[None]:
    """Turn kafka-python's errors into ones that name the broker and the likely cause."""
    try:
        yield
    except TopicAuthorizationFailedError as error:
        raise lacking_topic_right(error, "Read or Write") from None
    except KafkaError as error:
        if "bootstrap" not in str(error).lower():
            raise Failure(f"Kafka at {settings.broker}: {error}") from None
        cause, protocol = _refusal_cause(settings) or "no answer", settings.security_protocol
        if "certificate" in cause.lower():
            remedy = "check that ssl_cafile trusts it"
        elif "SASL" in protocol:  # a broker that refuses a password may just hang up
            remedy = f"check sasl_username, sasl_password, sasl_mechanism and that it is {protocol}"
        else:
            remedy = f"check that it is Kafka, speaking {protocol}"
        raise Failure(f"{settings.broker} did not let us in ({cause}); {remedy}") from None


def producer(settings: Settings, **options: Any) -> KafkaProducer:
    return KafkaProducer(**connection(settings), metrics_enabled=False, **options)


def consumer(settings: Settings, **options: Any) -> KafkaConsumer:
    """Return a consumer outside any group, to be given partitions with `assign`."""
    defaults = {
        "enable_auto_commit": False,
        "auto_offset_reset": "earliest",
        "isolation_level": "read_committed",
        "allow_auto_create_topics": False,
        "metrics_enabled": False,
        "max_poll_records": 10_000,
        "fetch_max_wait_ms": 100,
    }
    return KafkaConsumer(**connection(settings), **(defaults | options))


def bounds(reader: KafkaConsumer, topic: str) -> dict[TopicPartition, range]:
    """Return the offsets that each of a topic's partitions holds now."""
    partitions = [TopicPartition(topic, n) for n in sorted(reader.partitions_for_topic(topic))]
    starts, ends = reader.beginning_offsets(partitions), reader.end_offsets(partitions)
    return {partition: range(starts[partition], ends[partition]) for partition in partitions}


def read(reader: KafkaConsumer, spans: Mapping[TopicPartition, range]) -> Iterator[Any]:
    """Yield the records at these offsets, in order within each partition, and stop."""
    left = {partition: span for partition, span in spans.items() if span}
    if left:
        reader.assign(list(left))
        reader.resume(*left)
    for partition, span in left.items():
        reader.seek(partition, span.start)
    answered_at = time.monotonic()
    while left:
        for partition, records in reader.poll(timeout_ms=100).items():
            yield from (record for record in records if record.offset in left.get(partition, ()))
            answered_at = time.monotonic()
        for partition in [p for p, span in left.items() if reader.position(p) >= span.stop]:
            reader.pause(partition)
            del left[partition]
        if time.monotonic() - answered_at > _STALL_SECONDS:
            raise Failure(f"Kafka stopped answering while {next(iter(left)).topic} was being read")


def _refusal_cause(settings: Settings) -> str:
    if refusal_cause.LOGGED.last or "SSL" not in settings.security_protocol:
        return refusal_cause.LOGGED.last
    return refusal_cause.handshake_error(_addresses(settings)[0], _ssl_context(settings))


def _addresses(settings: Settings) -> list[tuple[str, int]]:
    servers = (server.strip().rpartition(":") for server in settings.broker.split(","))
    return [(host.strip("[]"), int(port)) for host, _, port in servers]


def _wait_for_port(settings: Settings) -> None:
    deadline = time.monotonic() + settings.patience
    while True:
        for address in _addresses(settings):
            try:
                socket.create_connection(address, timeout=2).close()
            except (OSError, OverflowError) as error:
                reason = getattr(error, "strerror", None) or error
            else:
                return
        if time.monotonic() > deadline:
            raise Failure(
                f"cannot reach Kafka at {settings.broker} ({reason}); start one with "
                "`evenhand broker`, or name yours with --broker"
            )
        time.sleep(0.2)


def _ssl_context(settings: Settings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.ssl_cafile)
        if settings.ssl_certfile:
            context.load_cert_chain(settings.ssl_certfile, settings.ssl_keyfile)
    except OSError as error:
        raise InvalidInput(f"cannot use ssl_cafile, ssl_certfile or ssl_keyfile: {error}") from None
    return context
