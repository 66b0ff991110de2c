"""The commands that each run one role until it is stopped."""

import signal
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from evenhand.bandits.errors import InvalidInput
from evenhand.cli.options.common import (
    ClicksOnly,
    ControllerPort,
    Drift,
    Drop,
    EmbeddedBroker,
    Flip,
    Host,
    Name,
    Partitions,
    Patience,
    Policies,
    Port,
    RewardDelay,
    Seed,
    SkipLost,
    Source,
    switch,
)
from evenhand.cli.options.datasets import DatasetOptions, open_dataset, with_dataset_options


def broker(
    port: Port = 9092,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    folder: Annotated[
        Path | None,
        Option(
            help="Where to keep the topics.", show_default="broker-PORT, in your user data folder"
        ),
    ] = None,
    temporary: Annotated[
        bool, switch("--temporary", "Keep the topics only until it stops.")
    ] = False,
    controller_port: ControllerPort = 0,
) -> None:
    """Run Apache Kafka, with no Docker and no system Java."""
    import tempfile

    from evenhand.streams.kafka import embedded_broker as embedded

    if temporary and folder:
        raise InvalidInput("--folder keeps the topics and --temporary loses them; give only one")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    port = port or embedded.free_port()
    with tempfile.TemporaryDirectory(prefix="evenhand-broker-") as scratch:
        data = Path(scratch) if temporary else folder or embedded.default_folder(port)
        with embedded.EmbeddedBroker(
            data, port, host, durable=not temporary, controller_port=controller_port
        ) as kafka:
            print(f"{embedded.READY} at {kafka.address}, with its data in {data}", flush=True)
            assert kafka.process is not None
            try:
                code = kafka.process.wait()
            except KeyboardInterrupt:
                return
            raise kafka.failure(f"stopped with code {code}")


def worker(
    broker: EmbeddedBroker = None,
    name: Name = None,
    policies: Policies = None,
    partitions: Partitions = None,
    host: Host = None,
    port: Port = 9401,
    patience: Patience = None,
    skip_lost: SkipLost = False,
) -> None:
    """Decide and learn, by default with the policy personal. Start up to one per partition."""
    from evenhand.bandits.policies.spec import parse_specs
    from evenhand.streams.kafka.embedded_broker import check_port
    from evenhand.streams.settings import load_settings

    settings = load_settings(
        broker=broker,
        name=name,
        policy=policies,
        partitions=partitions,
        host=host,
        patience=patience,
    )
    specs = parse_specs(settings.policy)
    check_port(settings.host, port)

    from evenhand.agents.role_process import run_role
    from evenhand.agents.worker.server import run_worker

    run_role(run_worker(settings, specs, port, skip_lost))


@with_dataset_options
def oracle(
    source: Source,
    broker: EmbeddedBroker = None,
    name: Name = None,
    seed: Seed = 0,
    patience: Patience = None,
    drift: Drift = 0,
    flip: Flip = 0.0,
    drop: Drop = 0.0,
    delay: RewardDelay = 0.0,
    clicks_only: ClicksOnly = False,
    *,
    options: DatasetOptions,
) -> None:
    """Answer a replay's decisions with the dataset's rewards."""
    from evenhand.streams.settings import load_settings

    settings = load_settings(broker=broker, name=name, patience=patience)
    dataset = open_dataset(source, options).for_seed(seed)

    from evenhand.agents.oracle import run_oracle
    from evenhand.agents.role_process import run_role
    from evenhand.replay.environment import RewardFunction

    reward_function = RewardFunction(dataset, seed, drift, flip, drop)
    run_role(
        run_oracle(
            settings, (dataset.name, dataset.fingerprint), reward_function, delay, clicks_only
        )
    )


def monitor(
    broker: EmbeddedBroker = None,
    name: Name = None,
    host: Host = None,
    port: Port = 9400,
    patience: Patience = None,
) -> None:
    """Serve the quality metrics and the live page."""
    from evenhand.agents.monitor import run_monitor
    from evenhand.agents.role_process import run_role
    from evenhand.streams.kafka.embedded_broker import check_port
    from evenhand.streams.settings import load_settings

    settings = load_settings(broker=broker, name=name, host=host, patience=patience)
    check_port(settings.host, port)
    run_role(run_monitor(settings, port))
