"""How often the 95% intervals of `evenhand evaluate` cover a frozen policy's true value.

Each trial logs RS-ASM traffic under `linucb:explore=0.2`, which learns as it serves. The frozen
policy is a LinUCB trained beforehand. RS-ASM has every reward, so its true value is exact.

    python -m benchmarks.coverage
"""

import argparse
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from evenhand import Recommender
from evenhand.bandits.state.saved import read_saved
from evenhand.experiments.evaluation import evaluate
from evenhand.replay.datasets import load_dataset
from evenhand.replay.datasets.dataset import Dataset
from evenhand.replay.logs import Log, LoggedRound

LOGGER, TRAINING_SEED = "linucb:explore=0.2", 1_000_000
ESTIMATORS = ("ips", "snips", "doubly_robust", "replay")


def serve(recommender: Recommender, dataset: Dataset, rounds: int, seed: int) -> Log:
    arms, logged = list(dataset.arms), []
    contexts = [dataset.context(row) for row in range(len(dataset))]
    for row in np.random.default_rng(seed).integers(len(dataset), size=rounds):
        decision = recommender.decide(features=contexts[row])
        reward = float(dataset.payoffs[row, arms.index(decision.arms[0])])
        recommender.reward(decision.id, reward)
        logged.append(
            LoggedRound(
                features=contexts[row],
                eligible=arms,
                arms=decision.arms,
                propensities=decision.propensities,
                rewards=[reward],
            )
        )
    return Log(Path(dataset.name), logged, range(1, rounds + 1))


def true_value(recommender: Recommender, dataset: Dataset) -> float:
    """Average, over all rows, what the arms with the highest index pay."""
    total = 0.0
    for row in range(len(dataset)):
        scores = np.array(list(recommender.scores(features=dataset.context(row)).values()))
        total += float(dataset.payoffs[row, scores == scores.max()].mean())
    return total / len(dataset)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200, help="seeds, from 0")
    parser.add_argument("--rounds", type=int, default=5000, help="in each log, and in training")
    options = parser.parse_args()
    dataset = load_dataset("rsasm")
    target = Recommender("linucb", dataset.arms, TRAINING_SEED)
    serve(target, dataset, options.rounds, TRAINING_SEED)
    truth = true_value(target, dataset)
    with TemporaryDirectory() as folder:
        target.save(path := Path(folder) / "frozen")
        frozen = read_saved(path)

    covered: Counter[str] = Counter()
    results = []
    for seed in range(options.trials):
        log = serve(Recommender(LOGGER, dataset.arms, seed), dataset, options.rounds, seed)
        results.append(result := evaluate(log, {"frozen": frozen}, seed).policies["frozen"])
        for name in ESTIMATORS:
            covered[name] += getattr(result, name).low <= truth <= getattr(result, name).high

    print(f"true value {truth:.4f}; {options.trials} logs of {options.rounds:,} rounds")
    print(f"{'estimator':<14} covered  mean estimate  mean half-width")
    for name in ESTIMATORS:
        estimates = [getattr(result, name) for result in results]
        value = np.mean([each.value for each in estimates])
        margin = np.mean([(each.high - each.low) / 2 for each in estimates])
        print(f"{name:<14} {covered[name]:>7} {value:>14.4f} {margin:>16.4f}")
    sizes = [result.effective_sample_size for result in results]
    doubted = sum(bool(result.doubts) for result in results)
    print(f"median effective sample {np.median(sizes):.0f}; doubted in {doubted} trials")


if __name__ == "__main__":
    main()
