"""Ratings as a bandit problem: the arms are items, and one pays if rated above a threshold."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from evenhand.bandits.errors import InvalidInput
from evenhand.replay.dataset_options import ALL, DatasetOptions
from evenhand.replay.datasets.columns import FeatureBlock, side_by_side
from evenhand.replay.datasets.dataset import Dataset, Timeline

DEFAULT_ITEMS = 100
MOST_ARMS = 10_000
_MOST_PAYOFFS = 500_000_000  # 2 GB

_Integers = NDArray[np.integer[Any]]


class Ratings(NamedTuple):
    """The ids, then one entry per rating."""

    users: Sequence[str]
    items: Sequence[str]
    user_codes: _Integers
    item_codes: _Integers
    values: NDArray[np.float64]
    times: NDArray[Any] | None = None  # in any unit; infinite where it is not known

    @classmethod
    def of_numbers(
        cls, users: _Integers, items: _Integers, values: _Integers, times: _Integers | None = None
    ) -> "Ratings":
        """Take columns in which the ids are whole numbers."""
        user_ids, user_codes = np.unique(users, return_inverse=True)
        item_ids, item_codes = np.unique(items, return_inverse=True)
        ids = list(map(str, user_ids)), list(map(str, item_ids))
        return cls(*ids, user_codes, item_codes, values.astype(np.float64), times)

    def without_repeats(self) -> "Ratings":
        """Keep the last entry for each pair of user and item."""
        pairs = self.user_codes.astype(np.int64) * len(self.items) + self.item_codes
        kept = len(pairs) - 1 - np.unique(pairs[::-1], return_index=True)[1]
        entries = self.user_codes[kept], self.item_codes[kept], self.values[kept]
        times = None if self.times is None else self.times[kept]
        return Ratings(self.users, self.items, *entries, times)


def from_ratings(
    name: str,
    ratings: Ratings,
    threshold: float | None,
    options: DatasetOptions,
    parts: Sequence[FeatureBlock] = (),
    lines: Ratings | None = None,
) -> Dataset:
    """Make each user a row, and each of the most rated items an arm. Unrated items pay 0.

    `ratings` has no pair twice, while `lines` also has the ratings that were replaced. With no
    threshold the entries are interactions, which all pay.
    """
    lines = lines or ratings
    counts = np.bincount(ratings.item_codes, minlength=len(ratings.items))
    most = None if options.items == ALL else int(options.items or DEFAULT_ITEMS)
    kept = np.sort(np.argsort(-counts, kind="stable")[:most])
    rows = len(ratings.users)

    arm_of_item = np.full(len(ratings.items), -1)
    arm_of_item[kept] = np.arange(len(kept))
    arms = arm_of_item[ratings.item_codes]
    values = ratings.values[arms >= 0]
    pays = (arms >= 0) & (threshold is None or ratings.values > threshold)
    if not pays.any():
        raise InvalidInput(
            f"no rating in {name} lies strictly above the threshold of {threshold:g}: they run "
            f"from {values.min():g} to {values.max():g}; lower --threshold"
        )
    cells = ratings.user_codes[pays], arms[pays]
    payoffs = csr_array((np.ones(pays.sum(), np.float32), cells), shape=(rows, len(kept)))
    is_small = most is not None and len(kept) <= MOST_ARMS and rows * len(kept) <= _MOST_PAYOFFS

    unrated = f"{1 - len(values) / (rows * len(kept)):.1%}"
    best = "commonest" if threshold is None else "most rated"
    which = "all" if len(kept) == len(counts) else f"the {len(kept):,} {best} of"
    notes = [f"{rows:,} users; the arms are {which} {len(counts):,} items."]
    if threshold is None:
        facts = {"share with no interaction": unrated}
        notes.append(
            f"An item pays 1 if the user has a row with it. Other pairs ({unrated}) pay 0."
        )
    else:
        facts = {"threshold": f"{threshold:g}", "share unrated": unrated}
        notes.append(
            f"A rating above {threshold:g} pays 1, as {pays.sum():,} of the arms' {len(values):,} "
            f"ratings do. Unrated pairs ({unrated}) pay 0."
        )
    history = _first_users(lines, options.history)
    if len(history):
        facts["history"] = f"{len(history):,} users"
        notes.append(
            f"The first {len(history):,} users, by {'id' if ratings.times is None else 'time'}, "
            f"are the history: {payoffs[history].nnz:,} interactions, one for each pair that "
            f"pays. Only the other {rows - len(history):,} come."
        )
    timeline = None
    if options.by_time and lines.times is not None:
        comes = ~np.isin(lines.user_codes, history)
        timeline = Timeline.of(lines.user_codes[comes], lines.times[comes])
    columns, features = side_by_side(parts, rows)
    return Dataset(
        name=name,
        arms=tuple(ratings.items[item] for item in kept),
        columns=columns,
        features=features,
        payoffs=payoffs.toarray() if is_small else payoffs,
        users=tuple(ratings.users),
        row_users=np.arange(rows),
        facts=facts,
        notes=tuple(notes),
        history_rows=history,
        timeline=timeline,
    )


def _first_users(ratings: Ratings, share: float | None) -> NDArray[np.int64]:
    """Return this share of the users, in the order of their first ratings and then of their ids."""
    count = int(round(len(ratings.users) * (share or 0), 6))
    if share and not 0 < count < len(ratings.users):
        raise InvalidInput(
            f"--history {share:g} of {len(ratings.users):,} users leaves nobody "
            + ("to come" if count else "in the history")
        )
    first = np.full(len(ratings.users), np.inf)
    if count and ratings.times is not None:
        np.minimum.at(first, ratings.user_codes, ratings.times)
    return np.argsort(first, kind="stable")[:count]


def check_size(rows: int, arms: int, remedy: str) -> None:
    """Refuse a table of payoffs before it exhausts memory."""
    if arms > MOST_ARMS:
        raise InvalidInput(f"{arms:,} arms are more than the limit of {MOST_ARMS:,}; {remedy}")
    if rows * arms > _MOST_PAYOFFS:
        raise InvalidInput(
            f"{rows:,} rows by {arms:,} arms would take {rows * arms * 4 / 1e9:.1f} GB; {remedy}"
        )
