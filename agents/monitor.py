"""The monitor: merges the shares, and serves the quality metrics and the live page.

It keeps nothing of its own but the live page's curves, so a restart gives the same totals.
"""

import asyncio
import math
import time
from collections.abc import Mapping

from prometheus_client import CollectorRegistry

from evenhand.agents.serving import probes, serve_until_stopped
from evenhand.bandits.measures import Standing
from evenhand.dashboards.live_page import CurveHistory, live_data, live_routes
from evenhand.dashboards.metrics import QualityCollector
from evenhand.streams.cluster import plain_errors
from evenhand.streams.overview import Overview
from evenhand.streams.settings import Settings
from evenhand.streams.topics import ensure_topics

_REFRESH_SECONDS = 0.5


class Monitor:
    def __init__(self, settings: Settings, overview: Overview) -> None:
        self.standings: Mapping[str, Standing] = {}
        self._settings, self._overview, self._history = settings, overview, CurveHistory()
        self._reported_at = -math.inf

    def live(self) -> bytes:
        dataset = self._overview.catalogue.dataset
        facts = {"dataset": dataset[0]} if dataset else {}
        age = time.time() - self._reported_at
        name, interval = self._settings.name, self._settings.snapshot_interval
        return live_data(name, self.standings, self._history, age, facts, interval)

    async def follow(self) -> None:
        while True:
            self.standings = await asyncio.to_thread(self._merge)
            self._reported_at = time.time() - self._overview.age()
            self._history.record(time.time(), self.standings)

    def _merge(self) -> Mapping[str, Standing]:
        deadline = time.monotonic() + _REFRESH_SECONDS
        with plain_errors(self._settings):
            while (left := deadline - time.monotonic()) > 0:
                self._overview.update(left)
        return self._overview.standings(self._settings.segments)


async def run_monitor(settings: Settings, port: int) -> None:
    with plain_errors(settings):
        overview = Overview(settings, ensure_topics(settings))
    monitor, registry = Monitor(settings, overview), CollectorRegistry()
    monitor.standings = overview.standings(settings.segments)
    registry.register(QualityCollector(settings.name, lambda: monitor.standings))
    async with probes(settings, port, lambda: True, registry, live_routes(monitor.live)):
        await serve_until_stopped(monitor.follow())
