"""Whether policies differ by more than luck: Kruskal-Wallis over all, then Wilcoxon by pair."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np
from scipy import stats

LEVEL = 0.01
ALL = "all"


def p_values(samples: Mapping[str, Sequence[float]]) -> dict[str, float]:
    """Test each policy's values, one for each seed. The keys are `ALL`, then "a vs b".

    One policy that wins all of five runs is as likely by luck as five equal coin tosses:

    >>> p_values({"a": [1, 2, 3, 4, 5], "b": [2, 4, 6, 8, 10]})["a vs b"]
    0.0625
    """
    groups = list(samples.values())
    found = {ALL: float(stats.kruskal(*groups).pvalue) if np.ptp(groups) else 1.0}
    for first, second in combinations(samples, 2):
        differences = np.subtract(samples[first], samples[second])
        differences = differences[differences != 0]
        # scipy's default, given ties among a few runs, is a permutation test that takes seconds.
        method = "exact" if len(differences) <= 50 else "approx"
        p = stats.wilcoxon(differences, method=method).pvalue if len(differences) else 1.0
        found[f"{first} vs {second}"] = float(p)
    return found
