"""Send traffic through crashes of every kind, and check that nothing is lost or counted twice."""

import argparse
import json
import logging
import time
from itertools import cycle, islice
from pathlib import Path

from benchmarks.faults.run import fault_run
from benchmarks.faults.saboteur import FAULTS
from benchmarks.system import kept_on_failure

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--contexts", type=int, default=2_000_000)
parser.add_argument("--faults", type=int, default=60, help="how many")
parser.add_argument("--only", choices=FAULTS, action="append", help="a kind of fault; repeatable")
parser.add_argument("--rate", type=float, default=1700, help="contexts a second through Kafka")
parser.add_argument("--http-rate", type=float, default=100, help="contexts a second over HTTP")
parser.add_argument("--wait", type=float, default=20, help="the workers' wait for a reward")
parser.add_argument("--server", choices=("serve", "gateway"), default="serve")
parser.add_argument("--folder", type=Path, help="keep the logs and Kafka's data here")
options, started = parser.parse_args(), time.monotonic()


def say(text: str) -> None:
    minutes, seconds = divmod(round(time.monotonic() - started), 60)
    print(f"{time.strftime('%H:%M:%S')} (+{minutes}:{seconds:02}) {text}", flush=True)


logging.disable()  # Kafka's clients report every connection that a fault breaks
plan = [*islice(cycle(options.only or FAULTS), options.faults)]
with kept_on_failure(options.folder) as folder:
    load = options.rate, options.http_rate, options.wait, options.server
    print(json.dumps(fault_run(folder, options.contexts, plan, *load, say), indent=2))
say("passed")
