"""What each user has done with each arm that they have tried.

Records form one linked list per user, so memory grows with the arms tried and not with the
catalogue. Row 0 is no record. A policy may add one record for each observation.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenhand.bandits.numeric.jit import compiled, specialise
from evenhand.bandits.numeric.layout import PAIRS, USERS, Axis, Floats, Ints, local
from evenhand.bandits.policies.base import NO_ARM


@compiled
class UserHistory(NamedTuple):
    first: Ints  # by user
    following: Ints
    owner: Ints  # a free record keeps its last one, so that their next snapshot includes it
    arm: Ints  # NO_ARM in a free record
    values: Floats  # the policy's own
    used: Ints
    free: Ints  # the first of a list of records that can be used again

    def record(self, user: int, arm: int) -> int:
        """Return the row for this user and arm, which is added with zeros if there is none."""
        row = self.first[user]
        while row and self.arm[row] != arm:
            row = self.following[row]
        if row:
            return int(row)
        new = self.free[0]
        self.free[0] = self.following[new]  # row 0 is followed by none
        if not new:
            self.used[0] += 1
            new = self.used[0]
        self.owner[new], self.arm[new] = user, arm
        self.following[new] = self.first[user]
        self.first[user] = new
        return int(new)


def history(values: int, axis: Axis = PAIRS) -> UserHistory:
    """Describe a history that keeps this many numbers for each user and arm."""
    return UserHistory(
        first=local(USERS, dtype=np.int32),
        following=local(axis, dtype=np.int32),
        owner=local(axis, dtype=np.int32),
        arm=local(axis, dtype=np.int32),
        values=local(axis, values),
        used=local(1, dtype=np.int32),
        free=local(1, dtype=np.int32),
    )


def remove_arms(held: UserHistory, is_gone: NDArray[np.bool_]) -> Ints:
    """Free every record of these arms, and return the users who had one."""
    arms = held.arm[1 : held.used[0] + 1]
    records = 1 + np.flatnonzero((arms != NO_ARM) & is_gone[arms])
    users = np.unique(held.owner[records]).astype(np.int64)
    if len(users):
        specialise(_free_records, held, users, is_gone)(held, users, is_gone)
    return users


def remove_user(held: UserHistory, user: int, arms: int) -> None:
    """Free every record of a user."""
    if held.first[user]:
        arguments = held, np.array([user], np.int64), np.ones(arms, np.bool_)
        specialise(_free_records, *arguments)(*arguments)


def _free_records(held: UserHistory, users: Ints, is_gone: NDArray[np.bool_]) -> None:
    for user in users:
        row, kept = held.first[user], 0
        while row:
            following = held.following[row]
            if is_gone[held.arm[row]]:
                if kept:
                    held.following[kept] = following
                else:
                    held.first[user] = following
                for place in range(held.values.shape[1]):
                    held.values[row, place] = 0.0
                held.arm[row], held.following[row], held.free[0] = NO_ARM, held.free[0], row
            else:
                kept = row
            row = following
