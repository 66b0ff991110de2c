"""`evenhand.simulate`: the command of that name, as a function."""

import os
import time
from dataclasses import fields
from pathlib import Path
from typing import Any

from evenhand.bandits.errors import InvalidInput, unknown
from evenhand.bandits.inputs.plain import plain
from evenhand.experiments.trials import compare, run_in_turn, summarise
from evenhand.replay.datasets import DatasetOptions, load_dataset
from evenhand.replay.experiment import Experiment, convert_fields, plan_experiment


def simulate(
    dataset: str | os.PathLike[str], policies: Any, *, seed: int = 0, runs: int = 1, **options: Any
) -> dict[str, Any]:
    """Compare policies on a dataset, and return what `evenhand simulate --json` prints.

    Parameters
    ----------
    dataset
        A name from `evenhand datasets`, or the path of your own file.
    policies
        One policy, a list of them, or a dict of them by label. Each is a name such as
        "linucb:alpha=1", or a class or object with `choose` and `learn`.
    seed, runs
        Each figure is the mean of `runs` runs, whose seeds count up from `seed`.
    options
        The command's other flags, such as `rounds=1000`, `max_shows=1` or `items="all"`.

    Examples
    --------
    >>> result = simulate("bernoulli:1,1", ["random"], rounds=10)
    >>> result["policies"]["random"]["accuracy"]
    1.0
    """
    for name, value, least in (("seed", plain(seed), 0), ("runs", plain(runs), 1)):
        if type(value) is not int or not least <= value <= 2**62:
            raise InvalidInput(f"{name} takes a whole number from {least}, got {value!r:.60}", name)
    if not isinstance(dataset, str | os.PathLike):
        problem = f"dataset takes a name or the path of a file, got a {type(dataset).__name__}"
        raise InvalidInput(problem, "dataset")
    of_dataset, of_experiment = (
        {each.name: options.get(each.name) for each in fields(kind)}
        for kind in (DatasetOptions, Experiment)
    )
    for name in options:
        if name not in of_dataset and name not in of_experiment:
            raise unknown("option", name, of_dataset | of_experiment, name)

    source = dataset if isinstance(dataset, str) else str(Path(dataset).expanduser().absolute())
    loaded = load_dataset(source, convert_fields(of_dataset, DatasetOptions))
    experiment = plan_experiment(loaded, **of_experiment)
    start = time.perf_counter()
    # Other processes would import the caller's script again, which few scripts allow for.
    results = compare(loaded, policies, experiment, range(seed, seed + runs), runner=run_in_turn)
    return summarise(results, time.perf_counter() - start)
