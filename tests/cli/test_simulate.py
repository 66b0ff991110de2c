"""`evenhand simulate`, as it is typed."""

import json

import pytest

from evenhand.experiments.trials import compare, mean_summary
from evenhand.replay.datasets import load_dataset
from evenhand.replay.experiment import Experiment
from tests.support import evenhand


def test_json_holds_the_means_of_the_experiment_that_the_flags_describe(tmp_path):
    experiment = Experiment(3000, 1, 20, 1000, 0.1, in_order=True, keep_features=0.5)
    expected = compare(load_dataset("control"), ["main=linucb"], experiment, range(7, 9))
    flags = "--rounds 3000 --delay 20 --drift 1000 --flip 0.1 --in-order --keep-features 0.5"
    done = evenhand(
        *f"simulate control --policy main=linucb --seed 7 --runs 2 --json {flags}".split(),
        *("--report", tmp_path / "r.html"),
    )
    printed = json.loads(done.stdout)
    assert printed.pop("rounds_per_second") > 0
    assert printed == {"policies": {"main": mean_summary(expected["main"])}}
    assert "<dt>rewards flipped</dt><dd>10%</dd>" in (tmp_path / "r.html").read_text()


def test_by_default_it_prints_a_table_for_the_policy_in_the_settings():
    done = evenhand("simulate", "bernoulli:1,1", "--rounds", 1000, env={"EVENHAND_POLICY": "ucb"})
    assert ["ucb", "1,000", "1.000"] in [line.split()[:3] for line in done.stdout.splitlines()]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--policy thomson", "did you mean 'thompson'"),
        ("--policy ucb --slots 5", "from 1 to the 4 eligible arms, got 5"),
        ("--rounds 1000000000000 --report r.pdf", ".html, .png or .svg"),
    ],
)
def test_a_mistake_exits_2_before_the_run(flags, cause):
    done = evenhand("simulate", "control", *flags.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr and "Traceback" not in done.stderr
