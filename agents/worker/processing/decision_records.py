"""Encoding decisions, so that each fits in one record and a former owner's do not count.

At first a decision's `offset` is its context's. Two owners who decide one context then give it the
same `offset`, and only the first is effective. A direct decision has no context in Kafka, so from a
partition's first on, all its decisions are numbered instead.

Kafka appends a batch whole or not at all. Each batch *ends* at the next number that ends in 999.
Two owners who go on from the same place in the log may decide different things, but their batches
end at the same number, so none of the later batch is effective.
"""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Raw

from evenhand.streams.events import FIRST_NUMBER, NO_CONTEXT_OFFSET, DecisionEvent, Record, encode
from evenhand.streams.kafka.batch_io import Message

_RECORD_BYTES = 900_000  # under the broker's default limit of 1 MB
_NUMBERS = 1000  # of each batch
_NUMBERED_BYTES = 800_000  # so that the writer never has to split one

MadeDecision = tuple[DecisionEvent, Record]  # with the record of its context


class _RawFields(msgspec.Struct):
    features: Raw = Raw(b"{}")
    eligible: Raw = Raw(b"null")


def decision_batches(made: Sequence[MadeDecision], next_number: int) -> list[list[Message]]:
    """Key and encode them. A batch may be written only once the one before has landed in place.

    `next_number` is 0 until the partition's decisions are numbered.
    """
    if not made:
        return []
    if not next_number and made[0][1].offset != NO_CONTEXT_OFFSET:
        return [[_message(*each) for each in made]]
    for decision, context in made:
        decision.context_offset = None if context.offset == NO_CONTEXT_OFFSET else context.offset
    return _numbered(made, max(FIRST_NUMBER, next_number))


def _numbered(made: Sequence[MadeDecision], next_number: int) -> list[list[Message]]:
    if len(made) <= _NUMBERS:
        for number, (decision, _) in enumerate(made, next_number + _NUMBERS - len(made)):
            decision.offset = number
        batch = [_message(*each) for each in made]
        if len(made) == 1 or sum(len(key) + len(value) for key, value in batch) <= _NUMBERED_BYTES:
            return [[*batch]]
    first = _numbered(made[: len(made) // 2], next_number)
    return first + _numbered(made[len(made) // 2 :], next_number + _NUMBERS * len(first))


def _message(decision: DecisionEvent, context: Record) -> tuple[bytes, bytes]:
    """Encoded again, a context can grow fourfold: `1e15` becomes `1000000000000000.0`.

    As it was sent it takes at most 256 KiB, and the longest list with its memo adds under 500 kB.
    """
    value = encode(decision)
    if len(value) > _RECORD_BYTES:
        raw: Any = msgspec.json.decode(context.value or b"", type=_RawFields)
        decision.features = decision.features and raw.features
        decision.eligible = decision.eligible and raw.eligible
        value = encode(decision)
    return (decision.user or decision.id).encode(), value
