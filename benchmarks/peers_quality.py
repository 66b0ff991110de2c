"""What `personal`, Vowpal Wabbit and MABWiser earn from the same users with the same luck.

    python -m benchmarks.peers_quality [--seeds 2] [--sweep-rounds 12000]

`personal` keeps its defaults. For each case, each peer takes the best of its settings on a
shorter run with a seed of its own. The output is a Markdown table.
"""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from benchmarks.peers import MABWiser, VowpalWabbit
from evenhand.bandits.metrics.arm_use import diversity
from evenhand.experiments.simulation import simulate
from evenhand.replay.datasets import Dataset, load_dataset
from evenhand.replay.environment import RewardFunction
from evenhand.replay.experiment import Experiment
from evenhand.replay.traffic import draw_rows

CASES = {
    "RS-ASM": ("rsasm", Experiment(100_000)),
    "RS-ASM, a fifth flipped": ("rsasm", Experiment(100_000, flip=0.2)),
    "RS-ASM, 10,000 rounds": ("rsasm", Experiment(10_000)),
    "RS-ASM, 2,000 rounds": ("rsasm", Experiment(2_000)),
    "RS-ASM, one drift halfway": ("rsasm", Experiment(100_000, drift=50_000)),
    "Covertype, 50,000 rounds": ("covertype", Experiment(50_000)),
    "shop, 200,000 rounds": ("shop", Experiment(200_000)),
}
SWEEP_SEED = 1000

# Given a dataset, the rows that come, what an arm pays in a round, and a seed: the arms chosen.
Pays = Callable[[int, int], float]
Contender = Callable[[Dataset, list[int], Pays, int], list[int]]


class Result(NamedTuple):
    accuracy: float
    diversity: float
    p10: float


def vowpal_wabbit(
    options: str, dataset: Dataset, rows: list[int], pays: Pays, seed: int
) -> list[int]:
    peer, arms = VowpalWabbit(len(dataset.arms), options, seed), []
    for round_, row in enumerate(rows):
        arms.append(peer.choose(dataset.users[dataset.row_users[row]], dataset.context(row)))
        peer.learn(pays(round_, arms[-1]))
    return arms


def mabwiser(
    alpha: float | None, dataset: Dataset, rows: list[int], pays: Pays, seed: int
) -> list[int]:
    """Play LinUCB, or Thompson sampling with no alpha, in batches: a call takes milliseconds."""
    make = partial(MABWiser, len(dataset.arms), dataset.columns, seed=seed)
    peer = make("ThompsonSampling") if alpha is None else make("LinUCB", alpha=alpha)
    size = min(100, len(rows) // 100)
    arms: list[int] = []
    for start in range(0, len(rows), size):
        chosen = peer.choose_batch([dataset.context(row) for row in rows[start : start + size]])
        peer.learn_batch([pays(round_, arm) for round_, arm in enumerate(chosen, start)])
        arms += chosen
    return arms


SWEEPS: dict[str, dict[str, Contender]] = {
    "Vowpal Wabbit": {
        options: partial(vowpal_wabbit, f"--squarecb {options}")
        for rate in (0.1, 0.5, 2, 8)
        for options in (f"-l {rate} --gamma_scale 10", f"-l {rate} --gamma_scale 300")
    },
    "MABWiser": {
        **{f"LinUCB, alpha={alpha}": partial(mabwiser, alpha) for alpha in (0.1, 0.3, 1.0)},
        "ThompsonSampling": partial(mabwiser, None),
    },
}


def play(contender: Contender, dataset: Dataset, experiment: Experiment, seed: int) -> Result:
    """Do for a peer what `simulate` does for our policies."""
    rows = list(map(int, islice(chain.from_iterable(draw_rows(dataset, seed)), experiment.rounds)))
    reward_function = RewardFunction(dataset, seed, experiment.drift, experiment.flip)
    rewards = np.zeros(len(rows))

    def pays(round_: int, arm: int) -> float:
        rewards[round_] = reward_function([(round_, rows[round_], [dataset.arms[arm]])])[0]
        return float(rewards[round_])

    plays = np.bincount(contender(dataset, rows, pays, seed), minlength=len(dataset.arms))
    _, users = np.unique(dataset.row_users[rows], return_inverse=True)
    by_user = np.bincount(users, rewards) / np.bincount(users)
    p10 = np.percentile(by_user, 10, method="inverted_cdf")
    return Result(float(rewards.mean()), diversity(plays.tolist()), float(p10))


def play_personal(dataset: Dataset, experiment: Experiment, seed: int) -> Result:
    measures = simulate(dataset, "personal", experiment, seed).measures
    return Result(measures.accuracy, measures.diversity, measures.user_accuracy["p10"])


def best_setting(
    sweep: dict[str, Contender], dataset: Dataset, experiment: Experiment, rounds: int
) -> str:
    rounds = min(rounds, experiment.rounds)
    short = replace(experiment, rounds=rounds, drift=experiment.drift * rounds // experiment.rounds)
    return max(sweep, key=lambda name: play(sweep[name], dataset, short, SWEEP_SEED).accuracy)


def print_row(case: str, who: str, results: Sequence[Result]) -> None:
    mean = Result(*np.mean(results, axis=0))
    figures = f"{mean.accuracy:.3f} | {mean.diversity:.2f} | {mean.p10:.2f}"
    print(f"| {case} | {who} | {figures} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--sweep-rounds", type=int, default=12_000)
    arguments = parser.parse_args()
    seeds, load = range(arguments.seeds), cache(load_dataset)
    print("| case | who | accuracy | diversity | 10th percentile |\n|---|---|---|---|---|")
    for case, (name, experiment) in CASES.items():
        dataset = load(name)
        print_row(case, "`personal`", [play_personal(dataset, experiment, s) for s in seeds])
        for peer, sweep in SWEEPS.items():
            setting = best_setting(sweep, dataset, experiment, arguments.sweep_rounds)
            results = [play(sweep[setting], dataset, experiment, seed) for seed in seeds]
            print_row("", f"{peer}, `{setting}`", results)


if __name__ == "__main__":
    main()
