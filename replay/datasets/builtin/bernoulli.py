"""Arms that each pay with a fixed chance, written `bernoulli:0.1,0.05,0.02`."""

import numpy as np
from scipy.sparse import csr_array

from evenhand.bandits.errors import InvalidInput
from evenhand.replay.datasets.dataset import Dataset, numbered, topic_name
from evenhand.replay.datasets.rated import check_size

PREFIX = "bernoulli:"


def from_means(text: str) -> Dataset:
    """Make one user with no features, and an arm per mean."""
    try:
        means = [float(mean) for mean in text.split(",")]
    except ValueError:
        means = []
    if len(means) < 2 or not all(0 <= mean <= 1 for mean in means):
        raise InvalidInput(
            f"Bernoulli arms need two or more means from 0 to 1, as in {PREFIX}0.1,0.05,0.02; "
            f"got {text[:100]!r}"
        )
    check_size(1, len(means), "give fewer means")
    return Dataset(
        name=topic_name(f"{PREFIX}{means}"),
        arms=numbered(len(means)),
        columns=(),
        features=csr_array((1, 0)),
        payoffs=np.array([means], np.float32),
        users=numbered(1),
        row_users=np.arange(1),
    )
