"""A table that has been read: finding its columns, and taking them as text, ids or numbers."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from unicodedata import normalize

import polars as pl

from evenhand.bandits.errors import InvalidInput, unknown
from evenhand.replay.tables import numbers
from evenhand.replay.tables.numbers import COMMA, POINT

TYPE_SUFFIX = re.compile(r"(?i):(token|float)(_seq)?$")  # of RecBole's names
_LONGEST_ID = 256
_PADDING = " \t\n\r\0\u200b\u3000"
_ROWS_SAMPLED = 10_000


@dataclass(frozen=True, eq=False)
class Table:
    """Named columns, and where in the file each row came from.

    Attributes
    ----------
    frame
        Trimmed text, with null for an empty cell. A column is numeric, or a list of text, only
        where the format itself says so. Take values through `text`, `ids` and `numbers`.
    places, unit
        Each row's position in the file, and the word for it: line, row or record.
    has_header
        If false, the columns are named 1, 2, 3 and so on.
    separator
        Of the fields. Any but a comma leaves open that the writer uses decimal commas.
    codes
        The columns that the file declares to be names, even where they hold digits.
    notes
        What was skipped or assumed, a sentence each.
    """

    path: Path
    frame: pl.DataFrame
    places: pl.Series
    unit: str
    has_header: bool = True
    separator: str = COMMA
    codes: Collection[str] = ()
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.frame)

    def where(self, row: int) -> str:
        return f"{self.path}, {self.unit} {self.places[row]}"

    def filter(self, keep: pl.Series) -> "Table":
        return replace(self, frame=self.frame.filter(keep), places=self.places.filter(keep))

    def find(self, *names: str) -> str | None:
        """Return the column with the first of these names, in any case and punctuation."""
        for name in names:
            for key in (fold, loosely):
                matches = [column for column in self.frame.columns if key(column) == key(name)]
                if len(matches) == 1:
                    return matches[0]
        return None

    def column(self, name: str) -> str:
        """Return the column with this name, which must exist."""
        if found := self.find(name):
            return found
        hint = "" if self.has_header else " (it has no header, so its columns go by number)"
        if self.has_header and name.isdecimal():
            hint = " (columns go by number only if the file has no header)"
        raise InvalidInput(f"{self.path}: {unknown('column', name, self.frame.columns)}{hint}")

    def text(self, column: str) -> pl.Series:
        cells = self.frame[column]
        if cells.dtype.is_nested():
            raise InvalidInput(f"{self.path}: column {column!r} holds lists, not single values")
        return cells.cast(pl.String)

    def ids(self, column: str) -> pl.Series:
        """Return a column as ids. 7, "7" and 7.0 are all "7", but "007" stays as it is."""
        cells = self.text(column)
        if (integers := numbers.integer_ids(cells)) is not None:
            return integers
        rounded = cells.str.contains(r"^[0-9][.,][0-9]+[eE]\+[1-9][0-9]$")
        self.refuse(column, rounded, "is an id rounded by a spreadsheet; export ids as text")
        too_long = cells.str.len_chars() > _LONGEST_ID
        self.refuse(column, too_long, f"is longer than the {_LONGEST_ID} characters of an id")
        return numbers.without_missing(cells, numbers.NULLS)

    def numbers(self, column: str) -> pl.Series:
        """Return a column as finite numbers, with null where a value is missing."""
        values, unreadable = self.try_numbers(column)
        self.refuse(column, unreadable, "is not a number like the others; correct it or empty it")
        return values

    def try_numbers(self, column: str) -> tuple[pl.Series, pl.Series]:
        """Return a column as numbers, and which of its cells hold something else."""
        if self.frame[column].dtype.is_numeric():
            values = self.frame[column].cast(pl.Float64).fill_nan(None)
            infinite = values.is_infinite().fill_null(False)
            return values.set(infinite, None), infinite
        cells = self.text(column)
        if (plain := numbers.plain(cells)) is not None:
            return plain, pl.repeat(False, len(cells), eager=True)
        cells = numbers.bare(cells)
        readings = {mark: numbers.parse(cells, mark) for mark in (POINT, COMMA)}
        point, comma = readings.values()
        differ = point != comma
        if point.count() == comma.count() == cells.count() and differ.any():
            values = readings[self._settle_mark(column, differ)]
        else:
            values = comma if comma.count() > point.count() else point
        return values, values.is_null() & cells.is_not_null()

    def refuse(self, column: str, wrong: pl.Series, problem: str) -> None:
        """Raise an error that names the first wrong cell, if there is one."""
        if wrong.any():
            row = wrong.arg_true()[0]
            value = self.frame[column][row]
            cell = "an empty cell" if value is None else repr(str(value)[:60])
            raise InvalidInput(f"{self.where(row)}: {cell} in column {column!r} {problem}")

    def _settle_mark(self, column: str, differ: pl.Series) -> str:
        """Decide from the other columns whether `1.234` or `1,234` is near 1 or near 1,000."""
        points = numbers.bare(self.text(column)).str.contains(POINT, literal=True)
        # Between tabs, `950` beside `1.234` may well come from a German spreadsheet.
        usual = points.any() if self.separator == COMMA else points.all() and self.separator != ";"
        marks = self._proven_marks | {POINT} if usual else self._proven_marks
        if len(marks) != 1:
            problem = "could hold decimals or thousands; write it without thousands separators"
            self.refuse(column, differ, f"{problem}, or with one more decimal place")
        return next(iter(marks))

    @cached_property
    def _proven_marks(self) -> set[str]:
        sample = self.frame.head(_ROWS_SAMPLED).select(pl.col(pl.String))
        return {mark for cells in sample if (mark := numbers.proven_mark(cells))}


def fold(name: str) -> str:
    return normalize("NFC", name).strip().casefold()


def loosely(name: str) -> str:
    """Make `User ID`, `user_id`, `userId` and `user_id:token` equal."""
    return re.sub(r"[\s_.-]+", "", TYPE_SUFFIX.sub("", fold(name)))


def tidy(cells: pl.Expr) -> pl.Expr:
    """Trim text, undo the differences that no one can see, and make an empty cell null."""
    spaced = cells.str.replace_all("[\xa0\u2009\u202f]", " ")
    return spaced.str.strip_chars(_PADDING).str.normalize("NFC").replace("", None)


def check_names(path: Path, names: Iterable[str]) -> None:
    for name, count in Counter(map(fold, names)).items():
        if count > 1:
            raise InvalidInput(f"{path} has {count} columns named {name!r}; rename all but one")
        if name.startswith("^") and name.endswith("$"):  # polars takes such a name as a pattern
            raise InvalidInput(f"{path}: a column named like {name!r} cannot be read; rename it")
