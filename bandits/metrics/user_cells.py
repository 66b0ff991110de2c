"""Users grouped with those whose counts are alike: under a thousand cells, for any number.

A cell is a band of rounds and a step of accuracy, which is finer than chance blurs it. Its edges
are fixed, so cells add up over partitions and mean the same for every policy.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np


class UserCell(NamedTuple):
    band: int  # its least rounds
    step: int
    users: int
    rounds: float  # of all its users
    reward: float


def merge_cells(cells: Iterable[UserCell]) -> list[UserCell]:
    merged: dict[tuple[int, int], UserCell] = {}
    for cell in cells:
        if held := merged.get(cell[:2]):
            sums = held.users + cell.users, held.rounds + cell.rounds, held.reward + cell.reward
            cell = UserCell(cell.band, cell.step, *sums)
        merged[cell[:2]] = cell
    return sorted(merged.values())


def dispersion(cells: Sequence[UserCell], fractions: float) -> float:
    """Return the variance of a user's rewards, as a share of that of clicks with the same mean.

    `fractions` is the mean of r(1 − r), by which a round's square falls short of a click's.
    """
    if not (fractions and cells):
        return 1.0
    _, _, users, rounds, reward = np.array(cells).T
    as_clicks = float(reward @ (1 - reward / rounds))  # the squares about each user's own mean
    if as_clicks <= 0 or rounds.sum() == users.sum():
        return 1.0
    ratio = max(0.0, 1 - fractions * rounds.sum() / as_clicks)
    return max(1e-4, float(ratio * rounds.sum() / (rounds.sum() - (1 - ratio) * users.sum())))
