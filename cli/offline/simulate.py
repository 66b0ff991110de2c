"""`evenhand simulate`: compare policies on a dataset, with no Kafka."""

import json
import sys
import time
from typing import Annotated

from typer import Context, Option

from evenhand.cli.options.common import (
    COMPARED,
    AnyPolicies,
    Drift,
    Flip,
    InOrder,
    Json,
    Report,
    Rounds,
    Seed,
    Slots,
    Source,
)
from evenhand.cli.options.datasets import DatasetOptions, open_dataset, with_dataset_options
from evenhand.cli.options.experiment import Candidates, MaxShows, Visits, experiment_from_flags
from evenhand.replay.dataset_options import ALL


@with_dataset_options
def simulate(
    context: Context,
    source: Source,
    policies: AnyPolicies = None,
    rounds: Rounds = 100_000,
    seed: Seed = 0,
    runs: Annotated[int, Option(min=1, max=10_000, help="Average over this many seeds.")] = 1,
    delay: Annotated[
        int, Option(min=0, max=10**6, metavar="ROUNDS", help="Learn each reward this much later.")
    ] = 0,
    slots: Slots = 1,
    drift: Drift = 0,
    flip: Flip = 0.0,
    in_order: InOrder = False,
    max_shows: MaxShows = None,
    visits: Visits = None,
    candidates: Candidates = None,
    as_json: Json = False,
    report: Report = None,
    *,
    options: DatasetOptions,
) -> None:
    """Compare policies on a dataset, with no Kafka: by default linucb, sw-linucb and personal."""
    from rich.console import Console

    from evenhand.bandits.metrics.comparison import compare_runs
    from evenhand.bandits.policies.spec import parse_specs
    from evenhand.dashboards.terminal import policy_tables, progress, rewards_table
    from evenhand.experiments.python_policy import parse_policies
    from evenhand.experiments.trials import compare, summarise
    from evenhand.streams.settings import load_settings

    chosen = load_settings({"policy": COMPARED}, policy=policies).policy
    # Only a flag may name code to import. The settings are also a worker's, which runs none.
    specs = parse_policies(chosen) if policies else parse_specs(chosen)
    if report:
        from evenhand.experiments.reports.comparison import check_report_path, write_report

        check_report_path(report)
    dataset = open_dataset(source, options)
    experiment = experiment_from_flags(
        context,
        dataset,
        rounds=rounds,
        slots=slots,
        delay=delay,
        drift=drift,
        flip=flip,
        in_order=in_order,
        keep_features=options.keep_features,
        max_shows=max_shows,
        visits=visits,
        candidates=candidates,
    )
    total = experiment.rounds * runs * len(specs)

    start = time.perf_counter()
    with progress(dataset.name, total) as advance:
        results = compare(dataset, chosen, experiment, range(seed, seed + runs), advance)
    summary = summarise(results, time.perf_counter() - start)

    if as_json:
        print(json.dumps(summary))
    else:
        summaries = summary["policies"]
        title = dataset.name + f", mean of {runs} runs" * (runs > 1)
        measured = {label: [run.measures for run in each] for label, each in results.items()}
        Console().print(policy_tables(summaries, title, compare_runs(measured)))
        if experiment.slots > 1 or experiment.narrows_arms(dataset) or options.items == ALL:
            Console().print("", rewards_table(summaries))
    if report:
        given = {
            "played": "in a simulation",
            "policies": " ".join(chosen),
            "seeds": f"{seed} to {seed + runs - 1}" if runs > 1 else str(seed),
            "dataset flags": " ".join(options.as_flags()),
        }
        write_report(report, dataset, results, experiment, given)
        print(f"wrote {report}", file=sys.stderr)
