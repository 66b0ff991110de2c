"""Find the table in a grid of text cells: below any title, and above any totals."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from statistics import median_high

import polars as pl

from evenhand.bandits.errors import InvalidInput
from evenhand.replay.tables.numbers import NULLS, is_number
from evenhand.replay.tables.table import Table, check_names, loosely, tidy

Row = Sequence[str | None]

_ROWS_SAMPLED = 200
TITLE_ROWS = 20
_TOTAL = r"((grand |sub)?(totals?|totale|totaal|totaux)|sum|summe|somme|gesamt|合计|合計)"


def from_grid(
    path: Path,
    cells: pl.DataFrame,
    places: pl.Series,
    unit: str,
    expect: Collection[str],
    says_header: bool | None,
    widths: pl.Series | None = None,
) -> Table:
    """Name the columns and keep the rows of data. `widths` counts each line's fields, if any."""
    cells = cells.select(tidy(pl.all()))
    filled = cells.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
    grid = Table(path, cells, places, unit).filter(filled)
    if not len(grid):
        return grid
    rows = grid.frame.head(_ROWS_SAMPLED).rows()
    start, has_header = _find_start(rows, expect)
    if says_header is False:  # only a title, which fills one cell, is not data
        start = next((index for index, row in enumerate(rows) if sum(map(bool, row)) > 1), 0)
    has_header = has_header if says_header is None else says_header
    header = rows[start] if has_header else [None] * cells.width
    notes = []
    if start:
        title = next(filter(None, rows[0]))[:40]
        notes.append(f"Skipped what stands above {unit} {grid.places[start]} ({title!r}).")
    if not has_header:
        notes.append(f"{path.name} has no header, so its columns go by number.")

    table = grid.filter(pl.int_range(len(grid), eager=True) >= start + has_header)
    if has_header:
        table = _without_units(_without_repeats(table, header, notes), notes)
    table = _without_total(table, notes)
    if widths is not None and len(table):
        kept = places.is_in(table.places.implode())
        _check_widths(table, widths.filter(kept), header, widths.filter(filled)[start])
    if has_header and says_header is None and not _has_own_name(table, header, expect):
        _check_header(table, header, f"{unit} {grid.places[start]}", notes)

    unnamed = "column {}" if has_header else "{}"
    named = {
        column.name: " ".join(name.split()) if name else unnamed.format(index)
        for index, (column, name) in enumerate(zip(table.frame, header, strict=True), 1)
        if name or column.count()
    }
    check_names(path, named.values())
    frame = pl.DataFrame([table.frame[old].alias(new) for old, new in named.items()])
    return Table(path, frame, table.places, unit, has_header, notes=notes)


def count_names(row: Row, expect: Collection[str]) -> int:
    """Count the expected column names in a row."""
    wanted = {loosely(name) for name in expect if not is_number(name)}
    return len(wanted & {loosely(cell) for cell in row if cell})


def _find_start(rows: Sequence[Row], expect: Collection[str]) -> tuple[int, bool]:
    """Return the table's first row, and whether it is a header."""
    # The first column does not count: a title fills it, and a header often leaves it unnamed.
    first = min(next(index for index, cell in enumerate(row) if cell) for row in rows)
    sizes = [sum(map(bool, row[first + 1 :])) for row in rows]
    usual = median_high(sizes)
    start = next(index for index, size in enumerate(sizes) if size >= usual)

    # Names that the caller expects also reveal a header with gaps, or one below a wide title.
    candidates = [index for index in range(start + 1) if sizes[index] >= usual / 2]
    for index in range(start + 1, min(start + TITLE_ROWS, len(rows) - 1)):
        stands_out = sizes[index] > sizes[start] or _numeric_columns(rows[index + 1])
        if stands_out and not _numeric_columns(rows[index]):
            candidates.append(index)
    found = {index: count_names(rows[index], expect) for index in candidates}
    best = max(found, key=lambda index: (found[index], sizes[index]))
    if found[best]:
        return best, True
    if _is_data(rows[start], rows[start + 1 : start + 6]):
        return next(index for index, row in enumerate(rows) if _numeric_columns(row)), False
    return start, True


def _is_data(row: Row, below: Sequence[Row]) -> bool:
    """Say whether a row holds numbers wherever the rows below it do."""
    names = list(filter(None, row))
    if names == list(map(str, range(len(names)))):  # the header that pandas gives by default
        return False
    numeric = _numeric_columns(row)
    always_numeric = set(range(len(row))).intersection(*map(_numeric_columns, below))
    words = (row[index] for index in always_numeric - numeric)
    return bool(numeric) and all(re.match(rf"{NULLS}|^[Nn]/[Aa]$", word) for word in words if word)


def _numeric_columns(row: Row) -> set[int]:
    return {index for index, cell in enumerate(row) if cell and is_number(cell)}


def _has_own_name(table: Table, header: Row, expect: Collection[str]) -> bool:
    """Say whether the header has an expected name that is not also a value in its column."""
    columns = zip(header, table.frame, strict=True)
    return any(count_names([name], expect) and not (cells == name).any() for name, cells in columns)


def _check_header(table: Table, header: Row, place: str, notes: list[str]) -> None:
    """Doubt a header whose names are also values of their columns, as a row's would be."""
    names = [(name, cells) for name, cells in zip(header, table.frame, strict=True) if name]
    recurring = [name for name, cells in names if (cells == name).any()]
    if not recurring:
        return
    doubt = f"{recurring[0]!r} is also a value in its column"
    remedy = "If it is data, give --no-header"
    # Numbers are a header only if they count up from 0, as pandas writes them.
    if 2 * len(recurring) > len(names) and not all(is_number(name) for name, _ in names):
        raise InvalidInput(
            f"{table.path}, {place} could be a header or a row of data, since {doubt}. {remedy} "
            "and name the columns 1, 2, 3 and so on, or put names above it. If not, give --header"
        )
    notes.append(f"Took {place} of {table.path.name} as the header, though {doubt}. {remedy}.")


def _without_repeats(table: Table, header: Row, notes: list[str]) -> Table:
    """Drop copies of the header, which files joined end to end hold."""
    same = (pl.nth(index).eq_missing(name) for index, name in enumerate(header) if name)
    repeats = table.frame.select(pl.all_horizontal(same)).to_series()
    if not repeats.any() or all(is_number(name) for name in header if name):
        return table
    notes.append(f"Skipped the header where it recurs, first on {_first(table, repeats)}.")
    return table.filter(~repeats)


def _without_units(table: Table, notes: list[str]) -> Table:
    """Drop a row just below the header that holds only dashes and signs such as `$`."""
    row = table.frame.row(0) if len(table) > 1 else ()
    # A sign alone in the first column may be an id.
    if not any(row[1:]) or not all(re.fullmatch(r"[-–—=%$€£¥₹]+", cell) for cell in row if cell):
        return table
    notes.append(f"Skipped the dashes or units on {table.unit} {table.places[0]}.")
    return table.filter(table.places != table.places[0])


def _without_total(table: Table, notes: list[str]) -> Table:
    """Drop a last row that opens with a word for "total" found nowhere else in its column."""
    column = next((cells for cells in table.frame if len(cells) and cells[-1]), None)
    if column is None or not column.tail(1).str.contains(f"(?i)^{_TOTAL} ?(:|$)").item():
        return table
    total = column.eq_missing(column[-1])
    if total.sum() > 1:
        return table
    notes.append(f"Skipped the totals on {_first(table, total)}.")
    return table.filter(~total)


def _check_widths(table: Table, widths: pl.Series, header: Row, header_width: int) -> None:
    """Refuse a line whose fields may have slipped into other columns."""
    named = max((index for index, name in enumerate(header, 1) if name), default=0)
    usual = widths.mode().min()
    assert isinstance(usual, int)
    # Either the header or every line may end in a spare separator.
    spilt = named and any(cells.count() for cells in table.frame[:, header_width:])
    expected = header_width if usual < named or spilt else usual
    if (wrong := widths != expected).any():
        row = wrong.arg_true()[0]
        cause = "is a separator in a value not quoted?"
        if widths[row] < expected:
            cause = "is it cut short, or not part of the table?"
        raise InvalidInput(
            f"{table.where(row)}: expected {expected} fields and found {widths[row]}; {cause}"
        )


def _first(table: Table, rows: pl.Series) -> str:
    return f"{table.unit} {table.places.filter(rows)[0]}"
