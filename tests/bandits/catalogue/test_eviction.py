import numpy as np

from evenhand import Recommender
from evenhand.bandits.catalogue.eviction import LastNamed


def test_times_that_pass_from_worker_to_worker_do_not_grow():
    named = LastNamed()
    named.note(np.array([3, 99]), 7, 100)
    room = len(named.times)
    for _ in range(30):
        named = LastNamed([named.times])
    assert len(named.times) <= room
    assert [named.of(row) for row in (2, 3, 99, 1000)] == [0, 7, 7, 0]


def test_merging_keeps_the_later_time_of_each_row():
    named = LastNamed([np.array([5, 0, 1]), np.array([2, 3, 0, 4]), np.zeros(9, np.int64)])
    assert [named.of(row) for row in range(5)] == [5, 3, 1, 4, 0]


def test_a_recommender_that_is_saved_and_loaded_again_and_again_does_not_grow(tmp_path):
    recommender, file, sizes = Recommender("random"), tmp_path / "saved", []
    recommender.decide("ann", eligible=range(100))
    for _ in range(50):
        recommender.save(file)
        sizes.append(file.stat().st_size)
        recommender = Recommender.load(file)
    assert len(set(sizes[1:])) == 1
