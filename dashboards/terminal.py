"""What the terminal shows: the measures as a table, and the progress of simulations."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console, Group, RenderableType
from rich.markup import escape
from rich.progress import Progress
from rich.table import Column, Table
from rich.text import Text

from evenhand.bandits.metrics.comparison import FairComparison
from evenhand.bandits.metrics.true_rates import PERCENTILES
from evenhand.dashboards.colours import colours

_CAPTION = (
    "p10 to p90: percentiles of each user's own accuracy. Unserved: the share that gets next to "
    "nothing, of the users seen often enough to judge"
)
_ESTIMATED = ("p10", "p50", "p90")

Summaries = Mapping[str, Mapping[str, Any]]  # each policy's `Measures.summary()`


def policy_tables(summaries: Summaries, title: str, comparison: FairComparison) -> Group:
    """Show the measures, the estimate of users' true rates, and any winners."""
    shown: list[RenderableType] = [measures_table(summaries, title, comparison)]
    if any(summary["users"] for summary in summaries.values()):
        shown += ["", estimates_table(summaries)]
    if len(summaries) > 1:
        winners = comparison.best_accuracy, comparison.fewest_unserved
        best, fewest = (label or "no clear winner" for label in winners)
        shown += ["", Text(f"Highest accuracy: {best}. Fewest unserved: {fewest}.")]
    return Group(*shown)


def measures_table(
    summaries: Summaries, title: str, comparison: FairComparison | None = None
) -> Table:
    """Lay out the measures in 80 columns. Policies that are compared share the unserved rule."""
    headers = ("rounds", "accuracy", "diversity", *(f"p{rank}" for rank in PERCENTILES), "unserved")
    shared = comparison.unserved if comparison and len(summaries) > 1 else {}
    table = Table(
        Column("policy", overflow="fold"),
        *(Column(header, justify="right", no_wrap=True) for header in headers),
        title=Text(title, style="bold"),
        title_justify="left",
        caption=_CAPTION + (", by one rule for all the policies." if shared else "."),
        caption_justify="left",
        box=box.SIMPLE_HEAD,
        show_edge=False,
        padding=0,
    )
    for label, colour in colours(summaries).items():
        summary = dict(summaries[label])
        if unserved := shared.get(label):
            summary.update(judged_users=unserved.judged_users, unserved_share=unserved.share)
        table.add_row(Text(label, style=f"bold {colour}"), *_figures(summary))
    return table


def estimates_table(summaries: Summaries) -> RenderableType:
    if not any(summary["estimated_user_accuracy"] for summary in summaries.values()):
        return Text("Users' true rates: too little to tell, until more users return and earn.")
    table = Table(
        Column("policy", overflow="fold"),
        *(Column(rank, justify="right", no_wrap=True) for rank in _ESTIMATED),
        title=Text("Users' true rates: an estimate, with 95% intervals", style="bold"),
        title_justify="left",
        box=box.SIMPLE_HEAD,
        show_edge=False,
        padding=0,
    )
    for label, colour in colours(summaries).items():
        cells = ["too little to tell", "-", "-"]
        if estimate := summaries[label]["estimated_user_accuracy"]:
            ends = summaries[label]["estimated_user_accuracy_interval"]
            cells = ["{:.3f} ({:.3f}-{:.3f})".format(estimate[r], *ends[r]) for r in _ESTIMATED]
        table.add_row(Text(label, style=f"bold {colour}"), *cells)
    return table


def rewards_table(summaries: Summaries) -> Table:
    """Lay out what matters with long rows or many arms. Only a simulation knows the expected."""
    figures = {"reward_per_round": ".4f", "expected_reward_per_round": ".4f", "coverage": ".1%"}
    known = [name for name in figures if all(name in each for each in summaries.values())]
    table = Table(
        Column("policy", overflow="fold"),
        *(Column(name.replace("_", " "), justify="right", no_wrap=True) for name in known),
        box=box.SIMPLE_HEAD,
        show_edge=False,
        padding=(0, 0, 0, 1),
        pad_edge=False,
    )
    for label, colour in colours(summaries).items():
        cells = (format(summaries[label][name], figures[name]) for name in known)
        table.add_row(Text(label, style=f"bold {colour}"), *cells)
    return table


@contextmanager
def progress(title: str, total: int) -> Iterator[Callable[[int], None]]:
    """Show a bar on standard error, if that is a terminal, and yield what advances it."""
    console = Console(stderr=True)
    with Progress(
        console=console,
        transient=True,
        redirect_stdout=False,
        speed_estimate_period=3600,  # it advances a whole run at a time
        disable=not console.is_terminal,
    ) as bar:
        task = bar.add_task(escape(title), total=total)
        yield lambda amount: bar.advance(task, amount)


def _figures(summary: Mapping[str, Any]) -> list[str]:
    rounds, judged = round(summary["rounds"]), round(summary["judged_users"])
    overall = [f"{summary[name]:.3f}" if rounds else "-" for name in ("accuracy", "diversity")]
    percentiles = [
        f"{summary['user_accuracy'][f'p{rank}']:.2f}" if summary["users"] else "-"
        for rank in PERCENTILES
    ]
    unserved = f"{summary['unserved_share']:.1%}" if judged else "-"
    return [f"{rounds:,}", *overall, *percentiles, f"{unserved} of {_brief(judged)}"]


def _brief(count: int) -> str:
    """Write a count in five characters at most.

    >>> _brief(2152), _brief(581_012), _brief(1_025_010)
    ('2,152', '581k', '1.0M')
    """
    if count < 10_000:
        return f"{count:,}"
    return f"{count / 1e3:.0f}k" if count < 999_500 else f"{count / 1e6:.1f}M"
