"""What one policy has learned, apart from any partition. It goes by the state's layout alone.

- The summed arrays, the arrays by user and the histories make up the model.
- A policy's other local arrays are one partition's own, and stay with it. A node whose local arrays
  must agree with its sums has `on_load()`, in plain numpy, which is called once those are replaced.
- A node whose sums mean something only under an arm's or a column's number has
  `on_renumber(arms, columns)`. It is bound to the moved sums, and gets their old numbers or -1.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from evenhand.bandits.numeric.layout import (
    ARMS,
    COLUMNS,
    Arrays,
    ArraySpec,
    Axis,
    Ints,
    bind,
    walk,
)
from evenhand.bandits.numeric.totals import add_up, divide
from evenhand.bandits.state.model import Model
from evenhand.bandits.state.transfer.records import HistoryTable

Numbering = Mapping[Axis, Ints]  # for each old place along an axis, its new one or -1


class PortableModel(msgspec.Struct):
    """Arrays are by path. Users are numbered by their place in `users`."""

    users: list[str]
    sums: Arrays
    by_user: Arrays
    histories: dict[str, HistoryTable]
    shows: HistoryTable  # under all policies, as the rules count them

    @classmethod
    def merged(cls, parts: Sequence["PortableModel"]) -> "PortableModel":
        """Join the parts of several partitions, which have one layout and no user in common."""
        users = [user for part in parts for user in part.users]
        sums = [part.sums for part in parts]
        shows, histories, start = [], defaultdict(list), 0
        for part in parts:
            places = np.arange(start, start := start + len(part.users))
            shows.append(part.shows.renumbered(places))
            for path, table in part.histories.items():
                histories[path].append(table.renumbered(places))
        return cls(
            users,
            {path: add_up(np.zeros_like(first), path, sums) for path, first in sums[0].items()},
            {path: np.concatenate([p.by_user[path] for p in parts]) for path in parts[0].by_user},
            {path: HistoryTable.joined(tables) for path, tables in histories.items()},
            HistoryTable.joined(shows),
        )

    def split(self, homes: Ints, partitions: int) -> Iterator["PortableModel"]:
        """Give each partition its users, and an even share of the sums.

        So while only some partitions have their part, the total is a blend of two whole models.
        """
        shared = replace(self, sums=divide(self.sums, partitions))
        return (shared.with_users(homes == number) for number in range(partitions))

    def with_users(self, is_kept: NDArray[np.bool_]) -> "PortableModel":
        places = np.where(is_kept, np.cumsum(is_kept) - 1, -1)
        return PortableModel(
            [self.users[place] for place in np.flatnonzero(is_kept).tolist()],
            self.sums,
            {path: array[is_kept] for path, array in self.by_user.items()},
            {path: table.renumbered(places) for path, table in self.histories.items()},
            self.shows.renumbered(places),
        )

    def renumbered(self, model: Model, numbering: Numbering) -> "PortableModel":
        """Move to other rows and columns. `model` has the layout, and `numbering` has ARMS."""
        sums, by_user = (
            {path: _moved(array, model.layout[path], numbering) for path, array in arrays.items()}
            for arrays in (self.sums, self.by_user)
        )
        for position in range(model.instances(model.positions)) if COLUMNS in numbering else ():
            for _, node in walk(bind(model.state_layout, sums, str(position))):
                if hasattr(node, "on_renumber"):
                    node.on_renumber(_inverse(numbering[ARMS]), _inverse(numbering[COLUMNS]))
        arms = numbering[ARMS]
        histories = {path: table.renumbered(arms=arms) for path, table in self.histories.items()}
        return PortableModel(self.users, sums, by_user, histories, self.shows.renumbered(arms=arms))

    def is_finite(self) -> bool:
        values = (table.values for table in (*self.histories.values(), self.shows))
        arrays = (*self.sums.values(), *self.by_user.values(), *values)
        return all(np.isfinite(array).all() for array in arrays)


def _moved(array: NDArray[Any], layout: ArraySpec, numbering: Numbering) -> NDArray[Any]:
    for dimension, axis in enumerate(layout.axes):
        if isinstance(axis, Axis) and axis in numbering:
            old = _inverse(numbering[axis][: array.shape[dimension]])
            array = array.take(old, dimension)
            np.moveaxis(array, dimension, 0)[old < 0] = 0
    return array


def _inverse(new: Ints) -> Ints:
    """Return the old place of each new one, or -1.

    >>> _inverse(np.array([3, -1, 0])).tolist()
    [2, -1, -1, 0]
    """
    old = np.full(new.max(initial=-1) + 1, -1)
    old[new[new >= 0]] = np.flatnonzero(new >= 0)
    return old
