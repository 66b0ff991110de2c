"""The size of an export with thousands of arms, and the memory that `evaluate` needs.

A worker on real Kafka serves `random` over 3,000 arms without features, and the rounds are
exported both ways. The long log repeats the compact export's rounds, under new ids and users.

    python -m benchmarks.log_size
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

import numpy as np

from benchmarks.system import System, kafka

ARMS, ROUNDS, ROUNDS_PER_USER, CLICK_RATE = 3000, 5833, 10, 0.05


def serve(system: System) -> None:
    random = np.random.default_rng(0)
    system.set(policy="random", partitions=2, arms=",".join(f"item-{n}" for n in range(ARMS)))
    worker = system.start("worker").ready()
    names = [{"id": f"e{n}", "user": f"u{n // ROUNDS_PER_USER}"} for n in range(ROUNDS)]
    system.send("contexts", *(each | {"features": {"city": "Angers"}} for each in names))
    system.send(
        "rewards", *(each | {"reward": int(random.random() < CLICK_RATE)} for each in names)
    )
    system.drained()
    worker.kill()


def lengthened(compact: Path, rounds: int) -> Iterator[str]:
    lines = [json.loads(line) for line in compact.read_text().splitlines()]
    yield from (json.dumps(line) + "\n" for line in lines if line.get("type") != "round")
    served = cycle(line for line in lines if line.get("type") == "round")
    for number, line in zip(range(rounds), served, strict=False):
        names = {"id": f"e{number}", "user": f"u{number // ROUNDS_PER_USER}"}
        yield json.dumps(line | names, separators=(",", ":")) + "\n"


def report(label: str, path: Path, policy: str) -> None:
    """Evaluate a log in a process of its own, and print what that took."""
    command = [sys.executable, "-m", "evenhand", "evaluate", path, "--policy", policy, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        result = json.loads(process.stdout.read())
        _, _, usage = os.wait4(process.pid, 0)
    peak = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(
        f"{label:<8} {result['rounds']:>9,} rounds {path.stat().st_size / 1e6:>7.1f} MB; evaluate: "
        f"{peak:>5.0f} MiB at the peak, {usage.ru_utime + usage.ru_stime:>4.0f} s of CPU",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=1_000_000, help="in the long log")
    parser.add_argument("--policy", default="random", help="the one to evaluate")
    options = parser.parse_args()
    with kafka() as new_system, new_system() as system:
        serve(system)
        plain, compact, long = (system.folder / f"{name}.jsonl" for name in "abc")
        system.run("export", plain).check_returncode()
        system.run("export", compact, "--compact").check_returncode()
        report("default", plain, options.policy)
        report("compact", compact, options.policy)
        with long.open("w") as file:
            file.writelines(lengthened(compact, options.rounds))
        report("compact", long, options.policy)


if __name__ == "__main__":
    main()
