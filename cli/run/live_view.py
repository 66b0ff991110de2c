"""Showing a replay in the terminal while it runs, and its summary at the end."""

import json
import signal
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from rich.console import Console, Group, RenderableType
from rich.live import Live

from evenhand.bandits.metrics.comparison import compare_policies
from evenhand.dashboards.terminal import policy_tables, rewards_table
from evenhand.replay.datasets import Dataset
from evenhand.replay.producer import TrafficConfig
from evenhand.replay.runner import ReplayResult, run_replay
from evenhand.streams.settings import Settings

_LINE_SECONDS = 5  # between lines of progress, where there is no terminal to redraw


def watch_replay(
    settings: Settings,
    dataset: Dataset,
    traffic: TrafficConfig,
    as_json: bool,
    report: Path | None,
    dataset_flags: Sequence[str] = (),
    check: Callable[[], None] = lambda: None,
) -> None:
    """Run it, and print the summary: after Ctrl-C, of what there is so far."""
    outcome, console, printed_at = ReplayResult(), Console(stderr=True), -float("inf")

    def summaries() -> dict[str, dict[str, float]]:
        return {label: measures.summary() for label, measures in outcome.measures.items()}

    def table() -> RenderableType:
        figures, experiment = summaries(), traffic.experiment
        title = f"{dataset.name}, {outcome.rate:,.0f} rounds a second"
        comparison = compare_policies(outcome.measures, settings.unserved_rule())
        main = policy_tables(figures, title, comparison)
        if experiment.slots > 1 or experiment.narrows_arms(dataset):
            return Group(main, "", rewards_table(figures))
        return main

    def show() -> None:
        nonlocal printed_at
        rounds = sum(measures.rounds for measures in outcome.measures.values())
        if console.is_terminal:
            live.update(table(), refresh=True)
        elif rounds and time.monotonic() - printed_at > _LINE_SECONDS:
            printed_at = time.monotonic()
            figures = (f"{label} {m.accuracy:.3f}" for label, m in outcome.measures.items())
            print(f"{rounds:,} rounds; accuracy: {', '.join(figures)}", file=sys.stderr, flush=True)

    def finish() -> None:
        if as_json:
            result = {"rounds_per_second": round(outcome.rate), "policies": summaries()}
            print(json.dumps(result), flush=True)
        else:
            Console().print(table())
        if report and all(measures.rounds for measures in outcome.measures.values()):
            from evenhand.experiments.reports.comparison import write_report

            given = {
                "played": f"through Kafka, with up to {traffic.in_flight:,} rounds in flight",
                "policies": " ".join(outcome.measures),
                "seeds": str(traffic.seed),
                "rate": f"{traffic.rate:,g} a second" if traffic.rate else "",
                "dataset flags": " ".join(dataset_flags),
            }
            rule = settings.unserved_rule()
            write_report(report, dataset, outcome.runs(), traffic.experiment, given, rule)
            print(f"wrote {report}", file=sys.stderr)

    try:
        with Live(console=console, auto_refresh=False, transient=True) as live:
            run_replay(settings, dataset, traffic, outcome, show, check)
    except KeyboardInterrupt:
        if outcome.measures:
            finish()
        raise
    finish()


def interrupt_on_signals() -> None:
    """Treat SIGTERM as Ctrl-C, and obey Ctrl-C even if a shell started us with it ignored."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)


def check_report(report: Path | None) -> None:
    if report:
        from evenhand.experiments.reports.comparison import check_report_path

        check_report_path(report)
