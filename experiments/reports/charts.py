"""Runs turned into the charts that reports and studies share."""

from collections.abc import Callable, Mapping

import numpy as np

from evenhand.bandits.numeric.layout import Floats
from evenhand.dashboards.plots import charts
from evenhand.dashboards.plots.figure import Chart
from evenhand.experiments.baselines import regret_bounds
from evenhand.experiments.reports.summaries import RunsByPolicy
from evenhand.replay.datasets import Dataset
from evenhand.replay.experiment import RunResult

_SPANS = 50  # of the rounds, for a rate over time


def cdf_chart(title: str, results: RunsByPolicy) -> Chart:
    measures = {label: [run.measures for run in runs] for label, runs in results.items()}
    return charts.user_cdf(title, measures)


def accuracy_chart(title: str, results: RunsByPolicy, references: Mapping[str, float]) -> Chart:
    return charts.over_time(title, "accuracy", _curves(results, _recent_accuracy), references)


def abandonment_chart(title: str, results: RunsByPolicy, references: Mapping[str, float]) -> Chart:
    """Chart the share of rounds with no click. The `references` are accuracies."""
    curves = _curves(results, _recent_accuracy)
    return charts.over_time(
        title,
        "rounds with no click",
        {label: charts.Curve(times, 1 - values) for label, (times, values) in curves.items()},
        {name: 1 - accuracy for name, accuracy in references.items()},
    )


def regret(dataset: Dataset, run: RunResult) -> Floats:
    """Return t·μ* less the expected reward so far, for arms with one mean each."""
    return run.times * float(dataset.table.max()) - run.expected_reward


def regret_chart(title: str, dataset: Dataset, results: RunsByPolicy) -> Chart:
    curves = _curves(results, lambda run: charts.Curve(run.times, regret(dataset, run)))
    last = max(curve.times.max(initial=1) for curve in curves.values())
    times = np.linspace(1, last, 200).astype(np.int64)
    bounds = regret_bounds(dataset.table[0].astype(np.float64), times)
    references = {name: charts.Curve(times, bound[None]) for name, bound in bounds.items()}
    return charts.over_time(title, "regret", curves, references)


def _curves(
    results: RunsByPolicy, of: Callable[[RunResult], charts.Curve]
) -> dict[str, charts.Curve]:
    curves = {label: [of(run) for run in runs] for label, runs in results.items()}
    return {
        label: charts.Curve(each[0].times, np.array([curve.values for curve in each]))
        for label, each in curves.items()
    }


def _recent_accuracy(run: RunResult) -> charts.Curve:
    """Return the accuracy over each span of the rounds. A live run's points fall unevenly."""
    times, earned = np.append(0, run.times), np.append(0, run.reward)
    ends = np.unique(np.searchsorted(times, np.linspace(0, times[-1], _SPANS + 1)))
    return charts.Curve(times[ends[1:]], np.diff(earned[ends]) / np.diff(times[ends]))
