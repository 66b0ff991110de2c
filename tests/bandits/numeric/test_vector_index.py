"""The index against a plain scan, on vectors in clusters."""

import numpy as np
import pytest

from evenhand.bandits.numeric import vector_index
from evenhand.bandits.numeric.vector_index import VectorIndex

ROWS, PLACES = 20_000, 12


class World:
    def __init__(self, searches=40):
        self.draws = draws = np.random.default_rng(0)
        self.topics = draws.integers(8, size=ROWS)
        self.vectors = draws.normal(size=(8, PLACES))[self.topics]
        self.vectors += draws.normal(0, 0.5, (ROWS, PLACES))
        self.index = VectorIndex(lambda rows: self.vectors[rows])
        self.recall(searches)

    def recall(self, searches=100, allowed=None, weights=1.0):
        allowed = np.ones(len(self.vectors), bool) if allowed is None else allowed
        before, found = allowed.copy(), []
        for query in self.draws.normal(size=(searches, PLACES)) * weights:
            rows = self.index.search(query, allowed, 32)
            assert len(set(rows)) == min(32, allowed.sum()) and allowed[rows].all()
            scores = np.where(allowed, self.vectors @ query, -np.inf)
            found.append(np.isin(np.argpartition(-scores, 10)[:10], rows).mean())
        assert np.array_equal(allowed, before)
        return np.sum(found) / max(1, searches)

    def replace(self, rows, vectors):
        self.vectors[rows] = vectors
        self.index.mark_changed(rows)


@pytest.fixture(autouse=True)
def few_loose_rows(monkeypatch):
    monkeypatch.setattr(vector_index, "_MOST_LOOSE", 128)


def test_it_finds_the_best_rows_and_only_allowed_ones():
    world = World()
    assert world.recall() >= 0.95
    for allowed in (world.topics == 3, np.arange(ROWS) % 50 == 0, np.arange(ROWS) < 12):
        assert world.recall(allowed=allowed) >= 0.95


def test_it_follows_rows_that_change_a_few_at_a_time_or_all_at_once():
    world = World()
    for count in (1, 5, 100, 100, 3000, ROWS):
        rows = world.draws.choice(ROWS, count, replace=False)
        world.replace(rows, world.draws.normal(0, 1.5, (count, PLACES)))
        assert world.recall(50) >= 0.85  # the cells were made for vectors of another kind


def test_it_takes_in_new_rows():
    world = World()
    for count in (10, 500, 2 * ROWS):
        world.vectors = np.vstack([world.vectors, world.draws.normal(0, 2, (count, PLACES))])
        assert world.recall(50) >= 0.75  # nearly all of the best are among the new


def test_a_row_far_from_every_centre_is_found_however_much_changes_after_it():
    world = World()
    world.vectors[:, 0] = 0
    world.replace(np.arange(ROWS), world.vectors)
    world.recall(1)
    world.replace(np.array([7]), 30 * np.eye(PLACES)[0])
    for rows in np.arange(100, 1000).reshape(-1, 100):
        world.replace(rows, world.vectors[rows])
        query = world.draws.normal(size=PLACES) + 5 * np.eye(PLACES)[0]
        assert 7 in world.index.search(query, np.ones(ROWS, bool), 10)


def test_it_recovers_when_the_queries_turn_to_places_that_they_had_ignored():
    world, first_half = World(searches=0), np.arange(PLACES) < PLACES / 2
    world.vectors = world.draws.normal(size=(ROWS, PLACES))
    world.recall(40, weights=first_half)
    assert world.recall(10, weights=~first_half) < 0.5
    world.recall(300, weights=~first_half)
    assert world.recall(weights=~first_half) >= 0.95


def test_the_same_calls_give_the_same_rows():
    query, allowed = np.ones(PLACES), np.ones(ROWS, bool)
    first, second = (World().index.search(query, allowed, 500).tolist() for _ in range(2))
    assert first == second
