"""Narrowing a large catalogue to the few hundred arms that are worth scoring for one request.

The policy then chooses among these alone, so its propensities are conditional on the shortlist.
"""

import math
from typing import Protocol

import numpy as np

from evenhand.bandits.catalogue.arm_table import ArmTable, RowMask
from evenhand.bandits.numeric.layout import Floats, Ints

MOST_EXACT = 20_000  # candidates, all of which are scored

_BEST, _RANDOM, _NEW = 96, 32, 32  # arms of each kind on a shortlist, beyond the row's length
_NEWEST = 1024  # the arms that count as new
# An arm's vector is read again whenever its age, plus an hour, has grown by a fifth.
_HOUR, _AGEING = 3600.0, 1.2
_SWEEP_SECONDS, _SWEEP_SEARCHES = 600.0, 32  # at least, between looks for such arms


class SearchableState(Protocol):
    """What a policy's state adds, in plain numpy, so that not every arm need be scored."""

    def search_vectors(self, arms: Ints, time: float) -> Floats:
        """Return a row for each arm. It changes only as the arm ages, is played or is rebuilt."""

    def search_queries(self) -> list[Floats]:
        """Return vectors whose products with those rank the arms of the request just scored.

        The best arms by each of them are taken, as no one product need give the exact order.
        """


class ArmSearch:
    """One model's index of its arms, which is built at the first search and never stored."""

    def __init__(self, arms: ArmTable) -> None:
        # faiss takes a moment to load, and few catalogues need it.
        from evenhand.bandits.numeric.vector_index import VectorIndex

        self._arms = arms
        self._index = VectorIndex(lambda rows: self._state.search_vectors(rows, self._time))
        self._time = self._swept_at = math.nan
        self._since_sweep = 0
        self._newest, self._version = np.zeros(0, np.int64), -1

    def mark_changed(self, rows: Ints) -> None:
        self._index.mark_changed(rows)

    def shortlist(
        self, state: SearchableState, is_allowed: RowMask, slots: int, time: float, seed: int
    ) -> Ints:
        """Return the best allowed arms, some of the newest and some at random, in row order."""
        self._state, self._time = state, time
        self._follow_ages()
        self._follow_arrivals()
        queries = state.search_queries()
        best = [self._index.search(query, is_allowed, _BEST + slots) for query in queries]
        draws = np.random.default_rng(seed)  # apart from the policy's, which it must not foretell
        new = self._newest[is_allowed[self._newest]]
        new = new[draws.integers(len(new), size=_NEW)] if len(new) > _NEW else new
        return np.unique(np.concatenate([*best, new, _sample(is_allowed, draws)]))

    def _follow_ages(self) -> None:
        self._since_sweep += 1
        if math.isnan(self._swept_at):
            self._swept_at = self._time
        is_due = abs(self._time - self._swept_at) > _SWEEP_SECONDS
        if is_due and self._since_sweep >= _SWEEP_SEARCHES:
            published, _ = self._arms.lifetimes()
            before, now = (
                np.floor(np.log1p(np.maximum(time - published, 0) / _HOUR) / math.log(_AGEING))
                for time in (self._swept_at, self._time)
            )
            self.mark_changed(np.flatnonzero(before != now))
            self._swept_at, self._since_sweep = self._time, 0

    def _follow_arrivals(self) -> None:
        if self._version != self._arms.version:
            self._newest, self._version = self._arms.last_added(_NEWEST), self._arms.version


def _sample(is_allowed: RowMask, draws: np.random.Generator) -> Ints:
    """Draw allowed rows, each as likely as any other."""
    tries = 2 * _RANDOM
    while True:
        rows = draws.integers(len(is_allowed), size=tries)
        if len(rows := rows[is_allowed[rows]]) >= _RANDOM:
            return rows[:_RANDOM]
        tries *= 8
