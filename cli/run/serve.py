"""`evenhand serve`."""

import signal
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from typer import Option

from evenhand.bandits.errors import InvalidInput
from evenhand.cli.options.common import Host, Name, Partitions, Patience, Policies, Port, SkipLost

_EMBEDDED = "embedded:0"  # stands for a broker that nobody has named


def serve(
    broker: Annotated[
        str | None, Option(help="Kafka's HOST:PORT.", show_default="start the embedded one")
    ] = None,
    name: Name = None,
    policies: Policies = None,
    partitions: Partitions = None,
    host: Host = None,
    port: Port = 8080,
    folder: Annotated[
        Path | None,
        Option(
            help="Where the embedded broker keeps all the data.",
            show_default="broker-PORT, in your user data folder",
        ),
    ] = None,
    broker_port: Annotated[
        int, Option(min=1, max=65535, help="The embedded broker's port, on loopback.")
    ] = 9092,
    patience: Patience = None,
    skip_lost: SkipLost = False,
) -> None:
    """Serve the API, the live page and the metrics on one port, and learn from the rewards."""
    from msgspec.structs import replace

    from evenhand.agents.gateway.keys import required_key
    from evenhand.bandits.policies.spec import parse_specs
    from evenhand.streams.kafka.embedded_broker import EmbeddedBroker, check_port, default_folder
    from evenhand.streams.settings import load_settings

    settings = load_settings(
        {"broker": _EMBEDDED},
        broker=broker,
        name=name,
        policy=policies,
        partitions=partitions,
        host=host,
        patience=patience,
    )
    specs = parse_specs(settings.policy)
    required_key(settings)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with ExitStack() as stack:
        kafka = None
        if settings.broker == _EMBEDDED:
            folder = (folder or default_folder(broker_port)).resolve()
            kafka = EmbeddedBroker(folder, broker_port, port_flag="--broker-port")
            settings = replace(settings, broker=stack.enter_context(kafka).address)
            data = f"in {folder}, behind Kafka at {settings.broker}"
        elif folder:
            raise InvalidInput(f"--folder is for the embedded broker, but {settings.broker} is set")
        else:
            data = f"in Kafka at {settings.broker}"
        check_port(settings.host, port)

        from evenhand.agents.role_process import run_role
        from evenhand.agents.serve import run_serve

        def on_ready(port: int) -> None:
            print(f"Serving {settings.name!r} at http://{settings.host}:{port}", flush=True)
            print(f"Its data is {data}", flush=True)

        run_role(run_serve(settings, specs, port, skip_lost, kafka, on_ready))
