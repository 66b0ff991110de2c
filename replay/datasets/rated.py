"""Ratings as a bandit problem: the arms are items, and one pays if rated above a threshold."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenhand.bandits.errors import InvalidInput
from evenhand.replay.datasets.columns import FeatureBlock, side_by_side
from evenhand.replay.datasets.dataset import Dataset

DEFAULT_ITEMS = 100
MOST_ARMS = 10_000
_MOST_PAYOFFS = 500_000_000  # 2 GB


class Ratings(NamedTuple):
    """The ids, then one entry per rating, with no pair of user and item twice."""

    users: Sequence[str]
    items: Sequence[str]
    user_codes: NDArray[np.integer[Any]]
    item_codes: NDArray[np.integer[Any]]
    values: NDArray[np.float64]


def from_ratings(
    name: str,
    ratings: Ratings,
    threshold: float,
    items: int | None,
    parts: Sequence[FeatureBlock] = (),
) -> Dataset:
    """Make each user a row, and each of the `items` most rated an arm. Unrated items pay 0."""
    counts = np.bincount(ratings.item_codes, minlength=len(ratings.items))
    kept = np.sort(np.argsort(-counts, kind="stable")[: items or DEFAULT_ITEMS])
    rows = len(ratings.users)
    check_size(rows, len(kept), "lower --items")

    arm_of_item = np.full(len(ratings.items), -1)
    arm_of_item[kept] = np.arange(len(kept))
    arms = arm_of_item[ratings.item_codes]
    values = ratings.values[arms >= 0]
    if not (values > threshold).any():
        raise InvalidInput(
            f"no rating in {name} lies strictly above the threshold of {threshold:g}: they run "
            f"from {values.min():g} to {values.max():g}; lower --threshold"
        )
    payoffs = np.zeros((rows, len(kept)), np.float32)
    payoffs[ratings.user_codes[arms >= 0], arms[arms >= 0]] = values > threshold

    unrated = f"{1 - len(values) / payoffs.size:.1%}"
    columns, features = side_by_side(parts, rows)
    return Dataset(
        name=name,
        arms=tuple(ratings.items[item] for item in kept),
        columns=columns,
        features=features,
        payoffs=payoffs,
        users=tuple(ratings.users),
        row_users=np.arange(rows),
        facts={"threshold": f"{threshold:g}", "share unrated": unrated},
        notes=(
            f"{rows:,} users; the arms are the {len(kept):,} most rated of {len(counts):,} items.",
            f"A rating above {threshold:g} pays 1. Unrated pairs ({unrated}) pay 0.",
        ),
    )


def check_size(rows: int, arms: int, remedy: str) -> None:
    """Refuse a table of payoffs before it exhausts memory."""
    if arms > MOST_ARMS:
        raise InvalidInput(f"{arms:,} arms are more than the limit of {MOST_ARMS:,}; {remedy}")
    if rows * arms > _MOST_PAYOFFS:
        raise InvalidInput(
            f"{rows:,} rows by {arms:,} arms would take {rows * arms * 4 / 1e9:.1f} GB; {remedy}"
        )
