"""A lift as one HTML file, for someone who has never used evenhand."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from evenhand.dashboards.colours import colours
from evenhand.dashboards.plots.figure import Chart
from evenhand.dashboards.plots.page import HtmlPage
from evenhand.operations.ab_comparison import TRAINED_MODELS
from evenhand.operations.ab_test import wording
from evenhand.operations.ab_test.lift import EarningRounds, Lift

_STEPS = 30
_TERMS = (
    "A round is one request for recommendations. Its reward is what all the items shown earned, in "
    "the units in which the rewards were sent. Each policy served its own rounds over the same "
    "span of time, and is compared with the first in the table. A range that includes 0 means that "
    "chance alone could explain the difference."
)


def write_report(path: Path, lift: Lift, rounds: Mapping[str, EarningRounds]) -> None:
    page = HtmlPage(f"A/B test on {lift.name}")
    for comparison in lift.comparisons:
        page.lead(wording.verdict(lift, comparison))
    page.paragraph(TRAINED_MODELS)
    page.heading("What each policy earned")
    page.paragraph(" ".join([f"These are the rounds {wording.span(lift)}.", *lift.notes]))
    page.table(wording.HEADERS, wording.rows(lift))
    page.figure("Reward a round, over the test", [_over_time(lift, rounds)])
    page.heading("How to read this")
    page.paragraph(_TERMS)
    page.paragraph(wording.looks(lift))
    path.write_bytes(page.html())


def _over_time(lift: Lift, rounds: Mapping[str, EarningRounds]) -> Chart:
    edges = np.linspace(lift.since, lift.until, _STEPS + 1)
    middles = (500 * (edges[:-1] + edges[1:])).astype("datetime64[ms]")

    def chart(axes: Axes) -> None:
        for label, colour in colours(rounds).items():
            times, _, rewards = rounds[label].between(lift.since, lift.until)
            counts, earned = (np.histogram(times, edges, weights=w)[0] for w in (None, rewards))
            seen = counts > 0
            style = ".--" if label == lift.comparisons[0].baseline else ".-"
            axes.plot(middles[seen], earned[seen] / counts[seen], style, color=colour, gid=label)
        axes.set(xlabel="UTC", ylabel="reward a round", ylim=(min(0, axes.get_ylim()[0]), None))
        axes.xaxis.set_major_locator(locator := AutoDateLocator(maxticks=7))  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]

    return chart
