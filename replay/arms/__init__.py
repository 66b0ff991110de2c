"""Reading a file of arms: any table, or JSON lines.

JSON says what type each value is, so it is taken as it is. A table's cells are text, and `cells`
works out what they mean. Either way the whole file is checked before any of it is used.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from evenhand.bandits.catalogue.change import CatalogueChange, offering
from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.inputs.ids import as_id
from evenhand.replay.arms.columns import ArmColumns
from evenhand.replay.arms.rows import Row, read_rows
from evenhand.replay.arms.summary import describe_features
from evenhand.replay.tables.lookalikes import note_lookalikes
from evenhand.replay.tables.times import TimeReader

__all__ = ["ArmColumns", "ArmFile", "TimeReader", "read_arms"]


class ArmFile(NamedTuple):
    arms: list[dict[str, Any]]  # as `POST /v1/arms` takes them
    change: CatalogueChange
    notes: list[str]  # what was read, skipped or assumed, a sentence each


def read_arms(path: Path, columns: ArmColumns, times: TimeReader) -> ArmFile:
    """Read and check every arm, or raise InvalidInput with the line of one that is wrong."""
    rows, notes = read_rows(path, columns)
    first: dict[str, tuple[Row, dict[str, Any]]] = {}
    for row in rows:
        try:
            arm = _as_arm(row, times)
        except InvalidInput as error:
            raise InvalidInput(f"{path}, {row.place}: {error}") from None
        earlier, same_id = first.setdefault(arm["id"], (row, arm))
        if same_id != arm:
            raise InvalidInput(
                f"{path}, {row.place}: the id {arm['id']!r} is also on {earlier.place}, with other "
                "values; keep one of the two, or name another column with --id"
            )
    if repeats := len(rows) - len(first):
        notes.append(f"Skipped {repeats:,} exact repeat{'s' * (repeats > 1)} of an earlier row.")
    rows, arms = [row for row, _ in first.values()], [arm for _, arm in first.values()]
    notes += note_lookalikes(first)
    try:
        change = offering(arms)
    except InvalidInput:
        _name_the_fault(path, rows, arms)
        raise
    # A row whose cells have all been emptied must not keep its old features.
    for id in change.offer if change.arm_features else ():
        if id not in change.arm_features:
            change.arm_features[id], change.attributes[id] = {}, {}
    return ArmFile(arms, change, notes + describe_features([row.features for row in rows]))


def _as_arm(row: Row, times: TimeReader) -> dict[str, Any]:
    if row.id is None:
        raise InvalidInput("this arm has no id")
    arm: dict[str, Any] = {"id": as_id(row.id, "the id"), "features": row.features}
    for field, (column, value) in row.times.items():
        try:
            arm[field] = times.read(value, column)
        except InvalidInput as error:
            raise InvalidInput(f"{error}. To leave the column out, --ignore {column!r}") from None
    return arm


def _name_the_fault(path: Path, rows: Sequence[Row], arms: Sequence[dict[str, Any]]) -> None:
    """Check the arms one at a time, and then the wrong one's features one at a time."""
    for row, arm in zip(rows, arms, strict=True):
        if not (problem := _problem(arm)):
            continue
        for name, value in row.features.items():
            if own := _problem({"id": arm["id"], "features": {name: value}}):
                problem = f"{own.partition('; ')[0]}; leave it out with --ignore {name!r}"
                if isinstance(value, int | float):
                    problem += f", keep it as text with --text {name!r}, or rescale it"
                break
        raise InvalidInput(f"{path}, {row.place}: {problem}") from None


def _problem(arm: dict[str, Any]) -> str | None:
    try:
        offering([arm])
    except InvalidInput as error:
        return str(error)
    return None
