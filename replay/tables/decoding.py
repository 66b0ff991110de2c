"""From a path to bytes, undoing any compression, and from bytes to text."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path, PurePosixPath
from typing import BinaryIO
from zipfile import ZipFile

import chardet
from xopen import xopen

from evenhand.bandits.errors import InvalidInput
from evenhand.replay.tables.workbook import is_workbook

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_BINARY = re.compile(r"[\x01-\x08\x0e-\x19]")
_FENCED = re.compile(r"(?s)```\w*(\n.*\n)```\s*")  # as copied from Markdown
_ACCENTED = re.compile(r"[^\0-\x7f]\w{0,20}")


def read_bytes(path: Path) -> bytes:
    """Return a file's content, decompressed."""
    with read_errors(path):
        content = path.read_bytes()
        if content.startswith(b"PK\x03\x04") and not is_workbook(content):
            content = _only_member(content)
        with decompressed(BytesIO(content)) as file:
            content = file.read()
    if content[257:262] == b"ustar":
        raise InvalidInput(f"{path} is a tar archive; unpack it and name the table inside")
    return content


def decompressed(file: BinaryIO) -> BinaryIO:
    """Undo gzip, bzip2, xz or zstd, with no helper process."""
    return xopen(file, "rb", threads=0)


@contextmanager
def read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # each codec has errors of its own, which differ by platform
        if cause := getattr(error, "strerror", None):
            raise InvalidInput(f"cannot read {path}: {cause}") from error
        cause = "the file is cut short" if isinstance(error, EOFError) else error
        raise InvalidInput(f"cannot unpack {path}: {cause}") from error


def decode(path: Path, content: bytes) -> tuple[str, list[str]]:
    """Return the text with plain line ends, and a note if its encoding was a guess."""
    # chardet forgives a last character that is cut short, so a final "é" would pass for UTF-8.
    sample = content + content[:64]
    found = chardet.detect(
        sample, include_encodings=_ENCODINGS, max_bytes=len(sample) + 1, compat_names=False
    )
    del sample
    encoding = found["encoding"] or "cp1252"  # none is named if control characters abound
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InvalidInput(
            f"{path}, line {line}: not UTF-8, UTF-16, UTF-32 or Latin-1 text; "
            "save it as CSV in UTF-8"
        ) from error
    if _BINARY.search(text, 0, 4096):
        raise InvalidInput(f"{path} is not CSV, TSV, JSON Lines, Parquet or a workbook")
    text = text.replace("\ufeff", "").removesuffix("\x1a")  # marks also sit inside joined files
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if fenced := _FENCED.fullmatch(text):
        text = fenced[1]
    return text, _note_guess(path, text) if encoding == "cp1252" else []


def _note_guess(path: Path, text: str) -> list[str]:
    """Nearly any bytes are valid Windows-1252, so show a word by which to judge the guess."""
    if not (found := _ACCENTED.search(text)):
        return []
    before = re.split(r"\W", text[max(0, found.start() - 20) : found.start()])[-1]
    line = text.count("\n", 0, found.start()) + 1
    return [
        f"{path.name} is not UTF-8; read it as Latin-1 (Windows-1252), in which line {line} has "
        f"{before + found[0]!r}. If that is wrong, save the file as UTF-8."
    ]


def _only_member(content: bytes) -> bytes:
    with ZipFile(BytesIO(content)) as archive:
        names = [
            entry.filename
            for entry in archive.infolist()
            if not entry.is_dir() and not PurePosixPath(entry.filename).name.startswith(".")
        ]
        if len(names) != 1:
            raise ValueError(f"it holds {len(names)} files; unzip it and name the table inside")
        return archive.read(names[0])
