"""The papers' experiments, and one of our own. Each writes a page and its numbers."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from evenhand.bandits.errors import unknown
from evenhand.experiments.studies import frontier, individual_accuracy, lists, regret
from evenhand.experiments.studies.runner import StudyRunner

_QUICK_RUNS = 3


class Study(NamedTuple):
    title: str
    runs: int
    run: Callable[[StudyRunner], None]


STUDIES = {
    "individual-accuracy": Study("Global against individual accuracy", 20, individual_accuracy.run),
    "regret": Study("Regret on Bernoulli arms", 100, regret.run),
    "lists": Study("Lists and abandonment", 10, lists.run),
    "frontier": Study("Accuracy, diversity and the worst served", 5, frontier.run),
}


def run_study(
    name: str, folder: Path, quick: bool = False, runs: int | None = None, seed: int = 0
) -> list[Path]:
    """Run a study, and return the files written."""
    if name not in STUDIES:
        raise unknown("study", name, STUDIES)
    study = STUDIES[name]
    seeds = range(seed, seed + (runs or (_QUICK_RUNS if quick else study.runs)))
    runner = StudyRunner(study.title, folder / f"{name}{'-quick' * quick}", seeds, quick)
    study.run(runner)
    return runner.finish()
