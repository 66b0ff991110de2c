"""Reading a log of lines a line at a time, as often as is needed."""

import codecs
import os
import re
from collections.abc import Generator, Iterator
from contextlib import closing
from io import IncrementalNewlineDecoder
from pathlib import Path

from evenhand.bandits.errors import InvalidInput
from evenhand.replay.logs.vw_text import is_vw_text
from evenhand.replay.tables.decoding import decompressed, read_errors

_CHUNK_BYTES = 1 << 20
_JSON_LINES = re.compile(r"\s*(\[.*\][ \t]*\n\s*)*\{[^\0]")  # DSJSON may start with a checkpoint


def has_lines(start: str) -> bool:
    """Say whether text that starts so is JSON Lines, or Vowpal Wabbit's."""
    start = start[: 1 << 20]
    return bool(_JSON_LINES.match(start)) or is_vw_text(start.split("\n"))


def can_stream(path: Path) -> bool:
    """Say whether this is a plain file, not a pipe, that `has_lines` in UTF-8."""
    if not path.is_file():
        return False
    with closing(_texts(path)) as texts:
        try:
            if not has_lines(next(filter(str.strip, texts), "")):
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
    for chunk in _chunks(path):
        yield decoder.decode(chunk).replace("\ufeff", "")
    yield decoder.decode(b"", final=True)


def _chunks(path: Path) -> Iterator[bytes]:
    # By its descriptor, since the library would go by a name's extension before the content.
    with (
        read_errors(path),
        os.fdopen(os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0)), "rb") as raw,
        decompressed(raw) as file,
    ):
        while chunk := file.read(_CHUNK_BYTES):
            yield chunk
