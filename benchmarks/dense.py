"""The CPU time of a decision among 1,000 arms with 128 dense features, beside plain numpy.

    python -m benchmarks.dense [--policy linucb] [--older CHECKOUT] [--runs 3]

Every contender learns the same log and then decides the same contexts, on one thread. Each has a
process of its own, and they take turns. A batch is timed from its packed contexts.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

ARMS, FEATURES, PLAYS, BATCH = 1000, 128, 3, 32
COLUMNS = 1 + FEATURES
_DRAWS = np.random.default_rng(0)
LOGGED = _DRAWS.normal(size=(ARMS, PLAYS, FEATURES))
REWARDS = _DRAWS.random((ARMS, PLAYS))

Contender = Callable[[np.ndarray], dict[str, Any]]  # from contexts to its times and choices


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    """Return the CPU milliseconds for each of BATCH decisions, and the result."""
    start = time.process_time()
    result = work()
    return (time.process_time() - start) * 1000 / BATCH, result


def evenhand(policy: str) -> Contender:
    from evenhand import Recommender

    def named(values: np.ndarray) -> dict[str, float]:
        return {f"x{number}": value for number, value in enumerate(values.tolist())}

    recommender = Recommender(policy, range(ARMS), seed=0)
    recommender.warm_start(
        {"features": named(LOGGED[arm, play]), "arms": [arm], "reward": float(REWARDS[arm, play])}
        for arm, play in np.ndindex(ARMS, PLAYS)
    )
    recommender.decide(features=named(LOGGED[0, 0]))  # loads the kernel

    def measure(contexts: np.ndarray) -> dict[str, Any]:
        requests = [*map(named, contexts)]
        single, decisions = timed(lambda: [recommender.decide(features=x) for x in requests])
        # A worker's path. These names are the same in every release so far.
        rounds = [recommender._join.rounds[decision.id.encode()] for decision in decisions]
        batch, _ = timed(lambda: recommender._partition.choose(rounds, [1] * BATCH, [b""] * BATCH))
        return {"single": single, "batch": batch, "arms": [int(d.arms[0]) for d in decisions]}

    return measure


def plain_numpy() -> Contender:
    """LinUCB, with all the arms' inverses in one call of BLAS."""
    from evenhand.bandits.policies.linucb import LinUCB

    logged, alpha = np.insert(LOGGED, 0, 1, axis=2), LinUCB().width()
    inverses = np.linalg.inv(logged.mT @ logged + np.eye(COLUMNS))
    thetas = np.einsum("aij,apj,ap->ai", inverses, logged, REWARDS, optimize=True)
    rows = inverses.reshape(-1, COLUMNS)

    def choose(xs: np.ndarray) -> list[int]:
        variances = np.einsum("baj,bj->ba", (xs @ rows.T).reshape(len(xs), ARMS, COLUMNS), xs)
        return np.argmax(xs @ thetas.T + alpha * np.sqrt(variances), axis=1).tolist()

    def measure(contexts: np.ndarray) -> dict[str, Any]:
        xs = np.insert(contexts, 0, 1, axis=1)
        single, arms = timed(lambda: [choose(x[None])[0] for x in xs])
        read, _ = timed(lambda: [rows.ravel() @ rows.ravel() for _ in xs])
        batch, bandwidth = timed(lambda: choose(xs))[0], rows.nbytes / read / 1e6
        return {"single": single, "batch": batch, "arms": arms, "bandwidth": bandwidth}

    return measure


def contend(name: str) -> None:
    """Measure once for each seed that is read."""
    measure = plain_numpy() if name == "numpy" else evenhand(name)
    for seed in sys.stdin:
        contexts = np.random.default_rng(int(seed)).normal(size=(BATCH, FEATURES))
        print(json.dumps(measure(contexts)), flush=True)


def take_turns(contenders: dict[str, tuple[str, dict[str, str]]], runs: int) -> dict[str, list]:
    results: dict[str, list] = {label: [] for label in contenders}
    with ExitStack() as stack:
        children = {}
        for label, (name, env) in contenders.items():
            child = subprocess.Popen(
                [sys.executable, "-m", "benchmarks.dense", "--contend", name],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | env | {"OPENBLAS_NUM_THREADS": "1"},
                text=True,
            )
            children[label] = stack.enter_context(child)
        for seed in range(1 + runs):  # the first turn waits for them all to start
            for label, child in children.items():
                print(1 + seed, file=child.stdin, flush=True)
                results[label].append(json.loads(child.stdout.readline()))
    return {label: turns[1:] for label, turns in results.items()}


def report(results: dict[str, list]) -> None:
    ours = results["evenhand"]
    print("| dense features | one at a time | ratio | in batches of 32 | ratio | same choices |")
    print("|---|--:|--:|--:|--:|--:|")
    for label, turns in results.items():
        pairs, cells = [*zip(turns, ours, strict=True)], [label]
        for way in ("single", "batch"):
            cells.append(f"{median(turn[way] for turn in turns):.1f} ms")
            cells.append(f"{median(theirs[way] / own[way] for theirs, own in pairs):.1f}")
        same = sum(np.equal(theirs["arms"], own["arms"]).sum() for theirs, own in pairs)
        print(f"| {' | '.join(cells)} | {same} of {BATCH * len(pairs)} |")
    bandwidth = median(turn["bandwidth"] for turn in results["numpy's LinUCB"])
    triangles = ARMS * COLUMNS * (COLUMNS + 1) / 2 / bandwidth / 1e6
    print(
        f"\nOne core reads {bandwidth:.1f} GB a second. A triangle of every arm's inverse takes "
        f"{8 * triangles:.1f} ms to read in float64, and {4 * triangles:.1f} ms in float32.\n"
    )


def table(runs: int, older: Path | None, policy: str = "linucb") -> None:
    from benchmarks.system import checkout_env  # which an older checkout could not import

    contenders = {"evenhand": (policy, {}), "numpy's LinUCB": ("numpy", {})}
    if older:
        contenders["the older checkout"] = policy, checkout_env(older)
    report(take_turns(contenders, runs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--policy", default="linucb")
    parser.add_argument("--older", type=Path, help="also measure this checkout")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--contend", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.contend:
        contend(options.contend)
    else:
        table(options.runs, options.older, options.policy)


if __name__ == "__main__":
    main()
