"""The control sets of Gutowski et al. (2018): four equal groups, each liking its own arm.

In the truncated one the last two groups share a context, so context alone cannot pass 0.75.
"""

from functools import partial

import numpy as np

from evenhand.replay.datasets.builtin.sources import GeneratedSource
from evenhand.replay.datasets.columns import indicators
from evenhand.replay.datasets.dataset import Dataset
from evenhand.replay.datasets.labelled import from_labels

_GROUPS = ("a", "b", "c", "d")
_USERS = 1000
_ABOUT = "after Gutowski et al. (2018)"


def _generate(name: str, contexts: int) -> Dataset:
    groups = np.arange(_USERS) % len(_GROUPS)
    seen = indicators("group", _GROUPS[:contexts], np.minimum(groups, contexts - 1))
    return from_labels(name, _GROUPS, groups, [seen])


FULL = GeneratedSource(partial(_generate, "control", 4), "1,000 users, 4 arms, 4 features", _ABOUT)
TRUNCATED = GeneratedSource(
    partial(_generate, "control-truncated", 3), "1,000 users, 4 arms, 3 features", _ABOUT
)
