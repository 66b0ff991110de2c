"""Snapshots as records of a compacted topic. No I/O here; `docs/formats.md` gives the format.

A snapshot has a few streams. Each is a base segment that holds everything, then deltas that hold
what changed. When the deltas outweigh the base, a new base replaces them all, so over time a
snapshot costs what changed, and storage stays within a small multiple of what is held.

- No key is ever written twice, so compaction cannot eat a good snapshot.
- A manifest names only chunks of its own epoch, and is written after them.
- A manifest does not count if a later epoch came before it in the log.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import msgspec
import zstandard
from msgspec.structs import replace

from evenhand.streams.state.high_water_marks import HighWaterMarks
from evenhand.streams.state.manifest import Manifest, damaged, decode_manifest, encode_manifest

SUMMARY, SUMS, MARKS, PRIVATE = "summary", "sums", "marks", "private"
CATALOGUE, NAMED, FORGOTTEN = "catalogue", "named", "forgotten"  # a snapshot may lack these
SHARED = (SUMMARY, SUMS, MARKS, CATALOGUE, NAMED)  # the streams that are copied to `.shares`
OWNERS = (PRIVATE, FORGOTTEN)  # the streams that only the partition's owner needs
CLAIM = "claim"
_MANIFEST = "manifest"

_CHUNK_BYTES = 512 * 1024
_PIECES_AT_ONCE = 4096
_MOST_DELTAS = 3600  # so that a quiet partition does not keep what is long gone
_LAST, _MORE = b"\0", b"\1"

Keyed = tuple[bytes, bytes]


def _key(epoch: int, stream: str, number: int) -> bytes:
    return f"{epoch}/{stream}/{number}".encode()


def stream_of(key: bytes) -> str:
    return key.split(b"/")[1].decode()


def claim_key(unique: str) -> bytes:
    """Return the key of a claim. Its offset in `.state` becomes the claimant's epoch."""
    return f"0/{CLAIM}/{unique}".encode()


class SnapshotSegment(NamedTuple):
    data: bytes | list[bytes]  # MessagePack, whole or in pieces
    is_base: bool
    least_deltas: int = 0  # the bytes that may follow a base, even one that is smaller


class SnapshotPlan(NamedTuple):
    """What to write, in this order."""

    chunks: list[Keyed]
    manifest: Keyed
    obsolete: list[bytes]


class SnapshotPlanner:
    def __init__(self, epoch: int, leftovers: Iterable[bytes] = ()) -> None:
        """The `leftovers` of earlier epochs become obsolete with the first snapshot."""
        self._epoch = epoch
        self._number = 0
        self._obsolete = list(leftovers)
        self._chunks: dict[str, range] = {}
        self._credit: dict[str, int] = {}  # bytes of deltas to go before a new base

    def wants_base(self, stream: str) -> bool:
        return self._credit.get(stream, 0) <= 0 or len(self._chunks[stream]) > _MOST_DELTAS

    def plan(self, segments: Mapping[str, SnapshotSegment], manifest: Manifest) -> SnapshotPlan:
        """Lay out the next snapshot, and number it. A stream with no segment stays as it is."""
        chunks: list[Keyed] = []
        obsolete, self._obsolete = self._obsolete, []
        for stream, segment in segments.items():
            held = self._chunks.get(stream, range(0))
            pieces = list(split_chunks(segment.data))
            chunks += [(_key(self._epoch, stream, n), p) for n, p in enumerate(pieces, held.stop)]
            size = size_of(segment.data)
            if segment.is_base:
                obsolete += [_key(self._epoch, stream, number) for number in held]
                self._credit[stream] = max(size, segment.least_deltas)
            else:
                self._credit[stream] -= size
            first = held.stop if segment.is_base else held.start
            self._chunks[stream] = range(first, held.stop + len(pieces))
        if self._number:
            obsolete.append(_key(self._epoch, _MANIFEST, self._number))
        self._number += 1
        streams = {stream: (held.start, held.stop) for stream, held in self._chunks.items()}
        manifest = replace(manifest, epoch=self._epoch, number=self._number, streams=streams)
        key = _key(self._epoch, _MANIFEST, self._number)
        return SnapshotPlan(chunks, (key, encode_manifest(manifest)), obsolete)


def size_of(data: bytes | list[bytes]) -> int:
    return len(data) if isinstance(data, bytes) else sum(map(len, data))


def split_chunks(data: bytes | list[bytes]) -> Iterator[bytes]:
    """Compress a chunk at a time, so that a large segment's chunks are never held twice."""
    compressor = zstandard.ZstdCompressor(level=1, write_checksum=True)
    chunker = compressor.chunker(size_of(data), _CHUNK_BYTES)
    pieces = [data] if isinstance(data, bytes) else data
    for start in range(0, len(pieces), _PIECES_AT_ONCE):
        for chunk in chunker.compress(b"".join(pieces[start : start + _PIECES_AT_ONCE])):
            yield _MORE + chunk
    *rest, last = chunker.finish()  # type: ignore[no-untyped-call]
    yield from (_MORE + chunk for chunk in rest)
    yield _LAST + last


def is_last_chunk(chunk: bytes) -> bool:
    return chunk[:1] == _LAST


def join_chunks(chunks: Iterable[bytes]) -> bytes:
    """Undo `split_chunks`, or raise ValueError."""
    try:
        return zstandard.decompress(b"".join(chunk[1:] for chunk in chunks))
    except zstandard.ZstdError as error:
        raise ValueError(error) from None


class SnapshotReader:
    """Follows one partition of `.state` or `.shares`, and holds its latest snapshot."""

    def __init__(self, streams: Iterable[str] = (*SHARED, *OWNERS)) -> None:
        self.manifest: Manifest | None = None
        self.epoch = -1  # the latest seen
        self.records: dict[bytes, bytes] = {}  # every live key; empty, unless in `streams`
        self._streams = tuple(streams)

    def take(self, offset: int, key: bytes | None, value: bytes | None) -> None:
        try:
            epoch, stream, _ = (key or b"").decode().split("/")
            written_in = offset if stream == CLAIM else int(epoch)
        except ValueError:
            return  # not ours
        assert key is not None
        if value is None:
            self.records.pop(key, None)
            return
        self.records[key] = value if stream in self._streams else b""
        self.epoch = max(self.epoch, written_in)
        if stream == _MANIFEST and written_in == self.epoch:
            self.manifest = decode_manifest(value)

    def stop_holding(self, stream: str) -> None:
        """Keep only the keys of this stream from now on."""
        self._streams = tuple(each for each in self._streams if each != stream)
        self.records |= {key: b"" for key in self.records if stream_of(key) == stream}

    def is_whole(self) -> bool:
        """False while catching up behind compaction, in which case a later manifest follows."""
        return self.manifest is not None and all(
            _key(self.manifest.epoch, stream, number) in self.records
            for stream in self._streams
            for number in range(*self.manifest.streams.get(stream, (0, 0)))
        )

    def marks(self) -> HighWaterMarks:
        if self.manifest is None:
            return HighWaterMarks()
        return self.manifest.inline_marks or next(self.segments(MARKS, HighWaterMarks))

    def forgotten(self) -> dict[bytes, int]:
        """Return when each user was last forgotten, by a hash of their id."""
        return next(self.segments(FORGOTTEN, dict[bytes, int]), {}) if self.manifest else {}

    def segments(self, stream: str, kind: Any, start: int = 0) -> Iterator[Any]:
        """Decode a stream's base and deltas as `kind`, leaving out the chunks before `start`."""
        assert self.manifest is not None
        first, stop = self.manifest.streams.get(stream, (0, 0))
        pieces: list[bytes] = []
        for number in range(max(first, start), stop):
            key = _key(self.manifest.epoch, stream, number)
            try:
                pieces.append(self.records[key])
                if is_last_chunk(pieces[-1]):
                    whole, pieces = pieces, []
                    yield msgspec.msgpack.decode(join_chunks(whole), type=kind)
            except (KeyError, ValueError):
                raise damaged(f"chunk {key.decode()} is missing or unreadable") from None
