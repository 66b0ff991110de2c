"""The rows of a file of arms, in one form whatever the format."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from evenhand.bandits.errors import InvalidInput
from evenhand.replay.arms.cells import read_cells, read_objects, read_vector, split_list
from evenhand.replay.arms.columns import ArmColumns, ColumnRoles, assign_roles
from evenhand.replay.tables import Table, read_table
from evenhand.replay.tables.decoding import decode, read_bytes
from evenhand.replay.tables.numbers import without_missing
from evenhand.replay.tables.records import is_json, is_parquet, json_records
from evenhand.replay.tables.workbook import is_workbook

_FEWEST_NUMBERED = 16  # `size_1` and `size_2` are two features, but `e_1` to `e_64` are one
_UNNAMED = re.compile(r"column 1|Unnamed: 0|__index_level_0__")


class Row(NamedTuple):
    place: str  # such as "line 7"
    id: Any
    times: dict[str, tuple[str, Any]]  # by field: the column, and the value as it is written
    features: dict[str, Any]


def read_rows(path: Path, given: ArmColumns) -> tuple[list[Row], list[str]]:
    """Return the rows, and notes on what was skipped or assumed."""
    content = read_bytes(path)
    if not is_parquet(content) and not is_workbook(content):
        text, notes = decode(path, content)
        if is_json(text):
            return _from_json(path, text, given, notes)
    table = read_table(path, given.expected(), content, given.header)
    return _from_table(table, given, is_typed=is_parquet(content))


def _from_json(
    path: Path, text: str, given: ArmColumns, notes: list[str]
) -> tuple[list[Row], list[str]]:
    unit, numbered = json_records(path, text)
    records = {f"{unit} {place}": record for place, record in numbered}
    names = dict.fromkeys(chain.from_iterable(records.values()))
    nested = _nested_names(record.get("features") for record in records.values())
    roles = assign_roles(path, names, nested, given)
    features, rows = set(roles.features), []
    for place, record in records.items():
        id = record.get(roles.id)
        if isinstance(id, float) and id.is_integer() and abs(id) < 2**53:  # as pandas writes them
            id = int(id)
        times = {f: (n, record[n]) for f, n in roles.times.items() if not _is_empty(record.get(n))}
        values = {name: value for name, value in record.items() if name in features}
        rows.append(Row(place, id, times, _features(path, place, values, roles)))
    return rows, [*notes, roles.describe()]


def _from_table(table: Table, given: ArmColumns, is_typed: bool) -> tuple[list[Row], list[str]]:
    groups = _group_vectors(table.frame.columns)
    objects = read_objects(table, "features") if "features" in table.frame.columns else []
    roles = assign_roles(table.path, groups, _nested_names(objects), given)
    notes = [*table.notes, roles.describe()]
    columns: dict[str, list[Any]] = {}
    for name in roles.features:
        if _UNNAMED.fullmatch(name) and table.text(name).str.contains(r"^\d+$").all():
            notes.append("Left out the unnamed column of row numbers.")
        elif len(parts := groups[name]) > 1:
            columns[name] = read_vector(table, parts)
        else:
            as_text, as_list = name in roles.text, name in roles.lists
            columns[name] = read_cells(table, parts[0], is_typed, as_text, as_list)
    written = {
        field: without_missing(table.text(groups[name][0])).to_list()
        for field, name in roles.times.items()
    }
    places, rows = [f"{table.unit} {place}" for place in table.places], []
    for row, id in enumerate(table.ids(groups[roles.id][0])):
        times = {f: (roles.times[f], cells[row]) for f, cells in written.items() if cells[row]}
        values = {name: cells[row] for name, cells in columns.items()}
        rows.append(Row(places[row], id, times, _features(table.path, places[row], values, roles)))
    return rows, notes


def _group_vectors(columns: list[str]) -> dict[str, list[str]]:
    """Return each feature's columns: one, or `e[0]`, `e[1]`... and `e_1`, `e_2`... in order."""
    numbered: dict[str, dict[int, str]] = defaultdict(dict)
    for column in columns:
        if match := re.fullmatch(r"(.+?)(?:\[(\d{1,6})\]|[_ .]?(\d{1,6}))", column):
            numbered[match[1]][int(match[2] or match[3])] = column
    vector_of = {
        column: name
        for name, parts in numbered.items()
        if name not in columns and max(parts) - min(parts) + 1 == len(parts) and min(parts) <= 1
        if len(parts) >= _FEWEST_NUMBERED or all(part.endswith("]") for part in parts.values())
        for column in parts.values()
    }
    groups = {}
    for column in columns:
        name = vector_of.get(column, column)
        parts = numbered[name] if column in vector_of else {0: column}
        short = name.removeprefix("features.")  # as Parquet nests them
        groups[name if short in columns else short] = [parts[place] for place in sorted(parts)]
    return groups


def _nested_names(values: Iterable[Any]) -> dict[str, None]:
    return dict.fromkeys(str(name) for value in values if isinstance(value, dict) for name in value)


def _features(path: Path, place: str, values: dict[str, Any], roles: ColumnRoles) -> dict[str, Any]:
    """Put the members of a `features` object beside the others, and do as the flags say."""
    nested = values.pop("features") if isinstance(values.get("features"), dict) else {}
    for name, value in nested.items():
        if name in roles.ignore or _is_empty(value):
            continue
        if values.setdefault(name, value) != value:
            raise InvalidInput(f"{path}, {place}: {name!r} is both inside and outside `features`")
    features = {name: value for name, value in values.items() if not _is_empty(value)}
    for name in roles.lists & features.keys():
        if isinstance(features[name], str):
            features[name] = split_list(features[name])
    for name in roles.text & features.keys():
        features[name] = _as_text(features[name])
    return features


def _is_empty(value: Any) -> bool:
    return value is None or value == "" or value != value


def _as_text(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_as_text, value))
    return json.dumps(value) if isinstance(value, int | float) else value
