"""Small measures whose figures can be checked by hand."""

import math

import numpy as np

from evenhand.bandits.catalogue.catalogue import Catalogue
from evenhand.bandits.catalogue.change import CatalogueChange
from evenhand.bandits.metrics.counts import user_cells
from evenhand.bandits.metrics.difference import UserSums
from evenhand.bandits.metrics.measures import BINS, PartitionCounts, PolicyMeasures, measure


def measures(accuracies=(0, 0.5, 1, 1), plays=None, segments=None, members=None):
    """Ten rounds for each user. `segments` maps a city to its rounds and reward."""
    plays = plays or {"concert": 6 * len(accuracies), "museum": 4 * len(accuracies)}
    segments = segments or {}
    histogram = [0] * (BINS + 1)
    for accuracy in accuracies:
        histogram[math.ceil(accuracy * BINS)] += 1
    users = np.array([(10, 10 * accuracy) for accuracy in accuracies], float).reshape(-1, 2)
    counts = PartitionCounts(
        rounds=10 * len(accuracies),
        reward=10 * sum(accuracies),
        arm_plays=list(plays.values()),
        histogram=histogram,
        judged_users=len(accuracies),
        unserved_users=list(accuracies).count(0),
        column_rounds=[0, *(rounds for rounds, _ in segments.values())],
        column_reward=[0, *(reward for _, reward in segments.values())],
        user_sums=UserSums.of(*users.T),
        user_cells=user_cells(users),
        member_rounds=members or {},
    )
    catalogue = Catalogue()
    columns = [f"city={city}" for city in segments]
    catalogue.apply(CatalogueChange(offer=list(plays), columns=columns, max_arms=10**6))
    return measure([counts], catalogue, ["city"] if segments else [])


def measured(*arguments, recent=None, **options):
    lifetime = measures(*arguments, **options)
    return PolicyMeasures(lifetime, recent or lifetime)
