"""What each user has done with each arm that they have tried, for policies that remember users.

Records form one linked list per user, so memory grows with the arms tried and not with the
catalogue. Row 0 is no record. A policy may add one record for each observation.
"""

from typing import NamedTuple

import numpy as np

from evenhand.bandits.numeric.jit import compiled
from evenhand.bandits.numeric.layout import PAIRS, USERS, Floats, Ints, local


@compiled
class UserHistory(NamedTuple):
    first: Ints  # by user
    following: Ints
    owner: Ints
    arm: Ints
    values: Floats  # the policy's own
    used: Ints

    def record(self, user: int, arm: int) -> int:
        """Return the row for this user and arm, which is added with zeros if there is none."""
        row = self.first[user]
        while row and self.arm[row] != arm:
            row = self.following[row]
        if not row:
            self.used[0] += 1
            row = self.used[0]
            self.owner[row], self.arm[row] = user, arm
            self.following[row], self.first[user] = self.first[user], row
        return int(row)


def history(values: int) -> UserHistory:
    """Describe a history that keeps this many numbers for each user and arm."""
    return UserHistory(
        first=local(USERS, dtype=np.int32),
        following=local(PAIRS, dtype=np.int32),
        owner=local(PAIRS, dtype=np.int32),
        arm=local(PAIRS, dtype=np.int32),
        values=local(PAIRS, values),
        used=local(1, dtype=np.int32),
    )
