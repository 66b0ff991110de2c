"""A replay from start to summary, as `replay` and `demo` both run it."""

import sys
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from evenhand.bandits.metrics.measures import Measures
from evenhand.replay.contexts import ContextEncoder
from evenhand.replay.datasets.dataset import Dataset
from evenhand.replay.experiment import RunResult
from evenhand.replay.preflight import prepare
from evenhand.replay.producer import ReplayProducer, TrafficConfig
from evenhand.replay.traffic import Traffic
from evenhand.streams.kafka.connections import plain_errors
from evenhand.streams.kafka.topics import wait_for_topics
from evenhand.streams.settings import Settings
from evenhand.streams.state.catalogue_writer import publish_change
from evenhand.streams.state.share_reader import ShareReader

_LOOK_SECONDS = 0.5
_MOST_POINTS = 2000


@dataclass
class ReplayResult:
    """The name's measures so far. They include whatever it served before this replay."""

    measures: Mapping[str, Measures] = field(default_factory=dict)
    rate: float = 0.0
    curves: dict[str, dict[int, float]] = field(default_factory=lambda: defaultdict(dict))

    def update(self, share_reader: ShareReader, labels: Sequence[str], rate: float) -> None:
        policy_measures = share_reader.policy_measures()
        self.measures = {
            label: policy_measures[label].lifetime for label in labels if label in policy_measures
        }
        self.rate = rate
        for label, measures in self.measures.items():
            if len(curve := self.curves[label]) == _MOST_POINTS:
                self.curves[label] = dict(list(curve.items())[::2])
            if measures.rounds:
                self.curves[label][measures.rounds] = measures.reward

    def runs(self) -> dict[str, list[RunResult]]:
        """Return the outcome in the form that reports take."""
        runs = {}
        for label, measures in self.measures.items():
            times, reward = (
                np.array(list(self.curves[label])),
                np.array([*self.curves[label].values()]),
            )
            runs[label] = [RunResult(measures, times, reward, reward)]
        return runs


def run_replay(
    settings: Settings,
    dataset: Dataset,
    traffic: TrafficConfig,
    outcome: ReplayResult,
    show: Callable[[], None],
    check: Callable[[], None] = lambda: None,
) -> None:
    """Keep `outcome` current, calling `show` as it changes. `check` may raise to stop the wait."""
    source = Traffic(dataset, traffic.experiment, traffic.seed)
    partitions = wait_for_topics(settings, check)
    with plain_errors(settings), ShareReader(settings, partitions) as share_reader:
        labels, first_round = prepare(settings, share_reader, source, traffic.labels, check)
        publish = partial(publish_change, settings, share_reader)
        contexts = ContextEncoder(source, labels, partitions).records(first_round, publish)
        replay = ReplayProducer(settings, share_reader, contexts, replace(traffic, labels=labels))
        looked_at = 0.0

        def tick() -> None:
            nonlocal looked_at
            check()
            if time.monotonic() - looked_at > _LOOK_SECONDS:
                outcome.update(share_reader, labels, replay.rate())
                show()
                looked_at = time.monotonic()

        replay.run(tick)
        outcome.update(share_reader, labels, replay.rate())
    if replay.rejected:
        problem = f"{replay.rejected:,} contexts were rejected, first for: {replay.first_rejection}"
        print(f"warning: {problem}", file=sys.stderr)
