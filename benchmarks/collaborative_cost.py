"""The CPU time of `collaborative`, beside Vowpal Wabbit's for a row and `implicit`'s for a history.

    python -m benchmarks.collaborative_cost [--runs 3] [--only row] [--only history]

Each peer gets the lighter work. Vowpal Wabbit ranks 100 articles of `news` by id, topic and age,
and we rank all 3,000 by their embeddings. `implicit` fits as many factors as we do, but is
given a ready matrix where we are given ids.
"""

import argparse
import time
from collections.abc import Callable
from statistics import median
from typing import Any

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

from benchmarks.ranking_peers import VowpalBandit
from evenhand import Recommender, simulate
from evenhand.bandits.catalogue.factors import FACTOR_WIDTH
from evenhand.experiments.request_loop import SimulatedRecommender, play_requests
from evenhand.replay.datasets import load_dataset
from evenhand.replay.experiment import plan_experiment
from evenhand.replay.traffic import Traffic

ROUNDS, WARM_UP = 3000, 500
INTERACTIONS, USERS, ITEMS = 1_000_000, 50_000, 10_000


def time_calls(target: Any, choose: str, *others: str) -> list[float]:
    """Return a list that fills with these methods' CPU seconds, from one choice to the next."""
    seconds = [0.0]

    def timed(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            seconds.extend([0.0] * (name == choose))
            start = time.process_time()
            result = method(*arguments)
            seconds[-1] += time.process_time() - start
            return result

        return call

    for name in (choose, *others):
        setattr(target, name, timed(name, getattr(target, name)))
    return seconds


def our_row_ms(policy: str) -> float:
    news = load_dataset("news")
    traffic = Traffic(news, plan_experiment(news, rounds=WARM_UP + ROUNDS + 1))
    recommender = SimulatedRecommender(policy, traffic)
    seconds = time_calls(recommender, "serve", "settle", "offer")
    play_requests(recommender, traffic)
    return 1000 * np.mean(seconds[-ROUNDS - 1 : -1])


def vowpal_row_ms() -> float:
    peer = VowpalBandit("--squarecb")
    seconds = time_calls(peer, "choose", "learn")
    simulate("news", lambda: peer, rounds=WARM_UP + ROUNDS + 1, candidates=100)
    return 1000 * np.mean(seconds[-ROUNDS - 1 : -1])


def draw_history() -> tuple[np.ndarray, np.ndarray]:
    """Return the users and items of distinct pairs. The i-th of either has weight 1/(i + 50)."""
    random = np.random.default_rng(0)

    def draw(count: int) -> np.ndarray:
        weights = 1 / (np.arange(count) + 50)
        return random.choice(count, 2 * INTERACTIONS, p=weights / weights.sum())

    pairs = random.permutation(np.unique(draw(USERS) * ITEMS + draw(ITEMS)))[:INTERACTIONS]
    return np.divmod(pairs, ITEMS)


def our_import_seconds(policy: str, users: np.ndarray, items: np.ndarray) -> float:
    pairs = [(f"u{user}", f"i{item}") for user, item in zip(users, items, strict=True)]
    recommender = Recommender(policy, [f"i{item}" for item in range(ITEMS)])
    start = time.process_time()
    recommender.import_interactions(pairs)
    return time.process_time() - start


def implicit_fit_seconds(users: np.ndarray, items: np.ndarray) -> float:
    matrix = csr_matrix((np.ones(len(users), np.float32), (users, items)))
    model = AlternatingLeastSquares(factors=FACTOR_WIDTH, num_threads=1, random_state=0)
    start = time.process_time()
    model.fit(matrix, show_progress=False)
    return time.process_time() - start


def report(work: str, runs: int, ours: Callable[[], float], theirs: Callable[[], float]) -> None:
    pairs = [(ours(), theirs()) for _ in range(runs)]  # in turn, as the machine's speed drifts
    ratios = [a / b for a, b in pairs]
    medians = " | ".join(f"{median(each):.2f}" for each in zip(*pairs, strict=True))
    spread = f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
    print(f"| {work} | {medians} | {spread} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", action="append", choices=("row", "history"))
    parser.add_argument("--policy", default="collaborative")
    options = parser.parse_args()
    policy, parts = options.policy, options.only or ("row", "history")
    threadpool_limits(1)
    print(f"| work | {policy} | the peer | ratio (range) |\n|---|--:|--:|--:|")
    if "row" in parts:
        work = "CPU ms to choose and learn a row of 5, against Vowpal Wabbit"
        report(work, options.runs, lambda: our_row_ms(policy), vowpal_row_ms)
    if "history" in parts:
        users, items = draw_history()
        our_import_seconds(policy, users[:5000], items[:5000])  # loads the kernels
        report(
            f"CPU s to learn {len(users):,} interactions, against `implicit`",
            options.runs,
            lambda: our_import_seconds(policy, users, items),
            lambda: implicit_fit_seconds(users, items),
        )


if __name__ == "__main__":
    main()
