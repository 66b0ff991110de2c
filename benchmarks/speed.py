"""Our speed beside the peers', on RS-ASM and over HTTP. Each is measured in turn with ours."""

import argparse
import sys
from statistics import median
from typing import Any

from benchmarks import dense, in_process, pipeline
from benchmarks.serving import tables
from benchmarks.system import NewSystem, System, kafka
from benchmarks.turns import in_turn, ratio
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


def report(work: str, ours: Any, against: str, theirs: Any, target: str) -> None:
    spread = ratio(ours, theirs)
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


def main() -> None:
    parts = {part.__name__: part for part in (backlog, library, loop, latency)}
    groups = {"core": [*parts], "http": [*tables.PARTS], "dense": ["dense"]}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", choices=[*groups, *parts, *tables.PARTS], action="append")
    parser.add_argument("--shrink", type=int, default=1, help="divide the work, for a trial run")
    tables.add_arguments(parser)
    options = parser.parse_args()
    chosen = {part for name in options.only or groups for part in groups.get(name, [name])}
    if "dense" in chosen:
        dense.table(options.runs, options.older)
    if chosen == {"dense"}:  # which needs no broker
        return
    with kafka() as new_system:
        if core := [part for name, part in parts.items() if name in chosen]:
            dataset = rsasm_or_stand_in()
            print("| work | ours | against | theirs | ratio (range) | target |")
            print("|---|---|---|---|---|---|")
            for part in core:
                part(new_system, dataset, options.runs, options.shrink)
            print()
        for name, table in tables.PARTS.items():
            if name in chosen:
                table(new_system, options)


if __name__ == "__main__":
    main()
