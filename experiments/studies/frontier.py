"""Every policy, and the portfolio over a sweep of its weights, on the three criteria at once."""

from collections.abc import Mapping
from itertools import combinations
from statistics import fmean

from evenhand.bandits.policies import POLICIES
from evenhand.dashboards.plots.charts import trade_off
from evenhand.experiments.baselines import baselines
from evenhand.experiments.reports import summaries
from evenhand.experiments.studies.runner import StudyRunner
from evenhand.replay.datasets import Dataset
from evenhand.replay.experiment import Experiment

# RS-ASM pays the same on every visit, which flatters a policy that remembers its users. The noisy
# case and the one of first visits show what is left without that.
CASES = {
    "rsasm": {
        "rsasm": Experiment(),
        "rsasm, a fifth of rewards flipped": Experiment(flip=0.2),
        "rsasm, mostly first visits": Experiment(2000),
    },
    "control-truncated": {"control-truncated": Experiment()},
}
SINGLE = [name for name in POLICIES if name != "portfolio"]
SWEEP = [  # every split of three parts among the three weights
    f"portfolio:accuracy={a},individual={i},diversity={3 - a - i}"
    for a in range(3, -1, -1)
    for i in range(3 - a, -1, -1)
]

_CRITERIA = {"accuracy": "accuracy", "diversity": "diversity", "p10": "10th percentile"}


def run(runner: StudyRunner) -> None:
    runner.page.paragraph(
        "Each policy at its defaults, and the portfolio over a sweep of its weights. The 10th "
        "percentile is that of each user's own accuracy. A policy is on the frontier if no other "
        "has means as good on all three criteria and better on one. ± is one standard deviation "
        "over the runs."
    )
    for name in runner.available(list(CASES)):
        dataset = runner.load(name)
        for case, experiment in CASES[name].items():
            _add_case(runner, case, dataset, experiment)


def undominated(points: Mapping[str, tuple[float, ...]]) -> set[str]:
    """Return those that no other point matches everywhere and beats somewhere.

    >>> sorted(undominated({"a": (1, 0), "b": (0, 1), "c": (1, 0), "d": (0.5, 0)}))
    ['a', 'b', 'c']
    """
    return {
        label
        for label, own in points.items()
        if not any(
            other != own and tuple(map(max, own, other)) == other for other in points.values()
        )
    }


def _add_case(runner: StudyRunner, case: str, dataset: Dataset, experiment: Experiment) -> None:
    page, references = runner.page, baselines(dataset, experiment)
    results = runner.compare(case, dataset, [*SINGLE, *SWEEP], experiment)
    measured = {label: summaries.samples(runs) for label, runs in results.items()}
    runner.record(case, measured)
    runner.record_baselines(case, "accuracy", references)
    points = {label: tuple(fmean(m[key]) for key in _CRITERIA) for label, m in measured.items()}
    names, best = list(_CRITERIA.values()), undominated(points)
    page.heading(case)
    page.paragraph(
        summaries.sentence(summaries.run_conditions(dataset, experiment, results, references))
    )
    page.figure(
        f"The frontier on {case}",
        [
            trade_off(
                (names[x], names[y]),
                {label: (points[label][x], points[label][y]) for label in SINGLE},
                ("portfolio", [(points[label][x], points[label][y]) for label in SWEEP]),
            )
            for x, y in combinations(range(len(names)), 2)
        ],
    )
    page.table(
        ["policy", *names, "on the frontier"],
        [
            [
                label,
                *(summaries.with_spread(measured[label][key]) for key in _CRITERIA),
                "yes" * (label in best),
            ]
            for label in sorted(points, key=points.__getitem__, reverse=True)
        ],
    )
