"""What the roles share as processes: an event loop, probes, metrics, and a clean stop."""

import asyncio
import gc
import logging
import signal
import socket
from abc import ABC, abstractmethod
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Coroutine,
    Iterable,
    Mapping,
    Sequence,
)
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, closing
from functools import partial
from typing import Any, TypeAlias

from aiohttp import web
from aiokafka.errors import KafkaError
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Metric, generate_latest
from prometheus_client.registry import Collector

from evenhand.agents.plain_http import PlainConnection, PlainHandler
from evenhand.bandits.errors import Failure
from evenhand.streams.kafka.embedded_broker import check_port
from evenhand.streams.kafka.topic_watcher import watching_topics
from evenhand.streams.settings import Settings

try:
    from uvloop import new_event_loop
except ImportError:
    from asyncio import new_event_loop  # type: ignore[assignment]

log = logging.getLogger(__name__)

_BACKLOG = 2048  # connections not yet accepted; the default of 128 is little for a burst

Duties: TypeAlias = Sequence[Awaitable[Any]]  # each ends only if it fails


class ListeningRole(ABC):
    """A role that has a port, alone or with others."""

    registry: CollectorRegistry
    routes: Sequence[web.RouteDef] = ()
    plain_routes: Mapping[str, PlainHandler] = {}  # those of `routes` that can skip aiohttp

    def is_ready(self) -> bool:
        return True

    @abstractmethod
    def running(self) -> AbstractAsyncContextManager[Duties]: ...


def run_role(role: Coroutine[Any, Any, None]) -> None:
    """Run a role until it fails or is told to stop."""
    # A batch is thousands of short-lived objects with no cycles; looking for them is wasted time.
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
    loop = new_event_loop()
    asyncio.set_event_loop(loop)
    try:
        loop.run_until_complete(role)
    except KafkaError as error:
        raise Failure(f"Kafka failed: {error}") from None


async def serve_until_stopped(*duties: Awaitable[Any]) -> None:
    """Return on SIGTERM or Ctrl-C, or raise what the first duty to end raised."""
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
    waiting = [asyncio.ensure_future(duty) for duty in (*duties, stop.wait())]
    done, _ = await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)
    done.pop().result()


async def run_roles(
    settings: Settings,
    port: int,
    *roles: ListeningRole,
    more_duties: Callable[[int], Duties] = lambda port: (),
) -> None:
    """Start them in order behind one port, and stop them in reverse."""
    async with AsyncExitStack() as stack:
        duties: list[Awaitable[Any]] = []
        port = await stack.enter_async_context(_listening(settings, port, roles))
        for role in roles:
            duties += map(asyncio.ensure_future, await stack.enter_async_context(role.running()))
        await serve_until_stopped(*duties, *more_duties(port))


class _JoinedMetrics(Collector):
    """Several roles may report the same thing, such as the process's memory."""

    def __init__(self, roles: Sequence[ListeningRole]) -> None:
        self._roles = roles

    def collect(self) -> Iterable[Metric]:
        return {m.name: m for role in self._roles for m in role.registry.collect()}.values()


@asynccontextmanager
async def _listening(
    settings: Settings, port: int, roles: Sequence[ListeningRole]
) -> AsyncIterator[int]:
    """Serve /healthz, /readyz, /metrics and the roles' routes, and yield the port.

    No role is ready while Kafka does not answer. If a topic is lost, the block is stopped.
    """

    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="alive\n")

    async def readyz(_: web.Request) -> web.Response:
        if not watcher.is_ready():
            return web.Response(status=503, text="not ready: Kafka is away, or lacks a topic\n")
        if not all(role.is_ready() for role in roles):
            return web.Response(status=503, text="not ready\n")
        return web.Response(text="ready\n")

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(
            body=generate_latest(_JoinedMetrics(roles)),
            headers={"Content-Type": CONTENT_TYPE_LATEST},
        )

    loop = asyncio.get_running_loop()
    app, routes = web.Application(), [route for role in roles for route in role.routes]
    app.add_routes([*routes, *(web.get(f"/{h.__name__}", h) for h in (healthz, readyz, metrics))])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        check_port(settings.host, port)
        async with watching_topics(settings) as watcher:
            assert runner.server
            plain = {path: h for role in roles for path, h in role.plain_routes.items()}
            connection = partial(PlainConnection, plain, runner.server)
            server = await loop.create_server(connection, settings.host, port, backlog=_BACKLOG)
            with closing(server):
                for listener in server.sockets:  # connections inherit it
                    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                host, port = server.sockets[0].getsockname()[:2]
                log.info("listening on http://%s:%d", host, port)
                yield port
    finally:
        await runner.cleanup()
