"""`--report FILE`: a comparison of policies as a page, or as one picture."""

import os
from pathlib import Path

from evenhand.bandits.errors import InvalidInput
from evenhand.dashboards.plots.charts import bars
from evenhand.dashboards.plots.figure import Chart, draw
from evenhand.dashboards.plots.page import Cell, HtmlPage
from evenhand.experiments.baselines import baselines
from evenhand.experiments.reports import charts, summaries
from evenhand.experiments.reports.summaries import RunsByPolicy, Samples
from evenhand.replay.datasets import Dataset
from evenhand.replay.experiment import Experiment

_SUFFIXES = (".html", ".png", ".svg")
_HEADLINES = {
    "accuracy": "accuracy",
    "diversity": "diversity",
    "p10": "10th percentile",
    "unserved": "unserved share",
}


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
    path: Path, dataset: Dataset, results: RunsByPolicy, experiment: Experiment
) -> None:
    """Draw the runs of each policy, by label. The suffix of `path` chooses the format."""
    check_report_path(path)
    title = f"{len(results)} policies" if len(results) > 1 else next(iter(results))
    title = f"{title} on {dataset.name}"
    references = baselines(dataset, experiment)
    facts = summaries.run_conditions(dataset, experiment, results, references)
    several = len(next(iter(results.values()))) > 1
    note = summaries.sentence(facts) + f" {summaries.SPREAD}" * several
    measured = {label: summaries.samples(runs) for label, runs in results.items()}
    headlines = dict(_HEADLINES)
    if not all(run.measures.judged_users for runs in results.values() for run in runs):
        del headlines["unserved"]  # a share of nobody would be drawn as a perfect 0
    drawn = [
        *_charts(dataset, results, experiment, references),
        bars(
            "Over the whole run",
            {
                label: {name: values[key] for key, name in headlines.items()}
                for label, values in measured.items()
            },
        ),
    ]
    if (kind := path.suffix[1:].lower()) != "html":
        path.write_bytes(draw(title, drawn, kind, note))
        return
    page = HtmlPage(title)
    page.paragraph(note)
    _add_measures(page, measured, results)
    page.figure("The comparison", drawn)
    if several and len(results) > 1:
        page.heading("Is it luck?")
        page.paragraph(summaries.TESTS)
        columns = {name: summaries.of_measure(measured, key) for key, name in headlines.items()}
        summaries.add_tests(page, columns)
    if dataset.notes:
        page.heading("How the data was read")
        for text in dataset.notes:
            page.paragraph(text)
    path.write_bytes(page.html())


def _charts(
    dataset: Dataset, results: RunsByPolicy, experiment: Experiment, references: dict[str, float]
) -> list[Chart]:
    if experiment.slots > 1:
        drawn = [charts.abandonment_chart("Abandonment over time", results, references)]
    else:
        drawn = [charts.accuracy_chart("Accuracy over time", results, references)]
    if len(dataset) > 1:
        drawn.append(charts.cdf_chart("How each user fares", results))
    elif references and experiment.slots == 1 and not (experiment.drift or experiment.flip):
        drawn.append(charts.regret_chart("Regret", dataset, results))
    return drawn


def _add_measures(page: HtmlPage, measured: dict[str, Samples], results: RunsByPolicy) -> None:
    rows: list[list[Cell]] = []
    for label, samples in measured.items():
        *cells, unserved = map(summaries.with_spread, samples.values())
        judged = sum(run.measures.judged_users for run in results[label]) / len(results[label])
        rows.append([label, *cells, (unserved if judged else "-", f"of {judged:,.0f} judged")])
    page.table(["policy", *next(iter(measured.values()))], rows)
    page.paragraph(
        "p10 to p90 are percentiles of each user's own accuracy. Unserved is the share that gets "
        "next to nothing, of the users seen often enough to judge."
    )
