"""What `explore` costs a policy, and how well its log then evaluates another one.

    python -m benchmarks.explore [--policy personal] [--seeds 3]

The other policy always shows the arm that is best overall, so its true reward is known. It is
estimated as `evenhand evaluate` does for SNIPS, with the same doubts. The output is a Markdown
table of means over the seeds.
"""

import argparse
from itertools import chain, islice

import numpy as np

from evenhand import Recommender
from evenhand.bandits.metrics.off_policy.weighted_sums import WeightedSums
from evenhand.replay.datasets import Dataset, load_dataset
from evenhand.replay.traffic import draw_rows

ROUNDS = {"rsasm": 50_000, "shop": 100_000}
EXPLORE = (0, 0.02, 0.1)


def logged_run(dataset: Dataset, policy: str, seed: int, other: int) -> tuple[float, WeightedSums]:
    """Return the true rate of the policy's choices, and its log's sums for the `other` arm."""
    recommender, count = Recommender(policy, range(len(dataset.arms)), seed), ROUNDS[dataset.name]
    luck = np.random.default_rng([seed, 9]).random(count)  # the seed alone gives the rows' draws
    rates, weights = np.zeros((2, count))
    for round_, row in enumerate(islice(chain.from_iterable(draw_rows(dataset, seed)), count)):
        decision = recommender.decide(int(dataset.row_users[row]), dataset.context(row))
        [arm], [propensity] = map(int, decision.arms), decision.propensities
        rates[round_] = dataset.payoffs[row, arm]
        weights[round_] = (arm == other) / (propensity or np.inf)
        recommender.reward(decision.id, bool(luck[round_] < rates[round_]))
    return float(rates.mean()), WeightedSums.of(1.0 * (luck < rates), weights)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--policy", default="personal")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    print("| data | `explore` | earns | other policy: truth | estimate | 95% interval | doubted |")
    print("|---" + "|--:" * 6 + "|")
    for dataset in map(load_dataset, ROUNDS):
        truths = np.average(dataset.payoffs, axis=0, weights=dataset.weights)
        for explore in EXPLORE:
            policy, other = f"{options.policy}:explore={explore}", int(truths.argmax())
            runs = [logged_run(dataset, policy, seed, other) for seed in range(options.seeds)]
            estimates = [found for _, sums in runs if (found := sums.reward())]
            figures = (
                f"{np.mean([earned for earned, _ in runs]):.4f} | {truths[other]:.4f}",
                f"{np.mean([each.value for each in estimates]):.4f}",
                f"±{np.mean([each.high - each.low for each in estimates]) / 2:.4f}",
                f"{sum(any(sums.flaws()) for _, sums in runs)} of {options.seeds}",
            )
            print(f"| `{dataset.name}` | {explore} | {' | '.join(figures)} |", flush=True)


if __name__ == "__main__":
    main()
