"""Saying what each feature of a file of arms was read as."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from evenhand.replay.tables.numbers import is_number

_KINDS = {
    bool: "true or false",
    int: "numbers",
    float: "numbers",
    str: "text",
    list: "lists",
    dict: "objects",
}
_FEATURES_LISTED = 40
_FEW_VALUES, _NEARLY_ALL = 12, 0.9


def describe_features(features: Sequence[dict[str, Any]]) -> list[str]:
    """Return a sentence for each feature, given every arm's."""
    columns: dict[str, list[Any]] = defaultdict(list)
    for arm in features:
        for name, value in arm.items():
            columns[name].append(value)
    notes = []
    for name in sorted(columns)[:_FEATURES_LISTED]:
        missing = len(features) - len(columns[name])
        gaps = f", missing for {missing:,} of the arms" * bool(missing)
        notes.append(
            f"Feature {name!r}: {_kind(columns[name])}{gaps}.{_advice(name, columns[name])}"
        )
    if more := len(columns) - len(notes):
        notes.append(f"There are {more:,} more features.")
    return notes or ["The file holds no features."]


def _kind(values: list[Any]) -> str:
    kind = " and ".join(sorted({_KINDS.get(each, "lists") for each in set(map(type, values))}))
    if kind == "numbers":
        return f"numbers from {min(values):.10g} to {max(values):.10g}"
    if kind == "lists":
        items = {_KINDS.get(type(items[0]), "values") for items in values if items}
        length = f"{len(values[0])} " * (items == {"numbers"} and len(set(map(len, values))) == 1)
        return f"lists of {length}{' and '.join(sorted(items)) or 'nothing'}"
    return f"text, such as {values[0][:40]!r}" if kind == "text" else kind


def _advice(name: str, values: list[Any]) -> str:
    if set(map(type, values)) != {str}:
        return ""
    if all(map(is_number, values)):
        return " These look like numbers, but `where` must give them in quotes."
    if len(set(values)) > max(_FEW_VALUES, _NEARLY_ALL * len(values)):
        return f" Nearly every arm has its own, which teaches a model nothing: --ignore {name!r}?"
    if any("," in value or ";" in value for value in values):
        return f" If a cell holds several values, give --list {name!r}."
    return ""
