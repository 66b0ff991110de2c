"""What the cells of a table's column mean: numbers, booleans, text, lists or objects.

A column has one type throughout. If most of its cells are numbers or booleans, one that is not is
an error, because as text the whole column would silently stop matching `where`.
"""

import ast
import csv
import json
import re
from collections import Counter
from contextlib import suppress
from typing import Any

import polars as pl

from evenhand.bandits.errors import InvalidInput
from evenhand.replay.datasets.table_features import BOOLEANS, ID_NAME
from evenhand.replay.tables import Table
from evenhand.replay.tables.numbers import NULLS, without_missing

_NUMBER = r"[+-]?(?:(?:0|[1-9][0-9]*)(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_IS_NUMBER = re.compile(_NUMBER).fullmatch
_BRACKETED = r"(?s)^(\[.*\]|\{.*\})$"
_BARE_VECTOR = rf"^{_NUMBER}([,; ]+{_NUMBER}){{7,}}$"
_PIPED = r"\S\|\S"  # with spaces around it, a bar is more often part of a title
_LONGEST_LIST = 32  # a longer list of numbers is an embedding


def read_cells(
    table: Table, column: str, is_typed: bool, as_text: bool, as_list: bool
) -> list[Any]:
    """Return a column's values, with None where a cell is empty.

    In a format that `is_typed`, text that looks like a number is still text.
    """
    is_code = as_text or column in table.codes or bool(ID_NAME.search(column))
    if (cells := table.frame[column]).dtype.is_nested():
        return _typed_lists(table, column, cells.list.drop_nulls().to_list(), is_code)
    if cells.dtype.is_numeric() and not is_code:
        return _plain(table.numbers(column))
    cells = without_missing(table.text(column), NULLS)
    written = without_missing(cells).drop_nulls()
    if as_list or (not as_text and _holds_lists(written)):
        lists = [cell and _parse_list(cell) for cell in without_missing(cells)]
        is_open = cells.str.contains(r"^[\[{]") & ~cells.str.contains(_BRACKETED)
        table.refuse(column, is_open, "opens a bracket and does not close it; is it cut short?")
        return _typed_lists(table, column, lists, is_code)
    if is_code or written.str.contains(r"^0\d+$").any():
        return (
            table.ids(column).to_list() if _is_mostly(written, r"^[\d.,eE+]+$") else cells.to_list()
        )

    remedy = f"correct it, empty it, or keep the column as text with --text {column!r}"
    truths = cells.str.to_lowercase().replace_strict(
        BOOLEANS, default=None, return_dtype=pl.Float64
    )
    if 2 * truths.count() > len(written):
        wrong = truths.is_null() & without_missing(cells).is_not_null()
        table.refuse(column, wrong, f"is not true or false like the others; {remedy}")
        return truths.cast(pl.Boolean).to_list()
    if not is_typed:
        values, unreadable = table.try_numbers(column)
        if 2 * values.count() > len(written) or written.is_empty():
            table.refuse(column, unreadable, f"is not a number like the others; {remedy}")
            return _plain(values)
    return cells.to_list()


def read_objects(table: Table, column: str) -> list[Any]:
    """Return what the cells that are in braces hold."""
    cells = table.frame[column]
    return [_parse_list(cell) for cell in cells if isinstance(cell, str) and cell[0] == "{"]


def read_vector(table: Table, columns: list[str]) -> list[Any]:
    """Return several columns of numbers as one list a row. It ends where its cells do."""
    frame = pl.DataFrame([table.numbers(column).alias(column) for column in columns])
    is_filled = frame.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
    for cells in frame:
        problem = "is missing from a list of numbers that the row has the rest of"
        table.refuse(cells.name, cells.is_null() & is_filled, problem)
    return [None if row[0] is None else list(row) for row in frame.iter_rows()]


def split_list(text: str) -> list[str]:
    """Split on bars if there are any, or else on semicolons, or else on commas.

    >>> split_list('red, "dark, warm"'), split_list("red, dark|blue")
    (['red', 'dark, warm'], ['red, dark', 'blue'])
    """
    separator = next((each for each in "|;" if each in text), ",")
    items = text.split(separator)
    if '"' in text:
        with suppress(csv.Error):
            items = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
    return list(filter(None, map(str.strip, items)))


def _is_mostly(cells: pl.Series, pattern: str) -> bool:
    return 2 * int(cells.str.contains(pattern).sum()) > len(cells)


def _holds_lists(written: pl.Series) -> bool:
    if _is_mostly(written, _BRACKETED) or _is_mostly(written, _BARE_VECTOR):
        return True
    return bool(written.str.contains(_PIPED).any())


def _parse_list(cell: str) -> Any:
    """Read a list or an object as JSON, Python, numpy or PostgreSQL writes it, or a bare list."""
    if re.match(_BRACKETED, cell):
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
        if "'" in cell:
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                value = ast.literal_eval(re.sub(r"'\s+'", "', '", cell))  # numpy writes no commas
                return sorted(value) if isinstance(value, set) else value
        cell = cell[1:-1]
    words = re.split(r"[\s,;]+", cell.strip())
    is_numbers = all(_IS_NUMBER(word) or word == "..." for word in words)
    return words if is_numbers and ";" not in cell else split_list(cell)


def _typed_lists(table: Table, column: str, lists: list[Any], is_code: bool) -> list[Any]:
    """Make every item a number if all are, and check that embeddings are whole."""
    rows = {row: items for row, items in enumerate(lists) if isinstance(items, list) and items}
    numbers = {} if is_code else {row: _as_numbers(items) for row, items in rows.items()}
    for row, items in rows.items():
        if "..." in items:
            problem = "was shortened with '...' when it was written; write it out in full"
            raise InvalidInput(f"{table.where(row)}: the list in column {column!r} {problem}")
    lengths = Counter(len(items) for items in numbers.values() if items)
    if lengths and (usual := lengths.most_common(1)[0][0]) > _LONGEST_LIST:
        for row, vector in numbers.items():
            if vector is None or len(vector) != usual:
                problem = f"does not hold {usual} numbers like the others"
                raise InvalidInput(f"{table.where(row)}: the list in column {column!r} {problem}")
    if not numbers or None in numbers.values():
        numbers = {row: [_as_item(item) for item in items] for row, items in rows.items()}
    return [numbers.get(row, value or None) for row, value in enumerate(lists)]


def _as_numbers(items: list[Any]) -> list[Any] | None:
    if set(map(type, items)) <= {int, float}:
        return items
    if all(isinstance(item, str) and _IS_NUMBER(item) for item in items):
        return list(map(float, items))
    return None


def _as_item(item: Any) -> Any:
    return str(item) if type(item) in (int, float) else item


def _plain(numbers: pl.Series) -> list[Any]:
    """Return whole numbers as integers, so that they print as they were written."""
    return [n if n is None or not n.is_integer() or abs(n) > 2**53 else int(n) for n in numbers]
