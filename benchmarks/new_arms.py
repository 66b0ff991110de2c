"""What arms added midway earn in their first plays, under `hybrid-linucb` and `linucb`.

    python -m benchmarks.new_arms [--seeds 20] [--embedding 384]

A third of the arms, drawn anew for each seed, are held back and then added with their features.
Both policies meet the same users and the same luck. With `--embedding`, `hybrid-linucb` is
compared with itself when every arm also has a vector. The output is a Markdown table.
"""

import argparse
from dataclasses import replace
from functools import cache
from itertools import chain

import numpy as np
from scipy import stats

from evenhand import Recommender
from evenhand.replay.datasets import Dataset, load_dataset
from evenhand.replay.datasets.columns import indicators
from evenhand.replay.datasets.labelled import from_labels
from evenhand.replay.environment import RewardFunction
from evenhand.replay.traffic import draw_rows

RIDGES = ((10, 1), (10, 10), (1, 1))  # of hybrid-linucb and linucb: their defaults, then alike
FIRST_PLAYS = 10
_KINDS = ("books", "garden", "music", "sport")


def generated_items() -> Dataset:
    """Make 36 items of four kinds. Each group of users takes to one kind 0.7, to others 0.1."""
    groups, kinds = np.arange(400) % len(_KINDS), np.arange(36) % len(_KINDS)
    users = from_labels("generated items", _KINDS, groups, [indicators("likes", _KINDS, groups)])
    arm_features = {f"item-{n}": {"kind": _KINDS[kind]} for n, kind in enumerate(kinds)}
    payoffs = np.where(groups[:, None] == kinds, 0.7, 0.1).astype(np.float32)
    return replace(users, arms=tuple(arm_features), payoffs=payoffs, arm_features=arm_features)


def with_embedding(dataset: Dataset, size: int, seed: int) -> Dataset:
    """Give each arm a vector of standard normal numbers, which says nothing about it."""
    vectors = np.random.default_rng([seed, size]).normal(size=(len(dataset.arms), size)).tolist()
    arm_features = {
        arm: {"embedding": vector, **dataset.arm_features[arm]}
        for arm, vector in zip(dataset.arms, vectors, strict=True)
    }
    return replace(dataset, arm_features=arm_features)


def first_earnings(dataset: Dataset, policy: str, seed: int, midway: int = 3000) -> float:
    """Return the mean reward of the new arms' FIRST_PLAYS, or of those made in `midway` rounds."""
    order = np.random.default_rng(seed).permutation(dataset.arms).tolist()
    new, old = order[: len(order) // 3], order[len(order) // 3 :]
    recommender = Recommender(policy, {arm: dataset.arm_features[arm] for arm in old}, seed)
    reward_function = RewardFunction(dataset, seed)
    earned: dict[str, list[float]] = {arm: [] for arm in new}
    rows = chain.from_iterable(draw_rows(dataset, seed))
    for round_, row in zip(range(2 * midway), rows, strict=False):
        if round_ == midway:
            recommender.add_arms({arm: dataset.arm_features[arm] for arm in new})
        decision = recommender.decide(features=dataset.context(row))
        [arm] = decision.arms
        [reward] = reward_function([(round_, row, [arm])])
        recommender.reward(decision.id, reward)
        if arm in earned and len(earned[arm]) < FIRST_PLAYS:
            earned[arm].append(reward)
            if all(len(rewards) == FIRST_PLAYS for rewards in earned.values()):
                break
    return float(np.mean([*chain.from_iterable(earned.values())]))


def compare_embedding(seeds: range, size: int) -> None:
    print("| data | without the vector | with it | ratio |")
    print("|---" * 4 + "|")
    for dataset in (generated_items(), load_dataset("rsasm")):
        plain = np.mean([first_earnings(dataset, "hybrid-linucb", seed) for seed in seeds])
        embedded = np.mean(
            [first_earnings(with_embedding(dataset, size, n), "hybrid-linucb", n) for n in seeds]
        )
        ratio = embedded / plain
        print(f"| {dataset.name} | {plain:.3f} | {embedded:.3f} | {ratio:.2f} |", flush=True)


def compare_policies(seeds: range) -> None:
    print("| data | ridges | `hybrid-linucb` | `linucb` | difference | 95% interval |")
    print("|---" * 6 + "|")
    earnings = cache(first_earnings)
    for dataset in (generated_items(), load_dataset("rsasm")):
        for ours, theirs in RIDGES:
            hybrid = [earnings(dataset, f"hybrid-linucb:ridge={ours}", seed) for seed in seeds]
            plain = [earnings(dataset, f"linucb:ridge={theirs}", seed) for seed in seeds]
            low, high = stats.ttest_rel(hybrid, plain).confidence_interval()
            means = f"{np.mean(hybrid):.3f} | {np.mean(plain):.3f} | {(low + high) / 2:+.3f}"
            interval = f"{low:+.3f} to {high:+.3f}"
            print(f"| {dataset.name} | {ours}, {theirs} | {means} | {interval} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--embedding", type=int, metavar="SIZE")
    options = parser.parse_args()
    if options.embedding:
        compare_embedding(range(options.seeds), options.embedding)
    else:
        compare_policies(range(options.seeds))


if __name__ == "__main__":
    main()
