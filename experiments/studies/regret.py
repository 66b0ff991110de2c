"""Louëdec et al.'s first experiment: what each policy loses to the best of ten Bernoulli arms."""

import numpy as np

from evenhand.experiments.baselines import regret_bounds
from evenhand.experiments.reports import charts, summaries
from evenhand.experiments.studies.runner import StudyRunner
from evenhand.replay.experiment import Experiment

MEANS = "0.1,0.05,0.05,0.05,0.02,0.02,0.02,0.01,0.01,0.01"
POLICIES = ("thompson", "kl-ucb", "epsilon-greedy", "ucb", "exp3")
ROUNDS = 20_000

_CASE = "bernoulli"


def run(runner: StudyRunner) -> None:
    page, dataset = runner.page, runner.load(f"bernoulli:{MEANS}")
    results = runner.compare(_CASE, dataset, POLICIES, Experiment(ROUNDS))
    measured = {
        label: {"regret": [float(charts.regret(dataset, run)[-1]) for run in runs]}
        for label, runs in results.items()
    }
    end = results[POLICIES[0]][0].times[-1:]
    bounds = regret_bounds(dataset.table[0].astype(np.float64), end)
    references = {name: float(bound[0]) for name, bound in bounds.items()}
    runner.record(_CASE, measured)
    runner.record_baselines(_CASE, "regret", references)
    runner.record_tests(_CASE, measured, "regret")

    regrets = summaries.of_measure(measured, "regret")
    page.paragraph(
        "After Louëdec, Chevalier, Garivier and Mothe. Regret is what the best arm would have "
        "earned, less the expected reward of the arms chosen. The arms' means are "
        f"{MEANS.replace(',', ', ')}. Runs: {len(runner.seeds)}. {summaries.SPREAD}"
    )
    page.table(
        ["policy", f"regret after {end[0]:,} rounds"],
        [
            *(
                [label, summaries.with_spread(values, digits=0)]
                for label, values in regrets.items()
            ),
            *([name, f"{bound:.0f}"] for name, bound in references.items()),
        ],
    )
    page.paragraph(
        "Lai and Robbins' asymptote is a floor only in the limit: a finite run may lie under it. "
        "EXP3's bound is a ceiling on that policy's mean."
    )
    page.figure("Regret against its bounds", [charts.regret_chart("", dataset, results)])
    page.heading("Is it luck?")
    page.paragraph(summaries.TESTS)
    summaries.add_tests(page, {"regret": regrets})
