"""The monitor: merges the shares, and serves the quality metrics and the live page.

It keeps nothing of its own but the live page's curves, so a restart gives the same totals.
"""

import asyncio
import math
import time
from collections.abc import Mapping

from prometheus_client import CollectorRegistry

from evenhand.agents.role_process import probes, serve_until_stopped
from evenhand.bandits.metrics.measures import PolicyMeasures
from evenhand.bandits.metrics.off_policy.shadow_estimate import ShadowEstimate
from evenhand.dashboards.live_page import CurveHistory, live_data, live_routes
from evenhand.dashboards.metrics import QualityCollector
from evenhand.dashboards.shadow_metrics import ShadowCollector
from evenhand.streams.kafka.connections import plain_errors
from evenhand.streams.kafka.topics import ensure_topics
from evenhand.streams.settings import Settings
from evenhand.streams.state.share_reader import ShareReader

_REFRESH_SECONDS = 0.5


class Monitor:
    def __init__(self, settings: Settings, share_reader: ShareReader) -> None:
        self.policy_measures: Mapping[str, PolicyMeasures] = {}
        self._settings, self._share_reader, self._history = settings, share_reader, CurveHistory()
        self._reported_at = -math.inf
        self.serving: set[str] = set()
        self.shadows: Mapping[str, ShadowEstimate] = {}

    def live(self) -> bytes:
        dataset = self._share_reader.catalogue.dataset
        facts = {"dataset": dataset[0]} if dataset else {}
        age = time.time() - self._reported_at
        name, interval = self._settings.name, self._settings.snapshot_interval
        return live_data(name, self.policy_measures, self._history, age, facts, interval)

    async def follow(self) -> None:
        while True:
            self.policy_measures = await asyncio.to_thread(self._merge)
            self._reported_at = time.time() - self._share_reader.age()
            self._history.record(time.time(), self.policy_measures)

    def _merge(self) -> Mapping[str, PolicyMeasures]:
        deadline = time.monotonic() + _REFRESH_SECONDS
        with plain_errors(self._settings):
            while (left := deadline - time.monotonic()) > 0:
                self._share_reader.update(left)
        return self.read_measures()

    def read_measures(self) -> Mapping[str, PolicyMeasures]:
        """Merge the shares and fit the estimates, so that no scrape or page has to."""
        self.serving = self._share_reader.serving()
        self.shadows = self._share_reader.shadow_estimates()
        policy_measures = self._share_reader.policy_measures(self._settings.segments)
        for measured in policy_measures.values():
            _ = measured.lifetime.estimate, measured.recent.estimate
        return policy_measures


async def run_monitor(settings: Settings, port: int) -> None:
    with plain_errors(settings):
        share_reader = ShareReader(settings, ensure_topics(settings))
    monitor, registry = Monitor(settings, share_reader), CollectorRegistry()
    monitor.policy_measures = monitor.read_measures()
    rule = settings.unserved_rule()
    registry.register(
        QualityCollector(
            settings.name, lambda: monitor.policy_measures, rule, lambda: monitor.serving
        )
    )
    registry.register(ShadowCollector(settings.name, lambda: monitor.shadows))
    async with probes(settings, port, lambda: True, registry, live_routes(monitor.live)):
        await serve_until_stopped(monitor.follow())
