"""Starting and stopping the gateway."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from evenhand.agents.gateway.api import api_routes
from evenhand.agents.gateway.arms import arm_routes
from evenhand.agents.gateway.interactions import interaction_routes
from evenhand.agents.gateway.middleware import Middleware
from evenhand.agents.gateway.personalizer import personalizer_routes
from evenhand.agents.gateway.service import Gateway
from evenhand.agents.role_process import Duties, ListeningRole, run_roles
from evenhand.bandits.errors import Failure
from evenhand.streams.client.direct import LocalWorker
from evenhand.streams.kafka.topics import ensure_topics
from evenhand.streams.settings import Settings

_DRAIN_SECONDS = 5  # within the 10 that Docker gives a container to stop


class GatewayRole(ListeningRole):
    def __init__(self, settings: Settings, local: LocalWorker | None = None) -> None:
        gateway = self._gateway = Gateway(settings, ensure_topics(settings), local)
        middleware = self._middleware = Middleware(settings)
        self.registry, self.plain_routes = middleware.metrics.registry, middleware.plain_routes
        self.routes = [
            *api_routes(gateway, middleware),
            *arm_routes(gateway, middleware),
            *interaction_routes(gateway, middleware),
            *personalizer_routes(gateway, middleware, settings.user_feature),
        ]

    def is_ready(self) -> bool:
        return self._gateway.is_ready()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Duties]:
        gateway = self._gateway
        try:
            yield gateway.service.start()
            # The service goes on, to answer the requests in hand and to send their cancels.
            gateway.is_closing = True
            await _wait_until(lambda: not self._middleware.in_flight, gateway.limit)
        finally:
            lost = await gateway.service.stop(_DRAIN_SECONDS)
        if lost:
            raise Failure(
                f"Kafka did not take {lost} cancels; any of those events that it did take "
                "will earn the default reward"
            )


async def run_gateway(settings: Settings, port: int) -> None:
    await run_roles(settings, port, GatewayRole(settings))


async def _wait_until(condition: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        await asyncio.sleep(0.02)
