"""Measuring several things in turn, and comparing them run by run."""

from collections.abc import Callable, Iterable
from statistics import median
from typing import Any


def in_turn(runs: int, *measures: Callable[[], Any]) -> list[tuple[Any, ...]]:
    """Return each measure's results. Taking turns keeps a drifting machine out of the ratios."""
    return list(zip(*([measure() for measure in measures] for _ in range(runs)), strict=True))


def ratio(ours: Iterable[float], theirs: Iterable[float]) -> str:
    """Return the median of the runs' ratios, and their range."""
    ratios = [a / b if b else float("inf") for a, b in zip(ours, theirs, strict=True)]
    return f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
