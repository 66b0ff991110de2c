"""A `UserHistory` as a plain table, which can be cut, joined and numbered anew."""

from collections.abc import Mapping, Sequence

import msgspec
import numpy as np

from evenhand.bandits.numeric.layout import Arrays, Floats, Ints
from evenhand.bandits.numeric.stored_array import StoredArray


class HistoryTable(msgspec.Struct):
    """One row for each user and arm. A user's rows are in the order of their list."""

    users: Ints
    arms: Ints
    values: Floats

    @classmethod
    def read(cls, blocks: Mapping[str, StoredArray], path: str) -> "HistoryTable":
        """Follow every user's list in the history at `path`."""
        first, following, arm, values = (
            blocks[f"{path}.{name}"].values() for name in ("first", "following", "arm", "values")
        )
        users, rows = [np.flatnonzero(first)], [first[first != 0]]
        while len(rows[-1]):
            if len(rows) > len(following):
                raise ValueError("a user's records form a loop")
            after = following[rows[-1]]
            users.append(users[-1][after != 0])
            rows.append(after[after != 0])
        records = np.concatenate(rows)
        return cls(np.concatenate(users), arm[records].astype(np.int64), values[records])

    @classmethod
    def joined(cls, tables: Sequence["HistoryTable"]) -> "HistoryTable":
        return cls(*map(np.concatenate, zip(*map(msgspec.structs.astuple, tables), strict=True)))

    def arrays(self, path: str, users: int) -> Arrays:
        """Return the arrays of a history at `path` that holds these rows, for this many users."""
        order = np.argsort(self.users, kind="stable")
        owner, rows = self.users[order], np.arange(1, len(order) + 1)
        is_first = np.diff(owner, prepend=-1) != 0
        first = np.zeros(users, np.int64)
        first[owner[is_first]] = rows[is_first]
        by_record = {
            "following": np.where(np.roll(is_first, -1), 0, rows + 1),
            "owner": owner,
            "arm": self.arms[order],
            "values": self.values[order],
        }
        arrays = {name: np.insert(array, 0, 0, axis=0) for name, array in by_record.items()}
        arrays |= {"first": first, "used": np.array([len(rows)]), "free": np.array([0])}
        return {f"{path}.{name}": array for name, array in arrays.items()}

    def renumbered(self, users: Ints | None = None, arms: Ints | None = None) -> "HistoryTable":
        """Take each user's and each arm's new number. Rows of those that get -1 are dropped."""
        new_users = self.users if users is None else users[self.users]
        new_arms = self.arms if arms is None else arms[self.arms]
        kept = (new_users >= 0) & (new_arms >= 0)
        return HistoryTable(new_users[kept], new_arms[kept], self.values[kept])

    def reduced(self, *operations: np.ufunc) -> "HistoryTable":
        """Combine the rows that have the same user and arm, with one operation for each value."""
        pairs, place = np.unique(self.users << 32 | self.arms, return_inverse=True)
        values = np.zeros((len(operations), len(pairs)))
        for operation, combined, given in zip(operations, values, self.values.T, strict=True):
            operation.at(combined, place, given)
        return HistoryTable(pairs >> 32, pairs & 0xFFFF_FFFF, values.T)
