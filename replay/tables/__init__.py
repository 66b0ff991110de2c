"""The one reader of people's tables: CSV and its kin, JSON Lines, Parquet and workbooks.

The content decides the format, not the file's name. Whatever is skipped or assumed goes in the
table's notes, and whatever could be read in two ways is refused.
"""

from collections.abc import Collection
from pathlib import Path

from evenhand.bandits.errors import InvalidInput
from evenhand.replay.tables.decoding import decode, read_bytes
from evenhand.replay.tables.delimited import read_delimited
from evenhand.replay.tables.recbole import with_declared_types
from evenhand.replay.tables.records import is_json, is_parquet, read_json, read_parquet
from evenhand.replay.tables.table import Table
from evenhand.replay.tables.workbook import is_workbook, read_workbook

__all__ = ["Table", "read_table"]


def read_table(
    path: Path,
    expect: Collection[str] = (),
    content: bytes | None = None,
    header: bool | None = None,
) -> Table:
    """Read a table of at least one row, compressed or not.

    `expect` lists column names that the caller will look for. They are not required, but help to
    tell the header from a title above it, and the sheet of data from a sheet of notes. `content`
    is what `read_bytes` gave, if it has been called: a pipe can be read only once. `header` says
    whether the table has one, if the user has said so.
    """
    content = read_bytes(path) if content is None else content
    if is_parquet(content):
        table = read_parquet(path, content)
    elif is_workbook(content):
        table = with_declared_types(read_workbook(path, content, expect, header))
    else:
        text, notes = decode(path, content)
        del content
        if is_json(text) or {".jsonl", ".ndjson"} & set(map(str.lower, path.suffixes)):
            table = read_json(path, text)
        else:
            table = with_declared_types(read_delimited(path, text, expect, header))
        table.notes[:0] = notes
    if not len(table):
        raise InvalidInput(f"{path} has no rows of data")
    return table
