"""Partitions, workers and a crash cost `collaborative` little. The benchmark uses more seeds."""

from benchmarks.parity import compare, parse
from evenhand.replay.datasets import is_available
from tests.support import need

FLAGS = "collaborative --dataset movielens --items all --history 0.8 --max-shows 1 --visits 30"


def test_a_history_serves_as_well_over_kafka_and_the_audit_agrees_after_a_kill(system):
    need(is_available("movielens"), "movielens is not here: evenhand datasets fetch movielens")
    options = parse([*FLAGS.split(), "--in-flight", "200", "--kill-after", "1500"])
    over_kafka, simulated = compare(system, options, seed=0)["collaborative"]
    # Timing changes the draws, and 5,670 rounds have a standard error of about 2%.
    assert over_kafka > 0.92 * simulated
