"""Moving what the processors have counted into the worker's metrics."""

import logging
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from evenhand.agents.worker.model_replica import ModelReplica
from evenhand.agents.worker.partition_task import PartitionTask
from evenhand.agents.worker.processing.partition_processor import PartitionProcessor
from evenhand.dashboards.metrics import WorkerGauges, WorkerMetrics
from evenhand.streams.settings import Settings
from evenhand.streams.unknown_fields import nearest_field, warning_for

log = logging.getLogger(__name__)

_ENOUGH_REWARDS = 100  # to say that only positive ones are being sent
_MOST_UNKNOWN_FIELDS = 256  # that are logged, and compared with the known ones


class MetricsReporter:
    def __init__(self, settings: Settings) -> None:
        self._metrics = WorkerMetrics(settings.name)
        self.registry = self._metrics.registry
        self._may_warn = settings.settle != "after-wait" and settings.aggregate == "first"
        self._reported: WeakKeyDictionary[PartitionProcessor, Counter[str]] = WeakKeyDictionary()
        self._unknown_fields: dict[tuple[str, str], str | None] = {}  # with the nearest known one

    def watch(self, processor: PartitionProcessor) -> None:
        """Leave out what a restored processor counted under former owners."""
        self._reported[processor] = Counter(processor.partition.join.outcomes)

    def report(
        self, tasks: Sequence[PartitionTask], replica: ModelReplica, broker_time: int
    ) -> None:
        for task in tasks:
            self.collect(task.processor)
        self._warn_of_clicks_only([task.processor for task in tasks])
        now, catalogue = time.monotonic(), replica.registry.catalogue
        shared = min(
            (manifest.time for manifest in replica.shares.latest().values()), default=broker_time
        )
        self._metrics.report(
            WorkerGauges(
                partitions=len(tasks),
                lag={kind: sum(t.lag(kind) for t in tasks) for kind in ("contexts", "rewards")},
                open_decisions=sum(t.processor.partition.join.open_count for t in tasks),
                snapshot_age=now - min((t.saved_at or now for t in tasks), default=now),
                share_age=max(0, broker_time - shared) / 1000,
                columns=catalogue.columns.width(),
                hashed_features=catalogue.columns.hashed_values + catalogue.hashed_arm_values,
                limited_fields=tuple(catalogue.columns.limited),
            )
        )

    def collect(self, processor: PartitionProcessor) -> None:
        metrics, outcomes = self._metrics, processor.partition.join.outcomes
        taken, (rejections, forwarded) = processor.take_metrics(), processor.outputs.take_counts()
        for label, count in taken.decided.items():
            metrics.decided(label, count)
        for outcome, count in (Counter(outcomes) - self._reported[processor]).items():
            metrics.rewards(outcome, count)
        for field, count in rejections.items():
            metrics.rejected(field, count)
        for (topic, name), count in processor.outputs.unknown_fields.items():
            metrics.unknown_field(topic, self._note_unknown_field(topic, name), count)
        processor.outputs.unknown_fields.clear()
        metrics.forwarded(forwarded)
        metrics.observe_latency(_seconds(taken.latencies))
        metrics.observe_reward_delay(_seconds(taken.reward_delays))
        self.watch(processor)

    def _note_unknown_field(self, topic: str, name: str) -> str | None:
        """Log a name the first time, and return the known field that it resembles."""
        seen = self._unknown_fields
        if (topic, name) not in seen and len(seen) < _MOST_UNKNOWN_FIELDS:
            seen[topic, name] = nearest_field(topic, name)
            log.warning("in %s, %s", topic, warning_for(topic, name))
            if len(seen) == _MOST_UNKNOWN_FIELDS:
                log.warning("further unknown fields are counted, but not logged")
        return seen.get((topic, name))

    def _warn_of_clicks_only(self, processors: Sequence[PartitionProcessor]) -> None:
        counted = sum(processor.partition.join.outcomes["counted"] for processor in processors)
        has_zeros = any(processor.has_zero_rewards for processor in processors)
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
