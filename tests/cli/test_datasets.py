"""`evenhand datasets`, and the flags that every command with a dataset shares."""

from dataclasses import astuple, replace
from pathlib import Path

import pytest
from typer import Typer
from typer.testing import CliRunner

from evenhand.bandits.errors import InvalidInput
from evenhand.cli.offline.datasets import datasets
from evenhand.cli.options.datasets import DatasetOptions, open_dataset, with_dataset_options
from evenhand.replay.datasets import BUILT_IN


@pytest.fixture(autouse=True)
def only_movielens(tmp_path, monkeypatch):
    monkeypatch.setenv("EVENHAND_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("EVENHAND_DATA", str(tmp_path))
    (tmp_path / "ml-100k").mkdir()
    (tmp_path / "ml-100k" / "u.data").write_text("1\t10\t5\t0\n2\t20\t3\t0\n")


def run(app, *arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def test_the_list_says_what_is_here_and_on_what_terms():
    listing = run(datasets)
    lines = {line.split()[0]: line for line in listing.splitlines() if line[:1].islower()}
    assert set(lines) >= set(BUILT_IN)
    assert "generated" in lines["shop"]
    assert "present" in lines["movielens"]
    assert "not fetched" in lines["jester"]
    assert "CC BY 4.0" in listing


def test_fetch_leaves_what_is_here_and_checks_names(tmp_path):
    assert f"is in {tmp_path / 'ml-100k'}" in run(datasets, "fetch", "control", "movielens")
    with pytest.raises(InvalidInput, match="did you mean 'jester'"):
        run(datasets, "fetch", "jestr")


def test_options_reach_a_child_process_unchanged():
    app, seen = Typer(), []

    @app.command()
    @with_dataset_options
    def command(source: str, rounds: int = 1, *, options: DatasetOptions):
        seen.append((source, rounds, options))

    options = DatasetOptions("--odd name", "u", "i", "r", -0.5, 7, Path("a b.csv"), 0.25, 0.8, "t")
    options = replace(options, by_time=True, event_type=("buy", "add to cart"), header=False)
    assert astuple(options).count(None) == 2  # the other shapes of file
    run(app, "x", "--rounds", "2", *options.as_flags())
    run(app, "y")
    run(
        app,
        "z",
        *(others := DatasetOptions(interactions=True, matrix=True, header=True)).as_flags(),
    )
    assert seen == [("x", 2, options), ("y", 1, DatasetOptions()), ("z", 1, others)]


def test_notes_leave_standard_output_to_json(capsys):
    open_dataset("movielens", DatasetOptions(threshold=4))
    printed = capsys.readouterr()
    assert "movielens: A rating above 4 pays 1" in printed.err
    assert printed.out == ""
