"""What every study works with: its datasets, its runs, its page and its numbers."""

import csv
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean, stdev

from evenhand.bandits.errors import InvalidInput
from evenhand.dashboards.plots.page import HtmlPage
from evenhand.dashboards.terminal import progress
from evenhand.experiments.reports.summaries import Samples, of_measure
from evenhand.experiments.significance import ALL, p_values
from evenhand.experiments.studies.run_cache import RunCache
from evenhand.experiments.trials import Results, compare
from evenhand.replay.datasets import Dataset, DatasetOptions, is_available, load_dataset
from evenhand.replay.experiment import Experiment

_QUICK_ROUNDS = 10_000
_COLUMNS = ("case", "policy", "measure", "runs", "value", "sd", "published")


class StudyRunner:
    """Runs a study's comparisons, and collects its page and its CSV."""

    def __init__(self, title: str, stem: Path, seeds: range, quick: bool) -> None:
        self.page = HtmlPage(title)
        self.seeds = seeds
        self._stem = stem
        self._quick = quick
        self._rows: list[Sequence[object]] = []
        try:
            stem.parent.mkdir(parents=True, exist_ok=True)
            self._cache = RunCache(stem.with_suffix(".runs.jsonl"))
        except OSError as error:
            raise InvalidInput(f"cannot write in {stem.parent}: {error.strerror}") from None
        if cached := len(self._cache):
            _say(f"going on from the {cached} runs in {self._cache.path}; delete it to start anew")
        if quick:
            self.page.paragraph(
                f"A quick run, of at most {_QUICK_ROUNDS:,} rounds. The policies are still "
                "learning, so its figures do not compare with those of the full study."
            )

    def available(self, names: Sequence[str]) -> list[str]:
        """Return the datasets that are on this machine, and name the others."""
        found = [name for name in names if is_available(name)]
        if missing := [name for name in names if name not in found]:
            remedy = f"{', '.join(missing)} (evenhand datasets fetch {' '.join(missing)})"
            if not found:
                self._cache.close(finished=False)
                raise InvalidInput(f"this study needs a dataset that is not here: {remedy}")
            self.page.paragraph(f"Left out, for want of the files: {remedy}.")
            _say(f"left out, for want of the files: {remedy}")
        return found

    def load(self, name: str, threshold: float | None = None) -> Dataset:
        return load_dataset(name, DatasetOptions(threshold=threshold))

    def compare(
        self, case: str, dataset: Dataset, policies: Sequence[str], experiment: Experiment
    ) -> Results:
        if self._quick:
            experiment = replace(experiment, rounds=min(experiment.rounds, _QUICK_ROUNDS))
        with progress(case, experiment.rounds * len(policies) * len(self.seeds)) as advance:
            return compare(
                dataset, policies, experiment, self.seeds, advance, self._cache.run_trials
            )

    def record(
        self,
        case: str,
        measured: Mapping[str, Samples],
        published: Mapping[str, Mapping[str, float]] | None = None,
    ) -> None:
        """Keep each policy's measures for the CSV, and show the first of them."""
        for label, samples in measured.items():
            for name, values in samples.items():
                spread = f"{stdev(values):.6g}" if len(values) > 1 else ""
                theirs = (published or {}).get(label, {}).get(name, "")
                mean = f"{fmean(values):.6g}"
                self._rows.append((case, label, name, len(values), mean, spread, theirs))
        first = next(iter(next(iter(measured.values()))))
        width = max(map(len, measured))
        _say(f"{case}: {first}")
        for label, values in of_measure(measured, first).items():
            _say(f"  {label:{width}}  {fmean(values):8.3f}")

    def record_baselines(self, case: str, measure: str, references: Mapping[str, float]) -> None:
        """Keep figures that are computed, not run, such as a bound."""
        self._rows += [
            (case, name, measure, "", f"{references[name]:.6g}", "", "") for name in references
        ]

    def record_tests(self, case: str, measured: Mapping[str, Samples], measure: str) -> None:
        for pair, p in p_values(of_measure(measured, measure)).items():
            name = f"{measure} {'Kruskal-Wallis' if pair == ALL else 'Wilcoxon'} p"
            self._rows.append((case, pair, name, len(self.seeds), f"{p:.6g}", "", ""))

    def finish(self) -> list[Path]:
        page, numbers = self._stem.with_suffix(".html"), self._stem.with_suffix(".csv")
        page.write_bytes(self.page.html())
        with numbers.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, lineterminator="\n").writerows([_COLUMNS, *self._rows])
        self._cache.close(finished=True)
        return [page, numbers]


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
