"""From a path to bytes, undoing any compression, and from bytes to text."""

import bz2
import codecs
import gzip
import lzma
import re
import zlib
from collections.abc import Callable
from io import BytesIO
from pathlib import Path, PurePosixPath
from zipfile import BadZipFile, ZipFile

import zstandard

from evenhand.bandits.errors import InvalidInput
from evenhand.replay.tables.workbook import is_workbook

# UTF-32 comes first, as its little-endian mark starts with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_UTF8_LETTER = re.compile(rb"[\xc3-\xc5][\x80-\xbf]|\xe2\x80[\x80-\xbf]")
_NOT_WESTERN = re.compile(rb"[\x80-\xff]{4}|[\x81\x8d\x8f\x90\x9d]")
_BINARY = re.compile(r"[\x01-\x08\x0e-\x19]")


def read_bytes(path: Path) -> bytes:
    """Return a file's content, decompressed."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from error
    try:
        for signature, unpack in _COMPRESSIONS.items():
            if re.match(signature, content) and not is_workbook(content):
                content = unpack(content)
    except _UNPACK_ERRORS as error:
        raise InvalidInput(f"cannot unpack {path}: {error}") from error
    if content[257:262] == b"ustar":
        raise InvalidInput(f"{path} is a tar archive; unpack it and name the table inside")
    return content


def decode(path: Path, content: bytes) -> tuple[str, list[str]]:
    """Return the text with plain line ends, and a note if its encoding was a guess."""
    encoding, notes = _unicode_encoding(content), []
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        if encoding != "utf-8" or _UTF8_LETTER.search(content) or _NOT_WESTERN.search(content):
            line = content.count(b"\n", 0, error.start) + 1
            raise InvalidInput(
                f"{path}, line {line}: not {encoding.upper()}, and the file is not Latin-1 text "
                "either; save it as CSV in UTF-8"
            ) from error
        text = content.decode("cp1252")
        notes.append(f"{path.name} is not UTF-8; read it as Latin-1 (Windows-1252).")
    if _BINARY.search(text, 0, 4096):
        raise InvalidInput(f"{path} is not CSV, TSV, JSON Lines, Parquet or a workbook")
    text = text.replace("\ufeff", "").removesuffix("\x1a")  # marks also sit inside joined files
    return text.replace("\r\n", "\n").replace("\r", "\n"), notes


def _unicode_encoding(content: bytes) -> str:
    for mark, encoding in _MARKS.items():
        if content.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows in the zero byte beside each digit and separator.
    even, odd = content[0:1000:2], content[1:1000:2]
    if odd.count(0) > len(odd) / 4 > even.count(0):
        return "utf-16-le"
    if even.count(0) > len(even) / 4 > odd.count(0):
        return "utf-16-be"
    return "utf-8"


def _unzip(content: bytes) -> bytes:
    with ZipFile(BytesIO(content)) as archive:
        names = [
            entry.filename
            for entry in archive.infolist()
            if not entry.is_dir() and not PurePosixPath(entry.filename).name.startswith(".")
        ]
        if len(names) != 1:
            raise ValueError(f"it holds {len(names)} files; unzip it and name the table inside")
        return archive.read(names[0])


def _unzstd(content: bytes) -> bytes:
    frames = []
    while content:
        stream = zstandard.ZstdDecompressor().decompressobj()
        frames.append(stream.decompress(content))
        if not stream.eof:
            raise EOFError("the file is cut short")
        content = stream.unused_data
    return b"".join(frames)


_COMPRESSIONS: dict[bytes, Callable[[bytes], bytes]] = {
    rb"PK\x03\x04": _unzip,
    rb"\x1f\x8b": gzip.decompress,
    rb"BZh\d": bz2.decompress,
    rb"\xfd7zXZ": lzma.decompress,
    rb"\x28\xb5\x2f\xfd": _unzstd,
}
_UNPACK_ERRORS = (
    *(OSError, EOFError, ValueError, RuntimeError),  # the last for a zip with a password
    *(BadZipFile, zlib.error, lzma.LZMAError, zstandard.ZstdError),
)
