"""`evenhand gateway`."""

from evenhand.cli.options.common import EmbeddedBroker, Host, Name, Patience, Port


def gateway(
    broker: EmbeddedBroker = None,
    name: Name = None,
    host: Host = None,
    port: Port = 8080,
    patience: Patience = None,
) -> None:
    """Serve decisions and take rewards over HTTP. Beyond loopback it needs EVENHAND_API_KEY."""
    from evenhand.agents.gateway.keys import required_key
    from evenhand.streams.kafka.embedded_broker import check_port
    from evenhand.streams.settings import load_settings

    settings = load_settings(broker=broker, name=name, host=host, patience=patience)
    required_key(settings)
    check_port(settings.host, port)

    from evenhand.agents.gateway.server import run_gateway
    from evenhand.agents.role_process import run_role

    run_role(run_gateway(settings, port))
