"""Classification as a bandit problem: the arms are the classes, and the right one pays 1."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenhand.replay.datasets.columns import FeatureBlock, side_by_side
from evenhand.replay.datasets.dataset import Dataset, numbered


def from_labels(
    name: str,
    classes: Sequence[str],
    labels: NDArray[np.integer[Any]],
    parts: Sequence[FeatureBlock],
) -> Dataset:
    """Make each row a user. `labels` holds each row's index into `classes`."""
    rows = len(labels)
    payoffs = np.zeros((rows, len(classes)), np.float32)
    payoffs[np.arange(rows), labels] = 1
    columns, features = side_by_side(parts, rows)
    return Dataset(
        name, tuple(classes), columns, features, payoffs, numbered(rows), np.arange(rows)
    )
