"""Moving what the shards have counted into the worker's metrics."""

import logging
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from evenhand.agents.commons import Commons
from evenhand.agents.shard import Shard
from evenhand.agents.tenure import Tenure
from evenhand.dashboards.metrics import WorkerGauges, WorkerMetrics
from evenhand.streams.settings import Settings

log = logging.getLogger(__name__)

_ENOUGH_REWARDS = 100  # to say that only positive ones are being sent


class Telemetry:
    def __init__(self, settings: Settings) -> None:
        self._metrics = WorkerMetrics(settings.name)
        self.registry = self._metrics.registry
        self._may_warn = settings.settle != "after-wait"
        self._reported: WeakKeyDictionary[Shard, Counter[str]] = WeakKeyDictionary()

    def watch(self, shard: Shard) -> None:
        """Leave out what a restored shard counted under former owners."""
        self._reported[shard] = Counter(shard.partition.join.outcomes)

    def report(self, tenures: Sequence[Tenure], commons: Commons, broker_time: int) -> None:
        for tenure in tenures:
            self.collect(tenure.shard)
        self._warn_of_clicks_only([tenure.shard for tenure in tenures])
        now, columns = time.monotonic(), commons.learner.catalogue.columns
        shared = min(
            (manifest.time for manifest in commons.shares.latest().values()), default=broker_time
        )
        self._metrics.report(
            WorkerGauges(
                partitions=len(tenures),
                lag={kind: sum(t.lag(kind) for t in tenures) for kind in ("contexts", "rewards")},
                open_decisions=sum(t.shard.partition.join.open_count for t in tenures),
                snapshot_age=now - min((t.saved_at or now for t in tenures), default=now),
                share_age=max(0, broker_time - shared) / 1000,
                columns=columns.width(),
                hashed_features=columns.hashed_values,
            )
        )

    def collect(self, shard: Shard) -> None:
        metrics, outcomes = self._metrics, shard.partition.join.outcomes
        taken, (rejections, forwarded) = shard.take_metrics(), shard.outputs.take_counts()
        for label, count in taken.decided.items():
            metrics.decided(label, count)
        for outcome, count in (Counter(outcomes) - self._reported[shard]).items():
            metrics.rewards(outcome, count)
        for field, count in rejections.items():
            metrics.rejected(field, count)
        metrics.forwarded(forwarded)
        metrics.observe_latency(_seconds(taken.latencies))
        metrics.observe_reward_delay(_seconds(taken.reward_delays))
        self.watch(shard)

    def _warn_of_clicks_only(self, shards: Sequence[Shard]) -> None:
        counted = sum(shard.partition.join.outcomes["counted"] for shard in shards)
        has_zeros = any(shard.has_zero_rewards for shard in shards)
        if self._may_warn and counted >= _ENOUGH_REWARDS and not has_zeros:
            self._may_warn = False
            log.warning(
                "all %d rewards so far are positive. If you send clicks only, set settle = "
                '"after-wait": learning clicks at once and misses after the wait favours whatever '
                "was shown last",
                counted,
            )


def _seconds(milliseconds: list[int]) -> Any:
    return np.divide(milliseconds, 1000)
