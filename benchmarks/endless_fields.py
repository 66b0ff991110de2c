"""What a session id in every context costs in accuracy on RS-ASM.

    python -m benchmarks.endless_fields [--seeds 3] [--rounds 10000]

The useful features come from the start, or only after LATE rounds. Accuracy is taken over the
rounds that have them. Every run of a seed meets the same users. The output is a Markdown table.
"""

import argparse
import logging
from itertools import chain, product

import numpy as np

from evenhand import Recommender
from evenhand.replay.datasets import Dataset, load_dataset
from evenhand.replay.environment import RewardFunction
from evenhand.replay.traffic import draw_rows

LATE = 5000
SESSION_LENGTHS = (0, 1, 5)  # in rounds, where 0 is no session id


def accuracy(
    dataset: Dataset, policy: str, seed: int, rounds: int, start: int, session_length: int
) -> float:
    """Return the mean reward of the `rounds` from `start`, when the useful features appear."""
    recommender = Recommender(policy, list(dataset.arms), seed)
    reward_function = RewardFunction(dataset, seed)
    rows, earned = chain.from_iterable(draw_rows(dataset, seed)), []
    for round_, row in zip(range(start + rounds), rows, strict=False):
        session = {"session": f"s{round_ // session_length}"} if session_length else {}
        features = session | (dataset.context(row) if round_ >= start else {})
        decision = recommender.decide(dataset.users[dataset.row_users[row]], features)
        [reward] = reward_function([(round_, row, decision.arms)])
        recommender.reward(decision.id, reward)
        earned.append(reward)
    return float(np.mean(earned[start:]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=10_000)
    options, dataset = parser.parse_args(), load_dataset("rsasm")
    logging.disable(logging.WARNING)  # every run with an id would say that it is limited
    print("| policy | features from round | no id | a new id each round | each id 5 times |")
    print("|---" * 5 + "|")
    for policy, start in product(("linucb", "personal"), (0, LATE)):
        runs = [
            [accuracy(dataset, policy, seed, options.rounds, start, n) for n in SESSION_LENGTHS]
            for seed in range(options.seeds)
        ]
        means = " | ".join(f"{mean:.3f}" for mean in np.mean(runs, axis=0))
        print(f"| `{policy}` | {start:,} | {means} |", flush=True)


if __name__ == "__main__":
    main()
