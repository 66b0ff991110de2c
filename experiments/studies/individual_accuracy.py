"""Gutowski et al.'s experiment: what a global accuracy hides, and what a window buys back."""

from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

from evenhand.dashboards.plots.page import Cell, HtmlPage
from evenhand.experiments.baselines import baselines
from evenhand.experiments.reports import charts, summaries
from evenhand.experiments.reports.summaries import Samples
from evenhand.experiments.studies.published import MEASURES, published
from evenhand.experiments.studies.runner import StudyRunner
from evenhand.experiments.trials import Results
from evenhand.replay.datasets import Dataset
from evenhand.replay.datasets.builtin.poker_hand import PUBLISHED_ROWS
from evenhand.replay.experiment import Experiment

DATASETS = ("control", "control-truncated", "rsasm", "poker-hand", "covertype")

_SMALL, _LARGE = 100_000, 10_000_000
_KEPT = (None, 0.25, 0.75)
_TESTED = ("accuracy", "diversity", "p10", "p25", "p50")
_CLAIMED_LOSS = 0.10

_INTRODUCTION = (
    "The experiment of Gutowski, Amghar, Camp and Chhel (SAC 2019, doi:10.1145/3297280.3297440). "
    "Each round draws a user uniformly. p10 to p90 are percentiles of each user's own accuracy. "
    "Unserved is the share that gets next to nothing, of the users seen often enough to judge. "
    "The published figure is under ours."
)
_DIFFERENCES = (
    "The paper says that a truncated context loses 25% of its features, but its table is nearer "
    "to keeping 25%. Both readings are shown against the same published row. Each run draws its "
    "own subset, hence the wide spread.",
    "The published accuracy on RS-ASM does not come out of the authors' public file.",
    "The published UCB has a diversity of 0.001, which means that it kept to one arm. A UCB that "
    "follows the formula does so only where one arm is clearly the best.",
    "A percentile here is always some user's accuracy. The median of truncated Control falls in "
    "the gap between two halves of the users, so it is that gap's lower edge.",
    "Poker Hand has ten classes, where the paper counts nine. With only part of its rows, the "
    "rounds are scaled down to keep the visits per user.",
    "Every context gains a constant 1, and α is 1 + √(ln(2/δ)/2) as in the authors' code; the "
    "paper prints 1 + √(ln(2/δ))/2.",
)


class _CaseResult(NamedTuple):
    name: str
    facts: dict[str, str]
    results: Results
    measured: dict[str, Samples]
    published: dict[str, dict[str, float]]


def run(runner: StudyRunner) -> None:
    page = runner.page
    page.paragraph(f"{_INTRODUCTION} {summaries.SPREAD}")
    cases = [
        case
        for name in runner.available(DATASETS)
        for case in _run_cases(runner, runner.load(name))
    ]
    page.table(
        ["data", "policy", *MEASURES, "unserved"],
        [row for case in cases for row in _rows(case)],
        names=2,
    )
    page.figure(
        "How each user fares", [charts.cdf_chart(case.name, case.results) for case in cases]
    )
    _add_claim(page, cases)
    page.heading("Differences from the paper")
    for difference in _DIFFERENCES:
        page.paragraph(difference)
    page.heading("Each case, and whether its differences are luck")
    page.paragraph(summaries.TESTS)
    for case in cases:
        page.paragraph(f"{case.name}. {summaries.sentence(case.facts)}")
        summaries.add_tests(
            page, {key: summaries.of_measure(case.measured, key) for key in _TESTED}
        )


def _run_cases(runner: StudyRunner, dataset: Dataset) -> Iterator[_CaseResult]:
    large = {"covertype": _LARGE, "poker-hand": round(_LARGE * len(dataset) / PUBLISHED_ROWS)}
    for kept in _KEPT:
        if theirs := published(dataset.name, truncated=kept is not None):
            name = f"{dataset.name}, {kept:.0%} kept" if kept else dataset.name
            experiment = Experiment(large.get(dataset.name, _SMALL), keep_features=kept)
            results = runner.compare(name, dataset, list(theirs), experiment)
            measured = {label: summaries.samples(runs) for label, runs in results.items()}
            references = baselines(dataset, experiment)
            runner.record(name, measured, theirs)
            runner.record_baselines(name, "accuracy", references)
            for measure in _TESTED:
                runner.record_tests(name, measured, measure)
            facts = summaries.run_conditions(dataset, experiment, results, references)
            yield _CaseResult(name, facts, results, measured, theirs)


def _rows(case: _CaseResult) -> Iterator[list[Cell]]:
    for place, (label, samples) in enumerate(case.measured.items()):
        row: list[Cell] = ["" if place else case.name, label]
        for name, values in samples.items():
            theirs = case.published[label].get(name)
            ours = summaries.with_spread(values, digits=2 if name.startswith("p") else 3)
            row.append((ours, "" if theirs is None else f"paper {theirs:g}"))
        yield row


def _add_claim(page: HtmlPage, cases: list[_CaseResult]) -> None:
    rows, broken = [], []
    for case in cases:
        plain, windowed = (fmean(case.measured[p]["accuracy"]) for p in ("linucb", "sw-linucb"))
        theirs = case.published["sw-linucb"]["accuracy"] / case.published["linucb"]["accuracy"]
        loss = 1 - windowed / plain
        rows.append([case.name, f"{loss:.1%}", f"{1 - theirs:.1%}"])
        if loss > _CLAIMED_LOSS:
            broken.append(case.name)
    page.heading("What the window costs")
    page.paragraph(
        f"The paper claims that sw-linucb gives up at most {_CLAIMED_LOSS:.0%} of linucb's global "
        f"accuracy. That holds in {len(cases) - len(broken)} of these {len(cases)} cases"
        + (f", and not on {'; '.join(broken)}." if broken else ".")
    )
    page.table(["data", "share given up", "in the paper"], rows)
