"""Numbers as people write them: `1,234.5`, `1.234,5`, `1 234,5`, `$12`, `4%`, `n/a`."""

import re
from unicodedata import normalize

import polars as pl

POINT, COMMA = ".", ","

# What programs write for "no value" is never meant as a name, unlike `NA`, `None` or `-`.
NULLS = r"^(NULL|null|\\N|NaN|nan|<NA>|#N/[A-Z]|#NV|#[A-Z/0]+[!?])$"
_MISSING = rf"(?i){NULLS}|^(na|n/a|n\.a\.|none|\?|\.|-+|–|—|#+)$"
_CURRENCY = r"[$€£¥₹]"


def _pattern(mark: str) -> str:
    group = f"[{COMMA if mark == POINT else POINT} '’]"
    whole = rf"([0-9]+|[1-9][0-9]{{0,2}}({group}[0-9]{{3}})+)"
    return rf"^[+-]?({whole}([{mark}][0-9]*)?|[{mark}][0-9]+)([eE][+-]?[0-9]+)?$"


_PATTERNS = {mark: _pattern(mark) for mark in (POINT, COMMA)}


def is_number(cell: str) -> bool:
    return any(re.match(pattern, normalize("NFKC", cell)) for pattern in _PATTERNS.values())


def without_missing(cells: pl.Series, missing: str = _MISSING) -> pl.Series:
    """Turn the usual ways to write "no value" into null."""
    return cells.set(cells.str.contains(missing).fill_null(False), None)


def plain(cells: pl.Series) -> pl.Series | None:
    """Read quickly a column that needs no thought, or return None."""
    values = cells.cast(pl.Float64, strict=False)
    readable = values.is_finite().sum() == cells.count()
    return values if readable and not cells.str.contains(r"\.[0-9]{3}$").any() else None


def integer_ids(cells: pl.Series) -> pl.Series | None:
    """Spell a column of whole numbers plainly, leading zeros kept. Return None for any other.

    >>> integer_ids(pl.Series(["7.0", "007", "1.2e+02", "NaN"])).to_list()
    ['7', '007', '120', None]
    """
    cells = without_missing(cells).str.normalize("NFKC")
    # Spreadsheets round from eleven digits on, and `1.000` may be a thousand.
    scientific = cells.str.contains(r"^[0-9]([.,][0-9]+)?[eE]\+0?[0-9]$")
    if scientific.any():
        values = cells.str.replace(COMMA, POINT).cast(pl.Float64, strict=False)
        cells = values.cast(pl.String).zip_with(scientific, cells)
    if cells.count() and cells.str.contains(r"^-?[0-9]{1,200}([.,](00?|0{4,}))?$").all():
        return cells.str.replace("[.,]0+$", "")
    return None


def bare(cells: pl.Series) -> pl.Series:
    """Reduce cells to their digits and marks. A currency goes only if it is the only one."""
    cells = without_missing(cells).str.normalize("NFKC").str.replace("−", "-", literal=True)
    if cells.str.extract(f"({_CURRENCY})").drop_nulls().n_unique() == 1:
        cells = cells.str.replace(f" ?{_CURRENCY} ?", "")
    return cells.str.replace(" ?%$", "e-2")


def parse(cells: pl.Series, mark: str) -> pl.Series:
    """Read bare cells with this decimal mark. What is not a finite number becomes null.

    >>> parse(pl.Series(["1.234,5", "1.5"]), COMMA).to_list()
    [1234.5, None]
    """
    digits = cells.str.replace_all(f"[^0-9eE+{mark}-]", "").str.replace(mark, POINT, literal=True)
    values = digits.cast(pl.Float64, strict=False)
    valid = cells.str.contains(_PATTERNS[mark]) & values.is_finite()
    return values.set(~valid.fill_null(False), None)


def proven_mark(cells: pl.Series) -> str | None:
    """Return the decimal mark of a column of numbers that only one of the two can read."""
    written = bare(cells).drop_nulls()
    fitting = [mark for mark, pattern in _PATTERNS.items() if written.str.contains(pattern).all()]
    return fitting[0] if len(fitting) == 1 else None
