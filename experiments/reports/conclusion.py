"""The two sentences that open a report: which policy did best, how sure that is, and for whom."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from evenhand.bandits.metrics.comparison import FairComparison
from evenhand.bandits.metrics.difference import difference_interval, paired_interval
from evenhand.bandits.metrics.measures import Measures
from evenhand.bandits.metrics.true_rates import RateEstimate, mean_estimate

MeasuresByPolicy = Mapping[str, Sequence[Measures]]  # one for each run

_USERS = {"p10": "the worst-served tenth", "p50": "the median user"}


def conclusion(runs: MeasuresByPolicy, comparison: FairComparison) -> str:
    accuracy = {label: fmean(run.accuracy for run in each) for label, each in runs.items()}
    ranked = sorted(accuracy, key=lambda label: -accuracy[label])
    estimates = {label: mean_estimate([run.estimate for run in runs[label]]) for label in ranked}
    for_whom = _for_whom(ranked[0], estimates)
    if segments := runs[ranked[0]][0].worst_segments:
        gap = f"{segments[0].accuracy:.3f} against {segments[0].others:.3f}"
        for_whom += f", and it does worst where {segments[0].name} ({gap})"
    return f"{_how_sure(ranked, accuracy, runs, comparison)}. {for_whom}."


def _how_sure(
    ranked: list[str],
    accuracy: Mapping[str, float],
    runs: MeasuresByPolicy,
    comparison: FairComparison,
) -> str:
    best, *others = ranked
    if not others:
        return f"{best} reached an accuracy of {accuracy[best]:.3f}"
    ours, theirs = runs[best], runs[others[0]]
    figures = f"an accuracy of {accuracy[best]:.3f} against {others[0]}'s {accuracy[others[0]]:.3f}"
    interval = difference_interval(ours[0].user_sums, theirs[0].user_sums)
    over = "over this run's users"
    if len(ours) > 1:
        interval = paired_interval([run.accuracy for run in ours], [run.accuracy for run in theirs])
        over = f"over {len(ours)} runs"
    if interval is None:
        return f"It is too early to say which policy did best, though {best} has {figures}"
    lead = f"95% interval of the lead, {over}: {interval[0]:+.4f} to {interval[1]:+.4f}"
    if comparison.best_accuracy == best:
        return f"{best} did best, with {figures}, which chance does not explain ({lead})"
    return f"No policy is clearly ahead of all the others, though {best} has {figures} ({lead})"


def _for_whom(best: str, estimates: Mapping[str, RateEstimate | None]) -> str:
    known = {label: estimate for label, estimate in estimates.items() if estimate}
    if best not in known:
        return "There is too little to tell how its users' true rates differ"
    rates = (f"{known[best].percentiles[rank]:.3f} for {who}" for rank, who in _USERS.items())
    text = f"Its users' true rates are an estimated {' and '.join(rates)}"
    if not 1 < len(known) == len(estimates):
        return text
    groups: dict[str, list[str]] = {}
    for rank, who in _USERS.items():
        leader, *others = sorted(known, key=lambda label: -known[label].percentiles[rank])
        if all(known[leader].intervals[rank][0] > known[o].intervals[rank][1] for o in others):
            groups.setdefault(leader, []).append(who)
    leads = [f"{label} is surely best for {' and '.join(who)}" for label, who in groups.items()]
    return f"{text} ({'; '.join(leads) or 'no policy is surely best for either'})"
