"""A name's Kafka records in a file, and putting them back with their offsets and times."""

import json
from base64 import b64decode, b64encode
from contextlib import closing
from typing import NamedTuple

from kafka import KafkaAdminClient, KafkaProducer
from kafka.admin import ConfigResource, ConfigResourceType

from tests.support import eventually

KINDS = ("catalogue", "contexts", "decisions", "rewards", "rejected", "state", "shares")
_NAME = b"{name}"  # a rejection names its topic
_FOR_GOOD = {"retention.ms": "-1", "retention.bytes": "-1"}


class StoredRecord(NamedTuple):
    kind: str
    partition: int
    time: int
    key: bytes | None
    value: bytes | None
    headers: tuple = ()


def records_of(system, kinds=KINDS):
    """Return all that a name holds. A record's offset is its place in its partition."""
    records = []
    for kind in kinds:
        held = sorted(system.records(kind), key=lambda record: record.partition)
        for partition in {record.partition for record in held}:
            offsets = [record.offset for record in held if record.partition == partition]
            assert offsets == list(range(len(offsets))), f"records of {kind} have been deleted"
        for record in held:
            value = record.value and record.value.replace(system.name.encode(), _NAME)
            place = kind, record.partition, record.timestamp
            records.append(StoredRecord(*place, record.key, value, tuple(record.headers)))
    return records


def select(records, kind, partition=None):
    return [r for r in records if r.kind == kind and partition in (None, r.partition)]


def write_records(path, records):
    def text(value):
        if value is None:
            return None
        return value.decode() if value.isascii() else {"base64": b64encode(value).decode()}

    rows = (
        [*r[:3], text(r.key), text(r.value), {k: text(v) for k, v in r.headers}] for r in records
    )
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def read_records(path):
    def raw(text):
        if text is None:
            return None
        return text.encode() if isinstance(text, str) else b64decode(text["base64"])

    return [
        StoredRecord(*place, raw(key), raw(value), tuple((k, raw(v)) for k, v in headers.items()))
        for *place, key, value, headers in map(json.loads, path.read_text().splitlines())
    ]


def put_back(system, records):
    """Create the name with these records, as if its workers had stopped long ago.

    The topics take the producer's times until the records are in, and only then the broker's.
    Nothing is compacted or expires meanwhile, however old the records are.
    """
    partitions = 1 + max(record.partition for record in records)
    topics = {
        f"{system.name}.{kind}": {
            "num_partitions": 1 if kind in ("catalogue", "rejected") else partitions,
            "configs": _FOR_GOOD
            | {
                "message.timestamp.type": "CreateTime",
                "cleanup.policy": "compact" if kind in ("state", "shares") else "delete",
                "min.compaction.lag.ms": str(2**62),
            },
        }
        for kind in KINDS
    }
    with closing(KafkaAdminClient(bootstrap_servers=system.broker)) as admin:
        admin.create_topics(topics)
        with closing(KafkaProducer(bootstrap_servers=system.broker)) as producer:
            sent = [
                producer.send(
                    f"{system.name}.{r.kind}",
                    r.value and r.value.replace(_NAME, system.name.encode()),
                    r.key,
                    headers=list(r.headers),
                    partition=r.partition,
                    timestamp_ms=r.time,
                )
                for r in records
            ]
            for future in sent:
                future.get(timeout=60)

        def resources(configs=None):
            return [ConfigResource(ConfigResourceType.TOPIC, topic, configs) for topic in topics]

        def is_altered():
            described = admin.describe_configs(resources(), config_filter="all")["topic"]
            found = {each["message.timestamp.type"]["value"] for each in described.values()}
            return found == {"LogAppendTime"}

        admin.alter_configs(resources({"message.timestamp.type": "LogAppendTime"}))
        eventually(is_altered)
