"""Encoding a decision, so that it always fits in one record."""

from typing import Any

import msgspec
from msgspec import Raw

from evenhand.streams.events import DecisionEvent, Record, encode
from evenhand.streams.kafka.batch_io import Message

_RECORD_BYTES = 900_000  # under the broker's default limit of 1 MB


class _RawFields(msgspec.Struct):
    features: Raw = Raw(b"{}")
    eligible: Raw = Raw(b"null")


def decision_record(decision: DecisionEvent, context: Record) -> Message:
    """Key and encode a decision, given the record of its context.

    Encoded again, a context can grow fourfold: `1e15` becomes `1000000000000000.0`. As it was
    sent it takes at most 256 KiB, and the longest list with its memo adds less than 500 kB.
    """
    value = encode(decision)
    if len(value) > _RECORD_BYTES:
        raw: Any = msgspec.json.decode(context.value or b"", type=_RawFields)
        decision.features = decision.features and raw.features
        decision.eligible = decision.eligible and raw.eligible
        value = encode(decision)
    return (decision.user or decision.id).encode(), value
