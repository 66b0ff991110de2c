"""`evenhand replay`: a dataset as live traffic for a running system."""

from dataclasses import replace
from typing import Annotated

from typer import Context, Option

from evenhand.cli.options.common import (
    EmbeddedBroker,
    InFlight,
    InOrder,
    Json,
    Name,
    Patience,
    Policies,
    Rate,
    Report,
    Rounds,
    Seed,
    Slots,
    Source,
    switch,
)
from evenhand.cli.options.datasets import DatasetOptions, open_dataset, with_dataset_options
from evenhand.cli.options.experiment import Candidates, MaxShows, Visits, experiment_from_flags

_ALL_SERVED = "*"


@with_dataset_options
def replay(
    context: Context,
    source: Source,
    broker: EmbeddedBroker = None,
    name: Name = None,
    policies: Policies = None,
    rounds: Rounds = 100_000,
    endless: Annotated[bool, switch("--endless", "Go on until stopped.")] = False,
    rate: Rate = None,
    in_flight: InFlight = 1024,
    slots: Slots = 1,
    seed: Seed = 0,
    in_order: InOrder = False,
    patience: Patience = None,
    grafana: Annotated[
        str | None,
        Option(metavar="URL", help="Mark the start and end there, with GRAFANA_TOKEN."),
    ] = None,
    as_json: Json = False,
    report: Report = None,
    max_shows: MaxShows = None,
    visits: Visits = None,
    candidates: Candidates = None,
    *,
    options: DatasetOptions,
) -> None:
    """Send a dataset's users to running workers: by default, to each policy that they serve."""
    from evenhand.cli.run.live_view import check_report, interrupt_on_signals, watch_replay
    from evenhand.dashboards.grafana.annotations import annotated_run
    from evenhand.replay.preflight import check_slots
    from evenhand.replay.producer import ENDLESS, TrafficConfig
    from evenhand.streams.settings import load_settings

    flags = {"broker": broker, "name": name, "policy": policies, "patience": patience}
    settings = load_settings({"policy": _ALL_SERVED}, **flags)
    check_report(report)
    dataset = open_dataset(source, options).for_seed(seed)
    experiment = experiment_from_flags(
        context,
        dataset,
        rounds=rounds,
        slots=slots,
        in_order=in_order,
        keep_features=options.keep_features,
        max_shows=max_shows,
        visits=visits,
        candidates=candidates,
    )
    check_slots(dataset, experiment.slots)
    experiment = replace(experiment, rounds=ENDLESS if endless else experiment.rounds, delay=0)
    labels = [policy for policy in settings.policy if policy != _ALL_SERVED]
    traffic = TrafficConfig(labels, experiment, seed, rate, in_flight)
    interrupt_on_signals()
    with annotated_run(grafana, f"replay of {dataset.name}", [settings.name]):
        watch_replay(settings, dataset, traffic, as_json, report, options.as_flags())
