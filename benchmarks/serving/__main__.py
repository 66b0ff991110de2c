"""Speed over HTTP, beside a bare echo and BanditDB. The servers are measured in turn."""

import argparse

from benchmarks.serving import tables
from benchmarks.system import kafka

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--runs", type=int, default=3)
parser.add_argument("--only", choices=tables.PARTS, action="append", help="a table; repeatable")
parser.add_argument("--shrink", type=int, default=1, help="divide the work, for a trial run")
tables.add_arguments(parser)
options = parser.parse_args()
with kafka() as new_system:
    for name in options.only or tables.PARTS:
        tables.PARTS[name](new_system, options)
