"""What passes between a worker and the one gateway or `Client` that has asked it something.

These records are internal. They are read within seconds or never, so nothing depends on them
after a restart: a reply only repeats what the log already says.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import msgspec

REPLY_TO = "evenhand-reply"


class ReplyAddress(NamedTuple):
    caller: int  # drawn at random by each process
    request: int

    @classmethod
    def of(cls, headers: dict[str, bytes]) -> "ReplyAddress | None":
        caller, _, request = (headers.get(REPLY_TO) or b"").partition(b":")
        if caller.isdigit() and request.isdigit() and max(len(caller), len(request)) <= 18:
            return cls(int(caller), int(request))
        return None

    def header(self) -> tuple[str, bytes]:
        return REPLY_TO, b"%d:%d" % self


class Decided(msgspec.Struct, array_like=True, gc=False, tag=0):
    """A decision that is in the log. Times are milliseconds on the broker's clock."""

    policy: str
    arms: Sequence[str]
    propensities: Sequence[float | None]
    asked_at: int
    decided_at: int


class Refused(msgspec.Struct, array_like=True, gc=False, tag=1):
    reason: str
    field: str


class Repeated(msgspec.Struct, array_like=True, gc=False, tag=2):
    """The id is not new, and may have been cancelled. Only a look-up can say."""


class Lookup(msgspec.Struct, array_like=True, gc=False):
    """A question about an id, to whichever workers have the partitions that may hold it."""

    id: str
    user: str | None
    partition: int | None  # None asks about every user


class IdHistory(msgspec.Struct, array_like=True, gc=False):
    """What the log says of one user's id. Times are seconds."""

    user: str | None
    decided: Decided | None
    cancelled_at: float | None
    rewarded: tuple[float, bytes] | None  # when last, and the digests of its events


class Found(msgspec.Struct, array_like=True, gc=False, tag=3):
    """One worker's answer to a look-up."""

    partitions: list[int]
    histories: list[IdHistory]


Reply: TypeAlias = Decided | Refused | Repeated | Found

pack = msgspec.msgpack.Encoder().encode
decode_lookup = msgspec.msgpack.Decoder(Lookup).decode
# One record holds all that a worker has for one caller, each with the number of its request.
decode_replies = msgspec.msgpack.Decoder(list[tuple[int, Reply]]).decode
