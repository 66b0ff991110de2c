"""Text with a separator between fields: CSV, TSV and their kin."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

import polars as pl

from evenhand.bandits.errors import InvalidInput
from evenhand.replay.tables.grid import TITLE_ROWS, count_names, from_grid
from evenhand.replay.tables.table import Table

# On a tie the earlier wins: a comma is the likeliest to be part of a value.
_SEPARATORS = ("\t", ";", "|", ",")
_UNIT_SEPARATOR = "\x1f"
_LINES_SAMPLED = 200


def read_delimited(path: Path, text: str, expect: Collection[str], header: bool | None) -> Table:
    if declared := re.match(r'(?i)"?sep=(.)"?\n', text):  # Excel's own hint
        separator, text = declared[1], text[declared.end() - 1 :]
    else:
        if re.match(r"\w+::\w+::", text):  # the larger MovieLens sets
            text = text.replace("::", "\t")
        separator = _guess_separator(text, expect)

    places, fields = _split(path, text, separator)
    widths = fields.list.len()
    # One column past the usual is enough to show that a later line is too long.
    width = max(widths.head(_LINES_SAMPLED).to_list() + widths.mode().to_list(), default=0) + 1
    cells = fields.to_frame().select(
        pl.first().list.get(index, null_on_oob=True).alias(str(index)) for index in range(width)
    )
    table = from_grid(path, cells, places, "line", expect, header, widths)
    return replace(table, separator=separator)


def _split(path: Path, text: str, separator: str) -> tuple[pl.Series, pl.Series]:
    """Return each record's line number and its list of fields."""
    if '"' in text or separator == " ":
        try:
            schema = {"line": pl.Int64, "text": pl.String}
            rows = pl.DataFrame(list(_unquoted(path, text, separator)), schema, orient="row")
            return rows["line"], rows["text"].str.split(_UNIT_SEPARATOR)
        except InvalidInput:
            if separator != "\t":  # plain TSV has no quoting: a quote is just a character
                raise
    # With nothing quoted, splitting is exact, and several times as fast.
    fields = pl.Series([text]).str.split("\n")[0].str.split(separator)
    return pl.int_range(1, len(fields) + 1, eager=True), fields


def _guess_separator(text: str, expect: Collection[str]) -> str:
    """Pick the separator that cuts the most lines into the same number of fields."""
    sample = list(islice(filter(str.strip, _lines(text)), _LINES_SAMPLED))

    def cut(separator: str) -> Iterator[list[str]]:
        rows = csv.reader(sample, delimiter=separator, skipinitialspace=True)
        with suppress(csv.Error):
            yield from (row for row in rows if len(row) > 1)

    def lines_agreeing(separator: str) -> int:
        return max(Counter(map(len, cut(separator))).values(), default=0)

    def merit(separator: str) -> int:
        """An expected name outweighs the commas of a title, which side with decimal commas."""
        has_name = any(count_names(row, expect) for row in islice(cut(separator), TITLE_ROWS))
        return lines_agreeing(separator) + TITLE_ROWS * has_name

    best = max(_SEPARATORS, key=merit)
    spaced = lines_agreeing(" ") == len(sample) > 2 * lines_agreeing(best)
    return " " if spaced else best if lines_agreeing(best) else ","


def _unquoted(path: Path, text: str, separator: str) -> Iterator[tuple[int, str]]:
    """Yield each record's first line, and its fields joined by a character that no one types."""
    reader = csv.reader(_lines(text), delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for fields in reader:
            yield line, _UNIT_SEPARATOR.join(fields)
            line = reader.line_num + 1
    except csv.Error as error:
        raise InvalidInput(
            f"{path}, line {line}: a quoted value is not closed properly ({error}); "
            'a quote inside one is written ""'
        ) from error


def _lines(text: str) -> Iterator[str]:
    return (match[0] for match in re.finditer(r".*\n|.+", text))
