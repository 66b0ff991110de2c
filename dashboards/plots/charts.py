"""The charts. Each shows the mean over a policy's runs, and how far the runs spread.

A line's `gid` is its name in the figure's legend.
"""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter
from numpy.typing import ArrayLike, NDArray

from evenhand.bandits.metrics.measures import BINS, Measures, percentile
from evenhand.bandits.metrics.true_rates import PERCENTILES, RateEstimate
from evenhand.dashboards.colours import colours
from evenhand.dashboards.plots.figure import INK, MUTED, Chart

_DASHES = ((5, 2), (1, 1.5), (6, 2, 1, 2))
_CURVED_DASHES = ((2.5, 2.5), (6, 1.5, 1, 1.5, 1, 1.5))  # one legend may hold both kinds of mark
_SHARES = (-0.04, 1.04)  # room for a marker at 0 or 1


class Curve(NamedTuple):
    times: NDArray[Any]
    values: NDArray[Any]  # a row for each run


def user_cdf(title: str, measures: Mapping[str, Sequence[Measures]]) -> Chart:
    """Chart the share of users at or below each accuracy."""

    def chart(axes: Axes) -> None:
        accuracies = np.linspace(0, 1, BINS + 1)
        for label, colour in colours(measures).items():
            shares = [np.cumsum(run.histogram) / max(1, run.users) for run in measures[label]]
            _banded(axes, Curve(accuracies, np.array(shares)), label, colour, "post")
        axes.set(title=title, xlim=(-0.01, 1.01), ylim=(-0.01, 1.02))
        axes.set(xlabel="a user's own accuracy", ylabel="users at or below (lower is better)")
        axes.yaxis.set_major_formatter(PercentFormatter(1))

    return chart


def own_percentiles(title: str, measures: Mapping[str, Sequence[Measures]]) -> Chart:
    """Chart the CDF on its side, as the live page does, so that a higher curve is a better one."""

    def chart(axes: Axes) -> None:
        ranks = range(1, 100)
        for label, colour in colours(measures).items():
            rates = [[percentile(run.histogram, rank) for rank in ranks] for run in measures[label]]
            _banded(axes, Curve(np.array(ranks), np.array(rates)), label, colour, "mid")
        runs = [run for each in measures.values() for run in each]
        highest = max(max(run.user_accuracy["p90"], run.accuracy) for run in runs)
        _by_percentile(axes, title, "a user's own accuracy", highest)

    return chart


def estimated_percentiles(title: str, estimates: Mapping[str, RateEstimate | None]) -> Chart:
    """Chart the percentiles of users' true rates, each with its interval."""

    def chart(axes: Axes) -> None:
        highest, gap = 0.0, 6 / max(5, len(estimates))
        for place, (label, colour) in enumerate(colours(estimates).items()):
            if estimate := estimates[label]:
                # Side by side, or one policy's interval would hide another's.
                ranks = np.add(PERCENTILES, gap * (place - (len(estimates) - 1) / 2))
                rates, ends = list(estimate.percentiles.values()), list(estimate.intervals.values())
                axes.plot(ranks, rates, "o-", ms=4, color=colour, gid=label)
                axes.vlines(ranks, *np.transpose(ends), color=colour, alpha=0.45, lw=1.5)
                highest = max(highest, rates[-1])
        _by_percentile(axes, title, "true rate, with 95% intervals", highest)

    return chart


def over_time(
    title: str, quantity: str, curves: Mapping[str, Curve], marks: Mapping[str, Curve | float]
) -> Chart:
    """Chart a quantity by round, beside dashed `marks` to judge it by."""

    def chart(axes: Axes) -> None:
        for label, colour in colours(curves).items():
            _banded(axes, curves[label], label, colour)
        level, curved = cycle(_DASHES), cycle(_CURVED_DASHES)
        for name, mark in marks.items():
            style: dict[str, Any] = {"color": INK, "lw": 1.1, "gid": name}
            if isinstance(mark, Curve):
                axes.plot(mark.times, mark.values[0], dashes=next(curved), **style)
            else:
                axes.axhline(mark, dashes=next(level), **style)
        axes.set(title=title, xlabel="rounds", ylabel=quantity, xlim=(0, None), ylim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))

    return chart


def bars(title: str, values: Mapping[str, Mapping[str, ArrayLike]]) -> Chart:
    """Chart shares from 0 to 1, given by policy and then by measure."""

    def chart(axes: Axes) -> None:
        names, height = list(next(iter(values.values()))), 0.8 / len(values)
        for place, (label, colour) in enumerate(colours(values).items()):
            runs = np.array([values[label][name] for name in names], float)
            spread = _spread(runs.T) if runs.shape[1] > 1 else None
            rows = np.arange(len(names)) - 0.4 + (place + 0.5) * height
            drawn = axes.barh(rows, runs.mean(1), height, xerr=spread, color=colour, ecolor=MUTED)
            if len(values) <= 5:
                axes.bar_label(drawn, fmt="%.3f", padding=3, size=8, color=MUTED)
        axes.set_yticks(range(len(names)), names)
        axes.set(title=title, xlim=(0, 1.12))
        axes.invert_yaxis()
        axes.grid(False, axis="y")

    return chart


def trade_off(
    quantities: tuple[str, str],
    points: Mapping[str, tuple[float, float]],
    sweep: tuple[str, Sequence[tuple[float, float]]],
) -> Chart:
    """Chart a point for each policy, and a small one for each setting of the `sweep`'s policy."""

    def chart(axes: Axes) -> None:
        swept, settings = sweep
        palette = colours([*points, swept])
        for (label, point), marker in zip(points.items(), cycle("os^vP"), strict=False):
            axes.plot(*point, marker, ms=8, color=palette[label], mec="white", gid=label)
        axes.plot(*zip(*settings, strict=True), "D", ms=4, color=palette[swept], gid=swept)
        axes.set(xlabel=quantities[0], ylabel=quantities[1], xlim=_SHARES, ylim=_SHARES)

    return chart


def _by_percentile(axes: Axes, title: str, quantity: str, highest: float) -> None:
    top = min(1.0, 1.6 * highest) or 1.0
    axes.set(title=title, xlim=(0, 100), ylim=(-0.02 * top, 1.02 * top), xticks=PERCENTILES)
    axes.set(xlabel="percentile of users, from worst served to best", ylabel=quantity)


def _banded(axes: Axes, curve: Curve, label: str, colour: str, step: Any = None) -> None:
    mean, spread = curve.values.mean(0), _spread(curve.values)
    style = f"steps-{step}" if step else "default"
    marker = "o" if len(curve.times) < 10 else ""
    axes.plot(curve.times, mean, color=colour, drawstyle=style, marker=marker, gid=label)
    if spread.any():
        low, high = mean - spread, mean + spread
        axes.fill_between(curve.times, low, high, step=step, color=colour, alpha=0.16, lw=0)


def _spread(runs: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(runs.std(0, ddof=1 if len(runs) > 1 else 0))
