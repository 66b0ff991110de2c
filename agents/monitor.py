"""The monitor: merges the shares, and serves the quality metrics and the live page.

It keeps nothing of its own but the live page's curves, so a restart gives the same totals.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from prometheus_client import CollectorRegistry

from evenhand.agents.role_process import Duties, ListeningRole, run_roles
from evenhand.bandits.metrics.measures import PolicyMeasures
from evenhand.bandits.metrics.off_policy.shadow_estimate import ShadowEstimate
from evenhand.bandits.metrics.requests import RequestCounts
from evenhand.dashboards.live_page import LivePage, SystemReport
from evenhand.dashboards.metrics import QualityCollector
from evenhand.dashboards.shadow_metrics import ShadowCollector
from evenhand.streams.kafka.connections import plain_errors
from evenhand.streams.kafka.topics import ensure_topics
from evenhand.streams.settings import Settings
from evenhand.streams.state.share_reader import ShareReader

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.5, 3.0  # seconds between refreshes
_CPU_SHARE = 0.05  # in `serve`, refreshing holds the interpreter that also answers requests


class Monitor:
    def __init__(self, settings: Settings, share_reader: ShareReader) -> None:
        self.policy_measures: Mapping[str, PolicyMeasures] = {}
        self._settings, self._share_reader = settings, share_reader
        self.serving: set[str] = set()
        self.shadows: Mapping[str, ShadowEstimate] = {}
        rule = settings.unserved_rule()
        self.page = LivePage(settings.name, rule, settings.snapshot_interval, settings.recent)

    async def follow(self) -> None:
        cost = 0.0
        while True:
            pause = min(max(cost / _CPU_SHARE, _SHORTEST_PAUSE), _LONGEST_PAUSE)
            for _ in range(round(pause / _SHORTEST_PAUSE)):  # in steps, so that a stop is prompt
                await asyncio.to_thread(self._read_shares)
            cost = await asyncio.to_thread(self._timed_refresh)

    def _read_shares(self) -> None:
        deadline = time.monotonic() + _SHORTEST_PAUSE
        with plain_errors(self._settings):
            while (left := deadline - time.monotonic()) > 0:
                self._share_reader.update(left)

    def _timed_refresh(self) -> float:
        began = time.thread_time()
        self.refresh()
        return time.thread_time() - began

    def refresh(self) -> None:
        """Merge the shares and fit the estimates, so that no scrape or page has to."""
        self.serving = self._share_reader.serving()
        self.shadows = self._share_reader.shadow_estimates()
        policy_measures = self._share_reader.policy_measures(self._settings.segments)
        for measured in policy_measures.values():
            _ = measured.lifetime.estimate, measured.recent.estimate
        self.policy_measures = policy_measures
        self.page.update(time.time(), self._report())

    def _report(self) -> SystemReport:
        manifests = self._share_reader.shares.latest().values()
        requests = sum((manifest.stats.requests for manifest in manifests), RequestCounts())
        broker_time = max((manifest.time for manifest in manifests), default=0)
        dataset = self._share_reader.catalogue.dataset
        return SystemReport(
            policy_measures=self.policy_measures,
            serving=self.serving,
            shadows=self.shadows,
            requests=requests,
            age=self._share_reader.age(),
            idle=(broker_time - requests.last_decided) / 1000 if requests.decisions else None,
            facts={"dataset": dataset[0]} if dataset else {},
        )


class MonitorRole(ListeningRole):
    def __init__(self, settings: Settings) -> None:
        with plain_errors(settings):
            share_reader = ShareReader(settings, ensure_topics(settings))
        monitor = self._monitor = Monitor(settings, share_reader)
        monitor.refresh()
        self.routes, self.registry = monitor.page.routes(), CollectorRegistry()
        rule = settings.unserved_rule()
        self.registry.register(
            QualityCollector(
                settings.name, lambda: monitor.policy_measures, rule, lambda: monitor.serving
            )
        )
        self.registry.register(ShadowCollector(settings.name, lambda: monitor.shadows))

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Duties]:
        yield [self._monitor.follow()]


async def run_monitor(settings: Settings, port: int) -> None:
    await run_roles(settings, port, MonitorRole(settings))
