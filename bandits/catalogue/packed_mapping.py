"""A mapping for a million small dicts, which as Python objects would take gigabytes."""

from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any, TypeVar

from msgspec import Raw, msgpack

_Value = TypeVar("_Value", bound=dict[str, Any])

_MOST_UNPACKED = 20_000  # so that a small catalogue pays nothing for decoding


class PackedMapping(MutableMapping[str, _Value]):
    """Holds its first values as they are, and the rest as MessagePack. Never edit one in place."""

    def __init__(self, kind: type[_Value]) -> None:
        self._held: dict[str, _Value | bytes] = {}
        self._decode = msgpack.Decoder(kind).decode

    def __getitem__(self, key: str) -> _Value:
        value = self._held[key]
        return self._decode(value) if isinstance(value, bytes) else value

    def __setitem__(self, key: str, value: _Value) -> None:
        self._held[key] = value if len(self._held) < _MOST_UNPACKED else _encode(value)

    def __delitem__(self, key: str) -> None:
        del self._held[key]

    def __contains__(self, key: object) -> bool:
        return key in self._held

    def __iter__(self) -> Iterator[str]:
        return iter(self._held)

    def __len__(self) -> int:
        return len(self._held)

    def packed(self) -> dict[str, Raw]:
        """Return what MessagePack encodes just as it would the plain values."""
        return {
            key: Raw(value if isinstance(value, bytes) else _encode(value))
            for key, value in self._held.items()
        }

    def pieces(self) -> Iterator[bytes]:
        """Yield the whole mapping as MessagePack, without copying what is packed already."""
        yield b"\xdf" + len(self).to_bytes(4)  # the header of a map
        for key, value in self._held.items():
            yield _encode(key)
            yield value if isinstance(value, bytes) else _encode(value)

    def restore(self, values: Mapping[str, _Value | Raw]) -> None:
        for key, value in values.items():
            self[key] = self._decode(value) if isinstance(value, Raw) else value


def _encode(value: Any) -> bytes:
    # Copied, as the encoder shrinks a larger block, of which the allocator may keep the rest.
    return bytes(memoryview(msgpack.encode(value)))
