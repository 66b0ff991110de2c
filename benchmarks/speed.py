"""Our speed beside the peers', on RS-ASM. Each pair is measured in turn, several times."""

import argparse
import sys
from collections.abc import Callable
from statistics import median
from typing import Any

from benchmarks import in_process, pipeline
from benchmarks.system import NewSystem, System, kafka
from evenhand.bandits.errors import Failure
from evenhand.replay.datasets import Dataset, load_dataset

STAND_IN = "shop"  # it is generated, so it is always at hand


def rsasm_or_stand_in() -> Dataset:
    try:
        return load_dataset("rsasm")
    except Failure as error:
        remark = f"Measuring on {STAND_IN!r}, so the figures are not those of docs/performance.md."
        print(f"RS-ASM is not here: {error}\n{remark}\n", file=sys.stderr)
        return load_dataset(STAND_IN)


def in_turn(runs: int, *measures: Callable[[], Any]) -> list[tuple[Any, ...]]:
    """Return each measure's results. Taking turns keeps a drifting machine out of the ratios."""
    return list(zip(*([measure() for measure in measures] for _ in range(runs)), strict=True))


def report(work: str, ours: Any, against: str, theirs: Any, target: str) -> None:
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    spread = f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
    figures = [f"{median(each):,.{0 if median(each) > 100 else 1}f}" for each in (ours, theirs)]
    print(f"| {work} | {figures[0]} | {against} | {figures[1]} | {spread} | {target} |", flush=True)


def backlog(new_system: NewSystem, dataset: Dataset, runs: int, shrink: int) -> None:
    with (
        new_system() as ours,
        new_system() as plain,
        pipeline.forwarder(plain, "plain_faust", "contexts", "decisions") as agent,
    ):
        worker = pipeline.start_worker(ours, dataset.arms, "linucb")
        pipeline.drain_worker(ours, worker, pipeline.contexts_of(dataset, 2000))
        pipeline.drain_forwarder(plain, agent, pipeline.contexts_of(dataset, 2000))
        drains, forwards, peer = in_turn(
            runs,
            lambda: pipeline.drain_worker(
                ours, worker, pipeline.contexts_of(dataset, 100_000 // shrink)
            ),
            lambda: pipeline.drain_forwarder(
                plain, agent, pipeline.contexts_of(dataset, 10_000 // shrink)
            ),
            lambda: in_process.vowpal_wabbit_rate(dataset, 5000 // shrink),
        )
    rates = [drain.per_cpu_second for drain in drains]
    work = f"a worker draining a backlog, in {max(drain.resident_mib for drain in drains):.0f} MiB"
    report(work, rates, "a plain Faust agent", [drain.per_cpu_second for drain in forwards], "7")
    report("the same", rates, "Vowpal Wabbit", peer, "4")


def library(new_system: NewSystem, dataset: Dataset, runs: int, shrink: int) -> None:
    recommender, vowpal, simulation, mabwiser = in_turn(
        runs,
        lambda: in_process.recommender_rate(dataset, 30_000 // shrink),
        lambda: in_process.vowpal_wabbit_rate(dataset, 5000 // shrink),
        lambda: in_process.simulation_rate(dataset, 200_000 // shrink),
        lambda: in_process.mabwiser_rate(dataset, 30_000 // shrink),
    )
    report("`Recommender`", recommender, "Vowpal Wabbit", vowpal, "6")
    report("`simulate`", simulation, "MABWiser in batches of 256", mabwiser, "4")


def loop(new_system: NewSystem, dataset: Dataset, runs: int, shrink: int) -> None:
    with new_system() as ours, new_system() as bare, pipeline.forwarding_loop(bare, dataset) as run:
        ours.set(policy="linucb", snapshot_interval=1)
        for role in (["worker"], ["oracle", dataset.name], ["monitor"]):
            ours.start(*role)
        real, forwarded = in_turn(
            runs,
            lambda: pipeline.real_loop_rate(ours, dataset, 50_000 // shrink),
            lambda: run(50_000 // shrink),
        )
    report("the whole loop, by the clock", real, "agents that only forward", forwarded, "0.5")


def latency(new_system: NewSystem, dataset: Dataset, runs: int, shrink: int) -> None:
    def measure(system: System) -> tuple[float, float]:
        return pipeline.latencies_ms(
            system, pipeline.contexts_of(dataset, 5000 // shrink), rate=1000
        )

    with (
        new_system() as ours,
        new_system() as bare,
        pipeline.forwarder(bare, "echo", "contexts", "decisions"),
    ):
        pipeline.start_worker(ours, dataset.arms, "linucb")
        pairs = in_turn(runs, lambda: measure(ours), lambda: measure(bare))
    for index, name in enumerate(("median", "99th percentile")):
        worker, echo = ([run[index] for run in side] for side in pairs)
        report(f"latency in ms, {name}", worker, "an aiokafka echo", echo, "at most 3")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (backlog, library, loop, latency)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--only", choices=parts, action="append")
    parser.add_argument("--shrink", type=int, default=1, help="divide the rounds, for a trial run")
    options = parser.parse_args()
    dataset = rsasm_or_stand_in()
    print("| work | ours | against | theirs | ratio (range) | target |\n|---|---|---|---|---|---|")
    with kafka() as new_system:
        for name in options.only or parts:
            parts[name](new_system, dataset, options.runs, options.shrink)
