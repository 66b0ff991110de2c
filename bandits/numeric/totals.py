"""Adding up the partitions' sums, some of which have faded further than others.

A node that forgets has a summed array `halvings`, which says for each arm how often this partition
has halved the node's other summed arrays. A partition halves them only when it next learns about
the arm. So sums are brought to the highest count before they are added, and that count is the
total's. The total then does not depend on which partition learned what, nor on which are idle.
"""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from evenhand.bandits.numeric.layout import Arrays, Floats


def halvings_path(path: str) -> str:
    """Name the array that says how far this one has faded, if its node has one.

    >>> halvings_path("0.ridge.gram")
    '0.ridge.halvings'
    """
    return f"{path.rpartition('.')[0]}.halvings"


def add_up(
    total: Floats, path: str, partitions: Collection[Mapping[str, Floats]], rows: Any = slice(None)
) -> Floats:
    """Add these rows of every partition's array to `total`, which starts as zeros.

    >>> idle = {"a.plays": np.array([40.0]), "a.halvings": np.array([0.0])}
    >>> busy = {"a.plays": np.array([3.0]), "a.halvings": np.array([2.0])}
    >>> [add_up(np.zeros(1), path, [idle, busy]).item() for path in idle]
    [13.0, 2.0]
    """
    counts = halvings_path(path)
    halvings = [sums[counts][rows] for sums in partitions if counts in sums]
    if not any(map(np.any, halvings)):
        for sums in partitions:
            total += sums[path][rows]
        return total
    most = np.max(halvings, axis=0)
    if path == counts:
        total += most
        return total
    for sums, own in zip(partitions, halvings, strict=True):
        total += (sums[path][rows].T * np.exp2(own - most)).T
    return total


def divide(totals: Arrays, partitions: int) -> Arrays:
    """Return the sums of which this many partitions add up to the totals."""
    return {
        path: total if path == halvings_path(path) else total / partitions
        for path, total in totals.items()
    }
