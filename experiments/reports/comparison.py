"""`--report FILE`: a comparison of policies as a page, or as one picture."""

import os
from collections.abc import Mapping
from pathlib import Path

from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.metrics.comparison import FairComparison, compare_runs, unserved_under
from evenhand.bandits.metrics.measures import UnservedRule
from evenhand.bandits.metrics.true_rates import mean_estimate
from evenhand.dashboards.plots.charts import bars, estimated_percentiles, own_percentiles
from evenhand.dashboards.plots.figure import Chart, draw
from evenhand.dashboards.plots.page import HtmlPage
from evenhand.experiments.baselines import baselines
from evenhand.experiments.reports import charts, sections, summaries
from evenhand.experiments.reports.conclusion import MeasuresByPolicy, conclusion
from evenhand.experiments.reports.summaries import RunsByPolicy, Samples
from evenhand.replay.datasets import Dataset
from evenhand.replay.experiment import Experiment

_SUFFIXES = (".html", ".png", ".svg")


def check_report_path(path: Path) -> None:
    """Refuse, before a long run, a name that `write_report` could not write."""
    if path.suffix.lower() not in _SUFFIXES:
        raise InvalidInput(f"--report takes a name that ends in .html, .png or .svg, not {path}")
    if not path.parent.is_dir():
        raise InvalidInput(f"--report {path}: there is no folder {path.parent}")
    if path.is_dir():
        raise InvalidInput(f"--report {path} is a folder")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise InvalidInput(f"--report {path}: no permission to write there")


def write_report(
    path: Path,
    dataset: Dataset,
    results: RunsByPolicy,
    experiment: Experiment,
    options: Mapping[str, str] | None = None,
    rule: UnservedRule | None = None,
) -> None:
    """Draw the runs of each policy, by label. The suffix of `path` chooses the format.

    `options` names what else the run was given, such as its seed.
    """
    check_report_path(path)
    title = f"{len(results)} policies" if len(results) > 1 else next(iter(results))
    title = f"{title} on {dataset.name}"
    references = baselines(dataset, experiment)
    facts = {name: text for name, text in (options or {}).items() if text}
    facts |= summaries.run_conditions(dataset, experiment, results, references)
    runs = {label: [run.measures for run in each] for label, each in results.items()}
    several, comparison = len(next(iter(runs.values()))) > 1, compare_runs(runs, rule)
    headlines = _headlines(runs, comparison)
    of_users = _charts_of_users(runs) if len(dataset) > 1 else []
    over_time = _charts_over_time(dataset, results, experiment, references)
    if (kind := path.suffix[1:].lower()) != "html":
        note = f"{conclusion(runs, comparison)}\n{summaries.sentence(facts)}"
        drawn = [*of_users, *over_time, bars("Over the whole run", headlines)]
        path.write_bytes(draw(title, drawn, kind, note + f" {summaries.SPREAD}" * several))
        return
    page = HtmlPage(title)
    page.lead(conclusion(runs, comparison))
    sections.add_policies(page, runs, comparison)
    if several:
        page.paragraph(summaries.SPREAD)
    if of_users:
        page.heading("How each user fares")
        page.figure("", of_users)
        sections.add_users(page, runs)
        page.heading("Who does worst")
        sections.add_segments(page, runs)
    page.heading("How they learned")
    page.figure("", over_time)
    if several and len(results) > 1:
        page.heading("Is it luck?")
        page.paragraph(summaries.TESTS)
        names = next(iter(headlines.values()))
        summaries.add_tests(page, {name: summaries.of_measure(headlines, name) for name in names})
    page.heading("The run")
    page.definitions(facts)
    for text in dataset.notes:
        page.paragraph(text)
    page.heading("Terms")
    lines = {name: sections.REFERENCES[name] for name in references}
    page.definitions(sections.TERMS | lines)
    path.write_bytes(page.html())


def _headlines(runs: MeasuresByPolicy, comparison: FairComparison) -> dict[str, Samples]:
    headlines = {}
    for label, each in runs.items():
        headlines[label] = {
            "accuracy": [run.accuracy for run in each],
            "diversity": [run.diversity for run in each],
            "10th percentile": [run.user_accuracy["p10"] for run in each],
            "unserved share": [unserved_under(comparison, run).share for run in each],
        }
        if not all(share.judged_users for share in comparison.unserved.values()):
            del headlines[label]["unserved share"]  # a share of nobody would be a perfect 0
    return headlines


def _charts_of_users(runs: MeasuresByPolicy) -> list[Chart]:
    estimates = {label: mean_estimate([run.estimate for run in runs[label]]) for label in runs}
    own = own_percentiles("Users' own accuracy, as measured", runs)
    if not any(estimates.values()):
        return [own]
    return [estimated_percentiles("Users' true rates, estimated", estimates), own]


def _charts_over_time(
    dataset: Dataset, results: RunsByPolicy, experiment: Experiment, references: dict[str, float]
) -> list[Chart]:
    if experiment.slots > 1:
        return [charts.abandonment_chart("Lists with no click, over time", results, references)]
    drawn = [charts.accuracy_chart("Accuracy over time", results, references)]
    if len(dataset) == 1 and references and not (experiment.drift or experiment.flip):
        drawn.append(
            charts.regret_chart("Regret: reward lost against the best arm", dataset, results)
        )
    return drawn
