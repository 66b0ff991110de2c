"""An evaluation as the terminal shows it."""

from functools import partial

from rich import box
from rich.console import Group
from rich.table import Column, Table
from rich.text import Text

from evenhand.dashboards.colours import colours
from evenhand.experiments.evaluation import Evaluation, PolicyEvaluation
from evenhand.experiments.evaluation.estimators import Estimate
from evenhand.experiments.evaluation.rows import RowEvaluation

_LEARNING = (
    "A --policy learns as it goes: from every earlier round of the log, or under replay only from "
    "the rounds kept, as if it had served those alone from a cold start."
)


def display(evaluation: Evaluation) -> Group:
    logged = evaluation.logged
    digits = 3 if logged.value >= 0.05 else 4 if logged.value >= 0.005 else 5
    table = Table(
        Column("policy", overflow="fold"),
        Column("estimator", no_wrap=True),
        *(Column(name, justify="right", no_wrap=True) for name in ("reward", "95% interval")),
        Column("sample", justify="right", no_wrap=True),
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
    )
    table.add_row("the log", "mean", *_figures(logged, digits), f"{evaluation.rounds:,} rounds")
    if rows := next((each.rows for each in evaluation.policies.values()), None):
        table.add_row("", "whole rows", *_figures(rows.logged, digits))
    verdicts = []
    for label, colour in colours(evaluation.policies).items():
        policy, name = evaluation.policies[label], Text(label, style=f"bold {colour}")
        effective = f"{policy.effective_sample_size:,.0f} effective"
        table.add_section()
        shown = partial(_figures, digits=digits, is_sound=not policy.doubts)
        table.add_row(name, "doubly robust", *shown(policy.doubly_robust), effective)
        table.add_row("", "self-norm. IPS", *shown(policy.snips))
        table.add_row("", "IPS", *shown(policy.ips))
        kept = f"{policy.replay_rounds:,} kept"
        table.add_row("", "replay", *shown(policy.replay), kept)
        verdicts.append(Text.assemble(name, ": ", _verdict(policy, digits)))
        if rows := policy.rows:
            least = f"{min(rows.effective_sample_sizes):,.0f} effective"
            table.add_row("", "whole rows", *_figures(rows.reward, digits, not rows.doubts), least)
            verdicts.append(Text.assemble(name, ", whole rows: ", _verdict(rows, digits)))
    if not all(policy.frozen for policy in evaluation.policies.values()):
        verdicts.append(Text(_LEARNING, style="dim"))
    return Group(table, "", *verdicts)


def _figures(estimate: Estimate | None, digits: int, is_sound: bool = True) -> tuple[str, str]:
    if estimate is None:
        return "-", "-"
    interval = f"{estimate.low:.{digits}f} to {estimate.high:.{digits}f}"
    return f"{estimate.value:.{digits}f}", interval if is_sound else "not reliable"


def _verdict(policy: PolicyEvaluation | RowEvaluation, digits: int) -> Text:
    if policy.doubts:
        return Text(" ".join(["this log cannot support an answer.", *policy.doubts]), "yellow")
    gain = policy.gain
    word = (
        "better than" if gain.low > 0 else "worse than" if gain.high < 0 else "no clear change from"
    )
    value, low, high = (f"{each:+.{digits}f}" for each in (gain.value, gain.low, gain.high))
    return Text(f"{word} the logging policy, {value} a round ({low} to {high}).")
