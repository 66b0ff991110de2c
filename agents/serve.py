"""A worker, a gateway and a monitor in one process. Its gateway calls its worker directly."""

import asyncio
from collections.abc import Callable

from evenhand.agents.gateway.server import GatewayRole
from evenhand.agents.monitor import MonitorRole
from evenhand.agents.role_process import run_roles
from evenhand.agents.worker.server import WorkerRole
from evenhand.bandits.policies.spec import PolicySpec
from evenhand.streams.kafka.embedded_broker import EmbeddedBroker
from evenhand.streams.settings import Settings


async def run_serve(
    settings: Settings,
    specs: dict[str, PolicySpec],
    port: int,
    skip_lost: bool,
    kafka: EmbeddedBroker | None,
    on_ready: Callable[[int], None],
) -> None:
    """The roles stop in reverse, so the worker is still there for the requests in hand."""
    worker = WorkerRole(settings, specs, skip_lost)
    roles = worker, MonitorRole(settings), GatewayRole(settings, worker.worker)

    async def watch(port: int) -> None:
        has_announced = False
        while not (kafka and kafka.process and kafka.process.poll() is not None):
            if not has_announced and all(role.is_ready() for role in roles):
                on_ready(port)
                has_announced = True
            await asyncio.sleep(0.1)
        raise kafka.failure(f"stopped with code {kafka.process.returncode}")

    await run_roles(settings, port, *roles, more_duties=lambda port: [watch(port)])
