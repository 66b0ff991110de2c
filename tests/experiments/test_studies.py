"""The studies, cut down to few policies, since each one takes seconds to compile."""

import csv

import numpy as np
import pytest

from evenhand import InvalidInput
from evenhand.bandits.policies.spec import parse_specs
from evenhand.experiments import trials
from evenhand.experiments.simulation import simulate
from evenhand.experiments.studies import frontier, lists, regret, run_study, runner
from evenhand.replay.datasets import load_dataset
from evenhand.replay.experiment import Experiment


def study(name, folder, **options):
    """Return the page, and the CSV's rows by case, policy and measure."""
    page, numbers = run_study(name, folder, quick=True, **options)
    with numbers.open() as file:
        rows = {(row["case"], row["policy"], row["measure"]): row for row in csv.DictReader(file)}
    return page.read_text(), rows


@pytest.fixture
def on_this_machine(monkeypatch):
    names = ["control-truncated"]
    monkeypatch.setattr(runner, "is_available", names.__contains__)
    monkeypatch.setattr(trials, "_cores", lambda: 1)
    return names


def test_individual_accuracy_sets_ours_beside_the_published(tmp_path, on_this_machine, capsys):
    page, rows = study("individual-accuracy", tmp_path / "new", seed=4)
    dataset = load_dataset("control-truncated")
    ours = [simulate(dataset, "linucb", Experiment(10_000), s).measures.accuracy for s in (4, 5, 6)]
    row = rows["control-truncated", "linucb", "accuracy"]
    assert [float(row[name]) for name in ("runs", "value", "sd", "published")] == pytest.approx(
        [3, np.mean(ours), np.std(ours, ddof=1), 0.749], rel=1e-5
    )
    assert ("control-truncated", "linucb vs sw-linucb", "accuracy Wilcoxon p") in rows
    assert "paper 0.749" in page and "holds in 1 of these 1" in page
    for text in (page, capsys.readouterr().err):
        assert "evenhand datasets fetch control rsasm poker-hand covertype" in text
    assert {path.suffix for path in (tmp_path / "new").iterdir()} == {".html", ".csv"}


def test_regret_is_shown_with_its_bounds(tmp_path, monkeypatch):
    monkeypatch.setattr(regret, "POLICIES", ("ucb", "exp3"))
    _, rows = study("regret", tmp_path)
    ucb, exp3, bound = (
        float(rows["bernoulli", name, "regret"]["value"])
        for name in ("ucb", "exp3", "EXP3's bound")
    )
    uniform = 10_000 * (0.1 - 0.034)
    assert 0 < ucb < exp3 < uniform < bound


def test_a_ranked_list_finds_the_minority(tmp_path, on_this_machine, monkeypatch):
    # Three users in four like the first five films, and the fourth likes only the sixth.
    stars = [
        f"{user}\t{film}\t{5 if (film < 5) != (user % 4 == 0) and film < 6 else 1}\t0"
        for user in range(40)
        for film in range(8)
    ]
    (tmp_path / "ml-100k").mkdir()
    (tmp_path / "ml-100k" / "u.data").write_text("\n".join(stars))
    monkeypatch.setenv("EVENHAND_DATA", str(tmp_path))
    monkeypatch.setattr(lists, "THRESHOLDS", {"movielens": (4.0,), "jester": (7.0,)})
    monkeypatch.setattr(lists, "POLICIES", {5: lists.POLICIES[5][2:]})
    on_this_machine.append("movielens")
    page, rows = study("lists", tmp_path)
    ranked, independent, cover, liked = (
        float(rows["movielens above 4, lists of 5", name, "last-tenth accuracy"]["value"])
        for name in ("ranked ucb", "independent ucb", "offline greedy cover", "most liked items")
    )
    assert (cover, liked) == (1, 0.75)
    assert [ranked, independent] == pytest.approx([cover, liked], abs=0.05)
    assert "share unrated" in page and "datasets fetch jester" in page


def test_a_study_with_no_dataset_says_how_to_get_one(tmp_path, on_this_machine):
    with pytest.raises(InvalidInput, match="evenhand datasets fetch movielens jester"):
        run_study("lists", tmp_path)
    assert not list(tmp_path.iterdir())


def test_the_frontier_leaves_out_what_is_beaten_everywhere(tmp_path, on_this_machine, monkeypatch):
    assert len(parse_specs([*frontier.SINGLE, *frontier.SWEEP])) == len(frontier.SINGLE) + 10
    monkeypatch.setattr(frontier, "SINGLE", ["ucb:c=0"])
    monkeypatch.setattr(frontier, "SWEEP", ["linucb"])
    page, _ = study("frontier", tmp_path)
    verdicts = [line for line in page.splitlines() if 'class="name">' in line and "±" in line]
    assert [("linucb" in line, ">yes<" in line) for line in verdicts] == [
        (True, True),
        (False, False),
    ]


def test_an_interrupted_study_goes_on_where_it_stopped(tmp_path, on_this_machine, monkeypatch):
    monkeypatch.setattr(regret, "POLICIES", ("ucb", "exp3"))
    whole, played = study("regret", tmp_path / "whole"), []

    def interrupted_once(*arguments):
        played.append(arguments)
        if len(played) == 5:
            raise KeyboardInterrupt
        return simulate(*arguments)

    monkeypatch.setattr(trials, "simulate", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        study("regret", tmp_path)
    with (tmp_path / "regret-quick.runs.jsonl").open("a") as cache:
        cache.write('{"dataset": "cut sho')
    assert study("regret", tmp_path) == whole
    assert len(played) == 6 + 1


def test_mistakes_are_named(tmp_path):
    with pytest.raises(InvalidInput, match="did you mean 'regret'"):
        run_study("regrets", tmp_path)
    (tmp_path / "file").touch()
    with pytest.raises(InvalidInput, match="cannot write in"):
        run_study("regret", tmp_path / "file")
