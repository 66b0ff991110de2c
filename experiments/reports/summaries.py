"""Runs turned into the table cells and sentences that reports and studies share."""

from collections.abc import Mapping, Sequence

import numpy as np

from evenhand.dashboards.plots.page import HtmlPage
from evenhand.experiments.significance import LEVEL, p_values
from evenhand.replay.datasets import Dataset
from evenhand.replay.experiment import Experiment, RunResult

RunsByPolicy = Mapping[str, Sequence[RunResult]]  # by policy label
Samples = dict[str, list[float]]  # by measure, a value for each run

SPREAD = "Bands and ± are one standard deviation over the runs."
TESTS = (
    "p-values of the Kruskal-Wallis test over all the policies, then of the Wilcoxon signed-rank "
    f"test on each pair, whose runs share their seeds. A star marks p < {LEVEL}, which a pair "
    "cannot reach in fewer than 8 runs."
)


def samples(runs: Sequence[RunResult]) -> Samples:
    """Return accuracy, diversity, p10 to p90, and the unserved share."""
    rows = [
        {"accuracy": m.accuracy, "diversity": m.diversity, **m.user_accuracy}
        | {"unserved": m.unserved_share}
        for m in (run.measures for run in runs)
    ]
    return {name: [row[name] for row in rows] for name in rows[0]}


def with_spread(values: Sequence[float], digits: int = 3) -> str:
    """Write the mean, and the standard deviation where there is one.

    >>> with_spread([1, 2, 3], digits=1), with_spread([0.5])
    ('2.0 ± 1.0', '0.500')
    """
    spread = f" ± {np.std(values, ddof=1):.{digits}f}" if len(values) > 1 else ""
    return f"{np.mean(values):.{digits}f}{spread}"


def of_measure(measured: Mapping[str, Samples], name: str) -> dict[str, list[float]]:
    """Return one measure's values by policy."""
    return {label: values[name] for label, values in measured.items()}


def add_tests(page: HtmlPage, columns: Mapping[str, Mapping[str, Sequence[float]]]) -> None:
    """Add a table of p-values. Each column holds values by policy."""
    tests = [p_values(values) for values in columns.values()]
    rows = [
        [pair, *(f"{test[pair]:.2g}{' *' * (test[pair] < LEVEL)}" for test in tests)]
        for pair in tests[0]
    ]
    page.table(["policies", *columns], rows)


def run_conditions(
    dataset: Dataset, experiment: Experiment, results: RunsByPolicy, references: Mapping[str, float]
) -> dict[str, str]:
    """Return what a reader needs to know so as not to be misled."""
    first = next(iter(results.values()))
    seen = first[0].measures
    facts = {
        "rounds": f"{seen.rounds:,}",
        "runs": str(len(first)),
        "arms": f"{len(dataset.arms):,}",
    }
    facts["users seen"] = f"{seen.users:,}"
    facts["visits per user"] = f"{seen.rounds / max(1, seen.users):,.1f}"
    if len(dataset) > len(dataset.users):  # a model can memorise rows as well as users
        facts["visits per row"] = f"{seen.rounds / len(dataset):,.1f}"
    settings = {
        "list length": experiment.slots > 1 and str(experiment.slots),
        "delay": experiment.delay and f"{experiment.delay:,} rounds",
        "shows of an arm to a user": experiment.max_shows and f"at most {experiment.max_shows:,}",
        "visits by each user": experiment.visits and f"{experiment.visits:,}",
        "candidates": experiment.candidates and f"{experiment.candidates:,} at random",
        "drift": experiment.drift and f"every {experiment.drift:,} rounds",
        "rewards flipped": experiment.flip and f"{100 * experiment.flip:g}%",
        "features kept": experiment.keep_features and f"{100 * experiment.keep_features:g}%",
        "order": "by time" if dataset.timeline else experiment.in_order and "as in the file",
    }
    facts |= {name: text for name, text in settings.items() if text} | dict(dataset.facts)
    return facts | {name: f"{accuracy:.3f}" for name, accuracy in references.items()}


def sentence(facts: Mapping[str, str]) -> str:
    text = "; ".join(f"{name}: {value}" for name, value in facts.items())
    return f"{text[0].upper()}{text[1:]}."
