"""Which arms are worth naming, so that a large catalogue makes neither clutter nor series."""

from collections.abc import Mapping
from heapq import nlargest

from evenhand.bandits.metrics.arm_use import OTHER

MAX_NAMED_ARMS = 20
# Without a floor, the leaders among thousands of evenly played arms would change at every
# scrape, and each would leave a series behind in Prometheus.
_MIN_PLAYS, _MIN_SHARE = 10, 0.005


def leading_arms(plays: Mapping[str, int]) -> dict[str, int]:
    """Return the most played arms first. In a large catalogue, the rest add up to "(other)".

    >>> leading_arms({"hit": 500} | {f"arm {n}": 1 for n in range(100)})
    {'hit': 500, '(other)': 100}
    """
    leaders = nlargest(MAX_NAMED_ARMS, plays.items(), key=lambda arm: arm[1])
    if len(plays) <= MAX_NAMED_ARMS:
        return dict(leaders)
    total = sum(plays.values())
    floor = max(_MIN_PLAYS, _MIN_SHARE * total)
    named = {arm: n for arm, n in leaders if n >= floor and arm != OTHER}
    return named | {OTHER: total - sum(named.values())}
