"""Reading a file of JSON Lines a line at a time, as often as is needed."""

import bz2
import codecs
import gzip
import lzma
import re
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import partial
from io import IncrementalNewlineDecoder
from pathlib import Path
from typing import Any

import zstandard

from evenhand.bandits.errors import InvalidInput

_CHUNK_BYTES = 1 << 20
_ZSTD_CHUNK_BYTES = 1 << 10  # of input, and a log that lists its arms shrinks a thousandfold
_ZSTD = b"\x28\xb5\x2f\xfd"
_OPENERS: dict[bytes, Callable[..., Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    b"": open,
}


def can_stream(path: Path) -> bool:
    """Say whether this is a plain file, not a pipe, that holds JSON Lines in UTF-8."""
    if not path.is_file():
        return False
    with closing(_texts(path)) as texts:
        try:
            start = next(filter(str.strip, texts), "")
            if not re.match(r"\s*\{[^\0]", start):
                return False
            for _ in texts:
                pass
        except UnicodeDecodeError:
            return False
    return True


def read_lines(path: Path) -> Iterator[str]:
    """Yield the lines of a file that `can_stream`, without their ends."""
    unfinished = ""
    try:
        for text in _texts(path):
            *lines, unfinished = (unfinished + text).split("\n")
            yield from lines
    except UnicodeDecodeError:
        raise InvalidInput(f"{path} changed while it was being read") from None
    yield unfinished.removesuffix("\x1a")


def _texts(path: Path) -> Generator[str, None, None]:
    """Decode as `tables.decoding.decode` does, a piece at a time."""
    decoder = IncrementalNewlineDecoder(codecs.getincrementaldecoder("utf-8")(), translate=True)
    try:
        for chunk in _chunks(path):
            yield decoder.decode(chunk).replace("\ufeff", "")
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zstandard.ZstdError) as error:
        if cause := getattr(error, "strerror", None):
            raise InvalidInput(f"cannot read {path}: {cause}") from error
        raise InvalidInput(f"cannot unpack {path}: {error}") from error
    yield decoder.decode(b"", final=True)


def _chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        start = file.read(8)
    if start.startswith(_ZSTD):
        yield from _zstd_chunks(path)
        return
    opener = next(each for signature, each in _OPENERS.items() if re.match(signature, start))
    with opener(path, "rb") as file:
        yield from iter(partial(file.read, _CHUNK_BYTES), b"")


def _zstd_chunks(path: Path) -> Iterator[bytes]:
    """The library's own stream does not notice a file that is cut short."""
    frame = None
    with path.open("rb") as file:
        for packed in iter(partial(file.read, _ZSTD_CHUNK_BYTES), b""):
            while packed:
                frame = frame or zstandard.ZstdDecompressor().decompressobj()
                yield frame.decompress(packed)
                packed, frame = (frame.unused_data, None) if frame.eof else (b"", frame)
    if frame:
        raise EOFError("the file is cut short")
