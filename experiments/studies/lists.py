"""Louëdec et al.'s second experiment: how often a user clicks nothing, of one item or of five."""

from collections.abc import Mapping, Sequence

import numpy as np

from evenhand.experiments.baselines import baselines
from evenhand.experiments.reports import summaries
from evenhand.experiments.reports.charts import abandonment_chart
from evenhand.experiments.studies.runner import StudyRunner
from evenhand.replay.datasets import Dataset
from evenhand.replay.experiment import Experiment, RunResult

THRESHOLDS = {"movielens": (2.0, 4.0), "jester": (3.5, 7.0)}
POLICIES = {  # by the length of the list
    5: (
        "ranked epsilon-greedy=epsilon-greedy:epsilon=0.05,list=ranked",
        "independent epsilon-greedy=epsilon-greedy:epsilon=0.05,list=independent",
        "ranked ucb=ucb:list=ranked",
        "independent ucb=ucb:list=independent",
    ),
    1: ("epsilon-greedy=epsilon-greedy:epsilon=0.05", "ucb", "kl-ucb", "exp3", "thompson"),
}
ROUNDS = 100_000

_MEASURE = "last-tenth accuracy"


def run(runner: StudyRunner) -> None:
    runner.page.paragraph(
        "After Louëdec, Chevalier, Garivier and Mothe, who give no sizes: the rounds and the "
        "thresholds are our choice. Each round draws a user, who clicks an item if they rated it "
        "strictly above the threshold, and never an unrated one. The tables give the share of "
        f"rounds with a click, over the last tenth of each run. ε is 0.05. {summaries.SPREAD}"
    )
    datasets = {
        f"{name} above {threshold:g}": runner.load(name, threshold)
        for name in runner.available(list(THRESHOLDS))
        for threshold in THRESHOLDS[name]
    }
    for slots, policies in POLICIES.items():
        _add_length(runner, datasets, policies, Experiment(ROUNDS, slots))


def last_tenth(run: RunResult) -> float:
    rounds = run.times[-1]
    before = np.interp(0.9 * rounds, run.times, run.reward)
    return float((run.reward[-1] - before) / (0.1 * rounds))


def _add_length(
    runner: StudyRunner,
    datasets: Mapping[str, Dataset],
    policies: Sequence[str],
    experiment: Experiment,
) -> None:
    page, length = (
        runner.page,
        f"lists of {experiment.slots}" if experiment.slots > 1 else "one item",
    )
    page.heading(length.capitalize())
    columns, cells, charts, facts = {}, [], [], []
    for name, dataset in datasets.items():
        case, references = f"{name}, {length}", baselines(dataset, experiment)
        results = runner.compare(case, dataset, policies, experiment)
        columns[name] = {label: list(map(last_tenth, runs)) for label, runs in results.items()}
        measured = {label: {_MEASURE: values} for label, values in columns[name].items()}
        runner.record(case, measured)
        runner.record_baselines(case, _MEASURE, references)
        runner.record_tests(case, measured, _MEASURE)
        shown = columns[name] | {
            reference: [accuracy] for reference, accuracy in references.items()
        }
        cells.append({label: summaries.with_spread(values) for label, values in shown.items()})
        charts.append(abandonment_chart(name, results, references))
        facts.append(summaries.run_conditions(dataset, experiment, results, {}))
    page.table(["policy", *datasets], [[row, *(c[row] for c in cells)] for row in cells[0]])
    page.figure(f"Abandonment over time, {length}", charts)
    page.table(["", *datasets], [[row, *(f[row] for f in facts)] for row in facts[0]])
    page.paragraph(summaries.TESTS)
    summaries.add_tests(page, columns)
