"""RecBole's atomic files, whose header gives each column a type: `user_id:token`, `age:float`."""

from dataclasses import replace

import polars as pl

from evenhand.replay.tables.records import unnested
from evenhand.replay.tables.table import TYPE_SUFFIX, Table, check_names


def with_declared_types(table: Table) -> Table:
    """Take the types off the names, if every name has one, and split the sequences at spaces."""
    if not len(table) or not all(map(TYPE_SUFFIX.search, table.frame.columns)):
        return table
    columns: list[pl.Series] = []
    codes = set()
    for cells in table.frame:
        name, _, kind = cells.name.rpartition(":")
        name, kind = name or "unnamed", kind.lower()
        if kind.startswith("token"):
            codes.add(name)
        if kind.endswith("_seq"):
            cells = cells.str.extract_all(r"\S+")
        if kind == "float_seq":
            numbers = cells.cast(pl.List(pl.Float64), strict=False)
            wrong = numbers.list.eval(pl.element().is_null()).list.any()
            table.refuse(cells.name, wrong, "is not a list of numbers with spaces between them")
            columns += unnested(numbers.alias(name))
        else:
            columns.append(cells.alias(name))
    check_names(table.path, (column.name for column in columns))
    as_text = pl.col(pl.List(pl.Float64)).cast(pl.List(pl.String))  # lists of unequal lengths
    return replace(table, frame=pl.DataFrame(columns).with_columns(as_text), codes=codes)
