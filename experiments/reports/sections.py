"""The tables of a report's page, and the meanings of their terms."""

from collections.abc import Sequence

from evenhand.bandits.metrics.comparison import FairComparison
from evenhand.bandits.metrics.segments import SegmentArm, WorstSegment
from evenhand.bandits.metrics.true_rates import PERCENTILES, mean_estimate
from evenhand.dashboards.plots.page import Cell, HtmlPage
from evenhand.experiments.baselines import BEST_ARM, COVER, MOST_LIKED, RANDOM
from evenhand.experiments.reports.conclusion import MeasuresByPolicy
from evenhand.experiments.reports.summaries import with_spread

_RANKS = [f"p{rank}" for rank in PERCENTILES]
_AHEAD = "ahead, beyond chance"

TERMS = {
    "policy": "A way of choosing what to show, and of learning from the result.",
    "arm": "An item that can be shown.",
    "round": "One decision for one user, and the reward that it earned.",
    "run": "One play of all the rounds. Each run has its own seed, which every policy shares.",
    "accuracy": "The mean reward of a round, from 0 to 1: with clicks, the click rate. A list "
    "earns its best reward.",
    "reward per round": "The sum of the rewards of all the arms in a list, for an average round.",
    "diversity": "How evenly the arms are shown, from 0 (one arm only) to 1 (all equally).",
    "coverage": "The share of the arms, of those live at the end, that were ever shown.",
    "p10 to p90": "Percentiles over users. One user in ten has p10 or less, and half have p50 or "
    "less.",
    "own accuracy": "A user's reward divided by their rounds. With few rounds it is mostly luck.",
    "true rate": "The accuracy that a user would have over very many rounds. Its percentiles are "
    "estimated from all users' counts, assuming that a user's rate is steady, and that users who "
    "come often are like those who do not.",
    "unserved": "The share of judged users who get next to nothing. A user is judged once they "
    "have had enough rounds for that to be unlikely by chance.",
    "segment": "The rounds in which a feature had one value, or lay on one side of a number.",
    "95% interval": "The values that fit the data. A figure in small type under another is one.",
    "beyond chance": "The 95% interval of the difference from each other policy leaves out 0 (99% "
    "for the unserved share). One run compares these trained models; several runs also allow for "
    "the luck of learning.",
}
REFERENCES = {
    RANDOM: "The accuracy of arms that are chosen at random.",
    BEST_ARM: "The accuracy of showing everyone the one arm that is best on average.",
    MOST_LIKED: "The accuracy of showing everyone the arms that are best on average.",
    COVER: "The accuracy of one fixed list that is built, knowing every taste, to please most.",
}


def add_policies(page: HtmlPage, runs: MeasuresByPolicy, comparison: FairComparison) -> None:
    rows: list[list[Cell]] = []
    for label, each in runs.items():
        accuracy, *others = (
            with_spread([getattr(run, name) for run in each])
            for name in ("accuracy", "reward_per_round", "diversity", "coverage")
        )
        unserved = comparison.unserved[label]
        judged = f"{unserved.interval[0]:.1%} to {unserved.interval[1]:.1%}"
        judged += f" of {unserved.judged_users:,} judged"
        judged += f"; {_AHEAD}" * (label == comparison.fewest_unserved)
        share = (f"{unserved.share:.1%}", judged) if unserved.judged_users else "none judged"
        rows.append(
            [label, (accuracy, _AHEAD * (label == comparison.best_accuracy)), *others, share]
        )
    page.table(
        ["policy", "accuracy", "reward per round", "diversity", "coverage", "unserved"], rows
    )
    if comparison.least_rounds:
        page.paragraph(
            f"By one rule for every policy, a user is judged after {comparison.least_rounds:,} "
            f"rounds, and is unserved with an accuracy of {comparison.threshold:.2g} or less."
        )


def add_users(page: HtmlPage, runs: MeasuresByPolicy) -> None:
    estimates = {label: mean_estimate([run.estimate for run in runs[label]]) for label in runs}
    if known := {label: estimate for label, estimate in estimates.items() if estimate}:
        page.table(
            ["true rate, estimated", *_RANKS],
            [
                [label, *(_with_interval(e.percentiles[r], e.intervals[r]) for r in _RANKS)]
                for label, e in known.items()
            ],
        )
    if unknown := [label for label in runs if label not in known]:
        page.paragraph(
            f"Under {', '.join(unknown)}, too few users came back and earned something for their "
            "true rates to be estimated."
        )
    if not any(run.user_accuracy["p90"] for each in runs.values() for run in each):
        page.paragraph("Nine users in ten earned nothing, so own accuracy is 0 from p10 to p90.")
        return
    page.table(
        ["own accuracy", *_RANKS],
        [
            [label, *(with_spread([run.user_accuracy[rank] for run in each]) for rank in _RANKS)]
            for label, each in runs.items()
        ],
    )


def add_segments(page: HtmlPage, runs: MeasuresByPolicy) -> None:
    """Give all the segments of the most accurate policy, and the worst one of each other."""
    ranked = sorted(runs, key=lambda label: -sum(run.accuracy for run in runs[label]))
    worst = {label: runs[label][0].worst_segments[:1] for label in ranked}
    worst[ranked[0]] = runs[ranked[0]][0].worst_segments
    if any(worst.values()):
        text = "These segments earn less than the other rounds, by more than chance explains."
        if len(runs) > 1:
            text += " For all but the most accurate policy, only the worst is given."
        if len(runs[ranked[0]]) > 1:
            text += " They are those of the first run."
        page.paragraph(text)
        page.table(
            ["segment", "rounds", "accuracy", "the rest", "offered most", "earns best"],
            [_segment_row(label, segment) for label in worst for segment in worst[label]],
        )
    if even := [label for label in worst if not worst[label]]:
        page.paragraph(f"Under {', '.join(even)}, no segment does clearly worse than the rest.")


def _segment_row(label: str, segment: WorstSegment) -> list[Cell]:
    def arms(listed: Sequence[SegmentArm], form: str) -> Cell:
        first, *others = [form.format(arm) for arm in listed] or ["-"]
        return first, ", ".join(others)

    return [
        (segment.name, f"under {label}"),
        (f"{segment.rounds:,}", f"{segment.share:.0%} of all; {segment.users:,} users"),
        _with_interval(segment.accuracy, segment.interval),
        f"{segment.others:.3f}",
        arms(segment.offered, "{0.arm} ({0.share:.0%})"),
        arms(segment.taken, "{0.arm} ({0.accuracy:.3f})"),
    ]


def _with_interval(value: float, interval: tuple[float, float]) -> Cell:
    return f"{value:.3f}", f"{interval[0]:.3f} to {interval[1]:.3f}"
