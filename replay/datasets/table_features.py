"""Turn the columns of someone's table into features, and say what was done with each."""

import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import polars as pl
import xxhash
from numpy.typing import NDArray
from scipy.sparse import csc_array

from evenhand.replay.datasets.columns import BINS, FeatureBlock, binned, numbers, quantile_edges
from evenhand.replay.tables import Table
from evenhand.replay.tables.numbers import without_missing
from evenhand.replay.tables.table import fold

MAX_NAMED = 256  # the features that a model names by default; it hashes any more
BOOLEANS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}

# From richest to leanest: the most indicators for a text column, and whether to bin numbers.
_PLANS = ((50, True), (20, True), (20, False), (10, False), (5, False))
_OTHER = "(other)"
_LONGEST_LEVEL = 80
_FEW_VALUES = 12
_NEARLY_ALL = 0.9
ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|zip|zipcode|postcode|code))$|[a-z](Id|ID)$")
_DATE = (
    r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d){1,2}"
    r"|\d\d?[ -]\pL{3,9}\.?[ -](\d\d){1,2}|\pL{3,9}\.? \d\d?, \d{4})([ T].*)?$"
)


@dataclass(frozen=True)
class NumericColumn:
    values: NDArray[np.float64]  # NaN where missing

    def width(self, _: int, bins: bool) -> int:
        return BINS if bins and not (self._is_constant() or self._is_binary()) else 1

    def encode(self, name: str, _: int, bins: bool) -> tuple[FeatureBlock, str]:
        missing = np.isnan(self.values).sum()
        gaps = f"; {missing:,} missing, left absent" if missing else ""
        if self._is_constant():
            present = numbers([name], ~np.isnan(self.values)[:, None])
            return present, "one number or none, as 1 indicator"
        if self._is_binary():
            return numbers([name], np.nan_to_num(self.values)[:, None]), f"kept as 0 or 1{gaps}"
        if bins and len(edges := self._edges()):
            ends = ", ".join(f"{edge:.10g}" for edge in edges)
            note = f"numbers, in {len(edges) + 1} bins split after {ends}{gaps}"
            return binned(name, self.values, edges), note
        low, high = np.nanmin(self.values), np.nanmax(self.values)
        scaled = (self.values / 2 - low / 2) / (high / 2 - low / 2)  # halves cannot overflow
        scaled = np.nan_to_num(scaled, nan=np.nanmedian(scaled)).round(6)
        gaps = f"; {missing:,} missing, set to the median" if missing else ""
        note = f"numbers from {low:.10g} to {high:.10g}, scaled to lie from 0 to 1{gaps}"
        return numbers([name], scaled[:, None]), note

    def _is_constant(self) -> bool:
        return bool(np.nanmin(self.values) == np.nanmax(self.values))

    def _is_binary(self) -> bool:
        return bool(np.isin(np.nan_to_num(self.values), (0, 1)).all())

    def _edges(self) -> NDArray[np.float64]:
        distinct = np.unique(self.values[~np.isnan(self.values)])
        return distinct[:-1] if len(distinct) <= BINS else quantile_edges(self.values)


@dataclass(frozen=True)
class TextColumn:
    cells: pl.Series  # of text, or of lists of text
    kind: str = "text"

    def width(self, most: int, _: bool) -> int:
        return min(most, self._pairs()["value"].n_unique())

    def encode(self, name: str, most: int, _: bool) -> tuple[FeatureBlock, str]:
        pairs = self._pairs()
        ranked = pairs["value"].value_counts().sort("count", "value", descending=[True, False])
        levels = ranked["value"].head(most if len(ranked) <= most else most - 1).sort().to_list()
        rest = len(ranked) - len(levels)
        codes = pairs["value"].replace_strict(levels, range(len(levels)), default=len(levels))
        names = [f"{name}={_shortened(level)}" for level in levels + [_OTHER] * bool(rest)]
        cells = (pairs["row"].to_numpy().astype(np.int32), codes.to_numpy().astype(np.int32))
        values = csc_array((np.ones(len(pairs)), cells), shape=(len(self.cells), len(names)))
        note = f"{self.kind}, as {len(names)} indicator" + "s" * (len(names) > 1)
        if rest:
            note += f", one of them for the {rest:,} rarest values"
        return FeatureBlock(tuple(names), values.sign()), note

    def _pairs(self) -> pl.DataFrame:
        pairs = self.cells.to_frame("value").with_row_index("row")
        return (pairs.explode("value") if self.cells.dtype.is_nested() else pairs).drop_nulls()


def encode_features(
    table: Table, skip: Collection[str], room: int = MAX_NAMED
) -> tuple[list[FeatureBlock], list[str]]:
    """Return the features of every column but `skip`, within `room` if they can, and the notes.

    Names are folded and sorted, so that neither the header's case nor its order changes a result.
    """
    names = sorted(set(table.frame.columns) - set(skip), key=fold)
    kinds = {name: classify(table, name) for name in names}
    usable = [kind for kind in kinds.values() if not isinstance(kind, str)]
    fitting = (plan for plan in _PLANS if sum(kind.width(*plan) for kind in usable) <= room)
    plan = next(fitting, _PLANS[-1])
    parts, notes = [], []
    for name, kind in kinds.items():
        if isinstance(kind, str):
            note = f"left out, as {kind}"
        else:
            part, note = kind.encode(fold(name), *plan)
            parts.append(part)
        notes.append(f"Column {name!r}: {note}.")
    return parts, notes


def classify(table: Table, name: str) -> NumericColumn | TextColumn | str:
    """Return how to read a column, or the reason to leave it out."""
    if (lists := table.frame[name]).dtype.is_nested():
        return TextColumn(lists, "lists") if lists.explode().count() else "it is empty"
    cells = table.text(name)
    written = without_missing(cells).drop_nulls()
    if written.is_empty():
        return "it is empty"
    if cells.n_unique() == 1:
        return "it has one value throughout"
    if (truths := read_truths(cells)) is not None:
        return NumericColumn(truths.to_numpy())
    if _share(written, _DATE) >= _NEARLY_ALL:
        return "it holds dates"
    if name in table.codes or ID_NAME.search(name) or written.str.contains(r"^0\d+$").any():
        return _text(table.ids(name), "codes")

    values, unreadable = table.try_numbers(name)
    if unreadable.any():
        if values.count() < len(written) / 2:
            return _text(cells, "text")
        if values.count() < _NEARLY_ALL * len(written) or written.n_unique() <= _FEW_VALUES:
            cause = f"{cells.filter(unreadable)[0][:40]!r} is no number"
            text = _text(cells, f"text (since {cause})")
            return f"{cause}, and {text}" if isinstance(text, str) else text
        values = table.numbers(name)  # raises, naming the cell
    if len(values) > _FEW_VALUES and values.diff().slice(1).eq_missing(1).all():
        return "it only counts the rows"
    return NumericColumn(values.to_numpy())


def read_truths(cells: pl.Series) -> pl.Series | None:
    """Return a column of true and false, or yes and no, as 1 and 0. Return None for any other."""
    written = without_missing(cells.unique()).drop_nulls().str.to_lowercase()
    if written.is_empty() or not written.is_in(list(BOOLEANS)).all():
        return None
    return cells.str.to_lowercase().replace_strict(BOOLEANS, default=None)


def _text(cells: pl.Series, kind: str) -> TextColumn | str:
    distinct = cells.drop_nulls().n_unique()
    if distinct > max(_FEW_VALUES, _NEARLY_ALL * cells.count()):
        return f"nearly every row has its own value ({distinct:,} in all), like an id"
    return TextColumn(cells, kind)


def _share(cells: pl.Series, pattern: str) -> float:
    return int(cells.str.contains(pattern).sum()) / len(cells)


def _shortened(level: str) -> str:
    if len(level) <= _LONGEST_LEVEL:
        return level
    return f"{level[: _LONGEST_LEVEL - 9]}…{xxhash.xxh32_hexdigest(level.encode())}"
