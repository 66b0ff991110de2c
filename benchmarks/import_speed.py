"""How long `warm-start --interactions` takes over a file of a million, and whose time that is."""

import argparse
import resource
import time

import polars as pl

from benchmarks.collaborative_cost import draw_history
from benchmarks.system import cpu_seconds, eventually, kafka

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--policy", default="collaborative")
parser.add_argument("--partitions", type=int, default=8)
parser.add_argument("--workers", type=int, default=2)
options = parser.parse_args()


def children_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


with kafka() as new_system, new_system() as system:
    system.set(policy=options.policy, partitions=options.partitions, snapshot_interval=1)
    workers = [system.start("worker") for _ in range(options.workers)]
    eventually(lambda: all(worker.is_ready() for worker in workers), timeout=900)
    users, items = draw_history()
    history = pl.DataFrame({"USER_ID": users, "ITEM_ID": items}).with_row_index("TIMESTAMP")

    # A few come first, so that compiling is not timed.
    for rows in (history.head(10), history):
        rows.write_csv(path := system.folder / "history.csv")
        before = time.monotonic(), children_seconds(), sum(map(cpu_seconds, workers))
        done = system.run("warm-start", path, "--interactions", timeout=900)
        assert done.returncode == 0, done.stderr
        after = time.monotonic(), children_seconds(), sum(map(cpu_seconds, workers))
    wall, command, working = (end - start for start, end in zip(before, after, strict=True))
    print(done.stdout, end="")
    print(
        f"{wall:.1f} s, with {command:.1f} s of CPU in the command and {working:.1f} s in workers"
    )
    print(system.run("audit", timeout=900).stdout)
