"""Spreadsheets: xlsx, xls and ods."""

from collections.abc import Collection
from io import BytesIO
from pathlib import Path
from zipfile import ZipFile, is_zipfile

import fastexcel
import polars as pl

from evenhand.bandits.errors import InvalidInput
from evenhand.replay.tables.grid import count_names, from_grid
from evenhand.replay.tables.table import Table

_ROWS_SEARCHED = 50


def is_workbook(content: bytes) -> bool:
    if content.startswith(b"PK") and is_zipfile(BytesIO(content)):
        return bool({"[Content_Types].xml", "mimetype"} & set(ZipFile(BytesIO(content)).namelist()))
    return content.startswith(b"\xd0\xcf\x11\xe0")


def read_workbook(
    path: Path, content: bytes, expect: Collection[str], header: bool | None
) -> Table:
    """Read the sheet with the most expected columns; among equals, the largest."""
    try:
        workbook = fastexcel.read_excel(content)
        sheets = {
            name: workbook.load_sheet(
                name, header_row=None, skip_rows=0, dtypes="string"
            ).to_polars()
            for name in workbook.sheet_names
        }
    except fastexcel.FastExcelError as error:
        cause = str(error).splitlines()[0]
        raise InvalidInput(f"cannot read the workbook {path}: {cause}") from error
    sheets = {name: cells for name, cells in sheets.items() if not cells.is_empty()}
    if not sheets:
        raise InvalidInput(f"{path} has no rows of data")

    def promise(name: str) -> tuple[int, int]:
        cells = sheets[name]
        found = max(count_names(row, expect) for row in cells.head(_ROWS_SEARCHED).rows())
        return found, cells.height * cells.width

    chosen = max(sheets, key=promise)
    cells = sheets.pop(chosen)
    places = pl.int_range(1, len(cells) + 1, eager=True)
    table = from_grid(path, cells, places, "row", expect, header)
    if sheets:
        table.notes.insert(0, f"Read the sheet {chosen!r}, and not {', '.join(map(repr, sheets))}.")
    return table
