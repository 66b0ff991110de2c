"""`evenhand study`: run one of the papers' experiments."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from evenhand.cli.options.common import Seed, switch


def study(
    name: Annotated[
        str, Argument(metavar="STUDY", help="individual-accuracy, regret, lists or frontier.")
    ],
    out: Annotated[
        Path, Option(metavar="FOLDER", help="Where STUDY.html and STUDY.csv go.")
    ] = Path(),
    quick: Annotated[bool, switch("--quick", "Three short runs, to see it work.")] = False,
    runs: Annotated[
        int | None, Option(min=1, max=10_000, metavar="COUNT", help="In place of the study's own.")
    ] = None,
    seed: Seed = 0,
) -> None:
    """Run an experiment on all cores, and write a report. If interrupted, run it again to go on."""
    from evenhand.experiments.studies import run_study

    for path in run_study(name, out, quick, runs, seed):
        print(f"wrote {path}")
