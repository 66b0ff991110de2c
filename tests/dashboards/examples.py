"""Small measures whose figures can be checked by hand."""

import math

from evenhand.bandits.metrics.measures import BINS, PartitionCounts, PolicyMeasures, measure


def measures(accuracies=(0, 0.5, 1, 1), plays=None, segments=None, members=None):
    """Ten rounds for each user. `segments` maps a city to its rounds and reward."""
    plays = plays or {"concert": 6 * len(accuracies), "museum": 4 * len(accuracies)}
    segments = segments or {}
    histogram = [0] * (BINS + 1)
    for accuracy in accuracies:
        histogram[math.ceil(accuracy * BINS)] += 1
    counts = PartitionCounts(
        rounds=10 * len(accuracies),
        reward=10 * sum(accuracies),
        arm_plays=list(plays.values()),
        histogram=histogram,
        judged_users=len(accuracies),
        unserved_users=list(accuracies).count(0),
        column_rounds=[rounds for rounds, _ in segments.values()],
        column_reward=[reward for _, reward in segments.values()],
        member_rounds=members or {},
    )
    columns = [f"city={city}" for city in segments]
    return measure([counts], dict.fromkeys(plays, True), columns, ["city"] if segments else [])


def measured(*arguments, recent=None, **options):
    lifetime = measures(*arguments, **options)
    return PolicyMeasures(lifetime, recent or lifetime)
