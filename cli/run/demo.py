"""`evenhand demo`: every role as a real process, and a replay through them."""

import sys
import time
from dataclasses import replace
from typing import Annotated, Any

from typer import Context, Option

from evenhand.bandits.errors import InvalidInput
from evenhand.cli.options.common import (
    COMPARED,
    ClicksOnly,
    Drift,
    Drop,
    Flip,
    InFlight,
    InOrder,
    Json,
    Policies,
    Rate,
    Report,
    RewardDelay,
    Rounds,
    Seed,
    Slots,
    switch,
)
from evenhand.cli.options.datasets import DatasetOptions, open_dataset, with_dataset_options
from evenhand.cli.options.experiment import Candidates, MaxShows, Visits, experiment_from_flags

_START_SECONDS = 900  # the first start fetches Kafka and compiles the policies
_MISSING_REWARD_SECONDS = 3


@with_dataset_options
def demo(
    context: Context,
    source: Annotated[
        str | None,
        Option(
            "--dataset",
            metavar="DATASET",
            help="A name from `evenhand datasets`, or your own file.",
            show_default="rsasm if you have it, else control-truncated",
        ),
    ] = None,
    policies: Policies = None,
    rounds: Rounds = 100_000,
    partitions: Annotated[int, Option(min=1, max=256, help="How many processors.")] = 4,
    workers: Annotated[int, Option(min=1, max=64, help="How many processes share them.")] = 1,
    rate: Rate = None,
    in_flight: InFlight = 1024,
    slots: Slots = 1,
    seed: Seed = 0,
    keep: Annotated[bool, switch("--keep", "Leave it all running, until Ctrl-C.")] = False,
    as_json: Json = False,
    report: Report = None,
    in_order: InOrder = False,
    drift: Drift = 0,
    flip: Flip = 0.0,
    drop: Drop = 0.0,
    delay: RewardDelay = 0.0,
    clicks_only: ClicksOnly = False,
    max_shows: MaxShows = None,
    visits: Visits = None,
    candidates: Candidates = None,
    *,
    options: DatasetOptions,
) -> None:
    """Run the whole loop on real Kafka, and watch linucb, sw-linucb and personal learn."""
    from evenhand.bandits.catalogue.catalogue import Catalogue
    from evenhand.bandits.policies.spec import parse_specs
    from evenhand.bandits.state.model import Model
    from evenhand.cli.run.live_view import check_report, interrupt_on_signals, watch_replay
    from evenhand.operations.demo.system import TUNABLE, demo_system
    from evenhand.replay.preflight import check_slots
    from evenhand.replay.producer import TrafficConfig
    from evenhand.replay.traffic import Traffic
    from evenhand.streams.kafka.embedded_broker import free_port, has_jars
    from evenhand.streams.settings import Settings, load_settings

    given = load_settings({"policy": COMPARED}, policy=policies)
    for spec in parse_specs(given.policy).values():
        Model(spec, Catalogue(), partitions)  # refuses a policy that cannot be split
        if spec.policy.shadow:
            raise InvalidInput(f"in a demo every policy serves, so {spec.label!r} can be no shadow")
    check_report(report)
    source = source or _default_dataset()
    dataset = open_dataset(source, options).for_seed(seed)
    experiment = experiment_from_flags(
        context,
        dataset,
        rounds=rounds,
        slots=slots,
        drift=drift,
        flip=flip,
        in_order=in_order,
        keep_features=options.keep_features,
        max_shows=max_shows,
        visits=visits,
        candidates=candidates,
    )
    check_slots(dataset, experiment.slots)

    chosen: dict[str, Any] = {name: getattr(given, name) for name in (*TUNABLE, "policy")}
    settings = Settings(
        name=dataset.name,
        broker=f"127.0.0.1:{free_port()}",
        patience=_START_SECONDS,
        partitions=partitions,
        seed=seed,
        max_arms=Traffic(dataset, experiment, seed).max_arms,
        wait=delay + (_MISSING_REWARD_SECONDS if drop or clicks_only else 600),
        settle="after-wait" if clicks_only else "on-reward",
        **chosen,
    )
    faults = {"seed": seed, "drift": drift, "flip": flip, "drop": drop, "delay": delay}
    oracle = [*(f"--{name}={value}" for name, value in faults.items()), *options.as_flags()]
    oracle += [*["--clicks-only"] * clicks_only, "--", source]
    traffic = TrafficConfig(given.policy, replace(experiment, delay=0), seed, rate, in_flight)

    interrupt_on_signals()
    first_time = "" if has_jars() else " The first start fetches 44 MB, and takes a minute or two."
    _say(f"Starting Kafka, the workers, the oracle and the monitor.{first_time}")
    with demo_system(settings, workers, oracle) as system:
        _say(f"Live page: {system.page}")
        watch_replay(settings, dataset, traffic, as_json, report, options.as_flags(), system.check)
        if keep:
            _say(f"Still running, until Ctrl-C: --broker {settings.broker} --name {settings.name}")
        while keep:
            system.check()
            time.sleep(0.5)
    _say("The live page has stopped with the demo. Add --keep to leave it running.")


def _default_dataset() -> str:
    from evenhand.replay.datasets import is_available

    if is_available("rsasm"):
        return "rsasm"
    _say("Using a generated dataset. For the real RS-ASM, run `evenhand datasets fetch rsasm`.")
    return "control-truncated"


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
