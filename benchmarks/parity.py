"""Accuracy over Kafka beside `simulate` at the same delay, policy by policy."""

import argparse
from statistics import mean

from benchmarks.system import eventually, kafka
from evenhand.experiments.simulation import simulate
from evenhand.replay.datasets import load_dataset
from evenhand.replay.experiment import Experiment

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("policies", nargs="+")
parser.add_argument("--dataset", default="rsasm")
parser.add_argument("--rounds", type=int, default=100_000)
parser.add_argument("--seeds", type=int, default=3)
parser.add_argument("--partitions", type=int, default=8)
parser.add_argument("--workers", type=int, default=2)
parser.add_argument("--in-flight", type=int, default=1024)
options = parser.parse_args()

live = []
with kafka() as new_system:
    for seed in range(options.seeds):
        with new_system() as system:
            system.set(policy=" ".join(options.policies), partitions=options.partitions, seed=seed)
            system.set(snapshot_interval=1)
            workers = [system.start("worker") for _ in range(options.workers)]
            system.start("oracle", options.dataset, "--seed", seed)
            eventually(lambda workers=workers: all(w.is_ready() for w in workers), timeout=900)
            sizes = ("--rounds", options.rounds, "--in-flight", options.in_flight)
            live.append(system.replay(options.dataset, *sizes, "--seed", seed))

dataset = load_dataset(options.dataset)
experiment = Experiment(options.rounds, delay=options.in_flight // len(options.policies))
for policy in options.policies:
    assert {run[policy]["rounds"] for run in live} == {options.rounds}
    alone = mean(
        simulate(dataset, policy, experiment, s).measures.accuracy for s in range(options.seeds)
    )
    streamed = mean(run[policy]["accuracy"] for run in live)
    print(f"{policy}: {streamed:.3f} over Kafka, {alone:.3f} simulated, {streamed - alone:+.3f}")
