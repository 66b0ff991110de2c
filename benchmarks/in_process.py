"""Measurements in one process: ours, and the peers on the same rounds."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.peers import VowpalWabbit
from evenhand import Recommender
from evenhand.experiments.simulation import simulate
from evenhand.replay.datasets import Dataset
from evenhand.replay.experiment import Experiment

Visit = tuple[str, dict[str, float], list[float]]  # the user, the features, and what each arm pays


def per_cpu_second(rounds: int, work: Callable[[], Any]) -> float:
    start = time.process_time()
    work()
    return rounds / (time.process_time() - start)


def visits_of(dataset: Dataset, rounds: int) -> list[Visit]:
    rows = np.random.default_rng(0).integers(0, len(dataset), rounds).tolist()
    by_row = {
        row: (
            dataset.users[dataset.row_users[row]],
            dataset.context(row),
            dataset.payoffs[row].tolist(),
        )
        for row in set(rows)
    }
    return [by_row[row] for row in rows]


def recommender_rate(dataset: Dataset, rounds: int, policy: str = "linucb") -> float:
    recommender = Recommender(policy, dataset.arms, seed=0)
    number_of = {arm: number for number, arm in enumerate(dataset.arms)}

    def play(visits: list[Visit]) -> None:
        for user, features, pays in visits:
            decision = recommender.decide(user, features)
            recommender.reward(decision.id, pays[number_of[decision.arms[0]]])

    visits = visits_of(dataset, rounds)
    play(visits[:500])  # loads the kernels
    return per_cpu_second(rounds, lambda: play(visits))


def vowpal_wabbit_rate(dataset: Dataset, rounds: int) -> float:
    peer = VowpalWabbit(len(dataset.arms), "--cb_explore_adf --squarecb -q UA")
    visits = visits_of(dataset, rounds)

    def play() -> None:
        for _, features, pays in visits:
            peer.learn(pays[peer.choose(None, features)])

    return per_cpu_second(rounds, play)


def simulation_rate(dataset: Dataset, rounds: int, policy: str = "linucb") -> float:
    simulate(dataset, policy, Experiment(10))  # loads the kernel
    return per_cpu_second(rounds, lambda: simulate(dataset, policy, Experiment(rounds)))


def mabwiser_rate(dataset: Dataset, rounds: int, batch: int = 256) -> float:
    """From arrays, as `simulate` is."""
    from mabwiser.mab import MAB, LearningPolicy

    contexts = np.column_stack([np.ones(len(dataset)), dataset.features.toarray()])
    bandit = MAB(list(range(len(dataset.arms))), LearningPolicy.LinUCB(alpha=2.224), seed=0)
    bandit.fit([0], [0], 0 * contexts[:1])
    batches = np.random.default_rng(0).integers(0, len(dataset), (rounds // batch, batch))

    def play() -> None:
        for rows in batches:
            arms = np.array(bandit.predict(contexts[rows]))
            bandit.partial_fit(arms, dataset.payoffs[rows, arms], contexts[rows])

    return per_cpu_second(batches.size, play)
