"""Rows by id and user, packed so that millions of them fit in memory."""

from collections.abc import Iterator
from typing import Any, Generic, TypeAlias, TypeVar

import msgspec
from xxhash import xxh3_128_digest

from evenhand.streams.replies import pack

DecisionKey: TypeAlias = tuple[str, str | None]  # an id, and its user
_Row = TypeVar("_Row")
_Held: TypeAlias = bytes | dict[str | None, bytes]  # nearly every id has one user, and so no dict

_GENERATIONS = 8


class ExpiringTable(Generic[_Row]):
    """Rows are dropped a generation at a time, which costs nothing."""

    def __init__(self, row_type: Any) -> None:
        self.seconds = 1.0  # how long a row is kept, at least
        self._unpack = msgspec.msgpack.Decoder(tuple[str | None, row_type]).decode
        self._generations: dict[float, dict[bytes, _Held]] = {}  # by their ends, newest first

    def add(self, key: DecisionKey, time: float, row: _Row) -> None:
        (id, user), span = key, self.seconds / _GENERATIONS
        end = (time // span + 1) * span
        if end not in self._generations:
            self._generations = dict(sorted({**self._generations, end: {}}.items(), reverse=True))
        rows = self._generations[end]
        digest, packed = xxh3_128_digest(id.encode()), pack((user, row))
        held = rows.setdefault(digest, packed)
        if isinstance(held, dict):
            held[user] = packed
        elif held != packed:
            holder = self._unpack(held)[0]
            rows[digest] = packed if holder == user else {holder: held, user: packed}

    def get(self, key: DecisionKey) -> _Row | None:
        """Return the newest row."""
        id, user = key
        digest = xxh3_128_digest(id.encode())
        for rows in self._generations.values():
            held = rows.get(digest)
            if held and (packed := held.get(user) if isinstance(held, dict) else held):
                found: tuple[str | None, _Row] = self._unpack(packed)
                if found[0] == user:
                    return found[1]
        return None

    def users(self, id: str) -> Iterator[str | None]:
        digest = xxh3_128_digest(id.encode())
        for rows in self._generations.values():
            if held := rows.get(digest):
                yield from held if isinstance(held, dict) else self._unpack(held)[:1]

    def expire(self, now: float) -> None:
        for end in [end for end in self._generations if end <= now - self.seconds]:
            del self._generations[end]
