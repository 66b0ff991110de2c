"""Threads that share a Recommender. TEST_THREAD_ROUNDS=100000 gives a longer run."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numba

from evenhand import Recommender
from evenhand.bandits.numeric.jit import specialise

THREADS = 8
ROUNDS = int(os.environ.get("TEST_THREAD_ROUNDS", 8000))


def in_threads(work):
    """Run `work(number)` in every thread at once, switching between them as often as can be."""
    start, interval = Barrier(THREADS), sys.getswitchinterval()

    def run(number):
        start.wait()
        return work(number)

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(THREADS) as pool:
            return list(pool.map(run, range(THREADS)))
    finally:
        sys.setswitchinterval(interval)


def test_each_round_is_counted_once_while_users_arms_and_features_grow(tmp_path):
    recommender, each = Recommender(arms=["first"], seed=0), ROUNDS // THREADS
    step = each // 5

    def play(thread):
        ids = []
        for number in range(each):
            user, stage = f"{thread}-{number // 2}", f"{thread}-{number // step}"
            decision = recommender.decide(user, {stage: 1}, eligible=["first", stage])
            assert recommender.reward(decision.id, number % 4 == 0)
            ids.append(decision.id)
            if number % step == thread:
                recommender.add_arms([f"passing {stage}"])
                assert recommender.warm_start([{"arms": [stage], "reward": 1}]) == 1
                recommender.retire_arms([f"passing {stage}"])
                recommender.save(tmp_path / "model")
                assert Recommender.load(tmp_path / "model").summary()["rounds"] > number
            if number % 50 == 0:
                assert stage in recommender.scores(user, {stage: 1})
                assert recommender.summary()["rounds"] > number
        return ids

    ids = [id for played in in_threads(play) for id in played]
    assert len(set(ids)) == ROUNDS
    summary = recommender.summary()
    assert [summary[key] for key in ("rounds", "users", "accuracy")] == [ROUNDS, ROUNDS / 2, 0.25]
    assert len(recommender.scores()) == 1 + 5 * THREADS
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_threads_that_race_on_one_id_get_one_decision_and_one_reward():
    recommender = Recommender(arms=range(20), seed=0)
    decided = in_threads(lambda _: [recommender.decide("u", id=id) for id in range(300)])
    counted = in_threads(lambda _: sum(recommender.reward(id, 1) for id in range(300)))
    assert decided == [decided[0]] * THREADS
    assert sum(counted) == recommender.summary()["rounds"] == 300


def test_recommenders_that_save_to_one_path_leave_one_whole_file(tmp_path):
    def save(thread):
        recommender = Recommender(arms=range(1 + 10 * thread))
        for _ in range(10):
            recommender.save(tmp_path / "model")

    in_threads(save)
    assert len(Recommender.load(tmp_path / "model").scores()) % 10 == 1


def first(values):
    return values[0]


def test_kernels_compiled_at_once_are_each_cached_in_their_own_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("EVENHAND_CACHE", str(tmp_path))
    usual = numba.config.CACHE_DIR

    def run(thread):
        values = (thread,) * (1 + thread)
        return specialise(first, values)(values)

    assert in_threads(run) == list(range(THREADS))
    folders = [len(list(folder.rglob("*.nbc"))) for folder in (tmp_path / "kernels").iterdir()]
    assert (folders, numba.config.CACHE_DIR) == ([1] * THREADS, usual)
