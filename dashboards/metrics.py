"""Every Prometheus metric: the monitor's quality figures, and each worker's and gateway's own.

All carry the label `name`. None is labelled by user, and no label can grow without bound.
Workers are told apart by the `instance` label that Prometheus adds, and share no metric with the
monitor. `docs/dashboards.md` lists them.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

import msgspec
import numpy as np
from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from evenhand.bandits.metrics.measures import BINS, Measures, PolicyMeasures
from evenhand.dashboards.leading_arms import leading_arms

Samples = Iterable[tuple[dict[str, str], float]]

OUTCOMES = ("counted", "defaulted", "late", "repeated", "orphan", "cancelled")
# Finer near zero, where all the users of a product with a 2% click rate are.
CDF_POINTS = (0, 0.005, 0.01, 0.015, 0.02, 0.03, 0.04, 0.05, 0.075, *(n / 20 for n in range(2, 21)))

_LATENCY_BOUNDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_DELAY_BOUNDS = (*_LATENCY_BOUNDS, 120, 300, 600, 1800, 3600, 4 * 3600, 24 * 3600)
_FEW_VALUES = 32  # below this, plain Python beats numpy's cost per call


class _PolicyGauge(NamedTuple):
    """A gauge of each policy, since the start or over the last few minutes."""

    metric: str
    help: str
    samples: Callable[[Measures], Samples]


def _percentiles(measures: Measures) -> Samples:
    ranks = measures.user_accuracy if measures.users else {}
    return [({"percentile": rank.removeprefix("p")}, value) for rank, value in ranks.items()]


def _cdf(measures: Measures) -> Samples:
    users = list(accumulate(measures.histogram))
    return [({"accuracy": f"{point:g}"}, users[round(point * BINS)]) for point in CDF_POINTS]


def _segments(field: str) -> Callable[[Measures], Samples]:
    return lambda measures: [
        ({"feature": feature, "value": value}, getattr(segment, field))
        for feature, values in measures.segments.items()
        for value, segment in values.items()
    ]


def _by(label: str, values: Mapping[str, float]) -> Samples:
    return [({label: key}, value) for key, value in values.items()]


_FIGURES = (
    _PolicyGauge("accuracy", "Reward per settled round", lambda m: [({}, m.accuracy)]),
    _PolicyGauge("diversity", "Evenness of arm use, from 0 to 1", lambda m: [({}, m.diversity)]),
    _PolicyGauge("users", "Users with a settled round", lambda m: [({}, m.users)]),
    _PolicyGauge("user_accuracy", "Percentiles of per-user accuracy", _percentiles),
    _PolicyGauge("users_at_or_below", "Users whose accuracy is at most the label's", _cdf),
    _PolicyGauge(
        "judged_users", "Users seen often enough to judge", lambda m: [({}, m.judged_users)]
    ),
    _PolicyGauge(
        "unserved_share",
        "Share of judged users who get next to nothing",
        lambda m: [({}, m.unserved_share)],
    ),
    _PolicyGauge(
        "arm_plays", "Plays of the leading arms", lambda m: _by("arm", leading_arms(m.arm_plays))
    ),
    _PolicyGauge("segment_accuracy", "Accuracy by a feature's value", _segments("accuracy")),
    _PolicyGauge("segment_rounds", "Rounds by a feature's value", _segments("rounds")),
)
_MEMBERS = _PolicyGauge(  # they are counted since the start only
    "member_rounds", "A portfolio's rounds by member", lambda m: _by("member", m.member_rounds)
)


class QualityCollector(Collector):
    """The monitor's metrics, read from `policy_measures` (by policy label) at each scrape.

    A span with no settled rounds has no figures: an accuracy of 0 would read as a collapse.
    """

    def __init__(
        self, name: str, policy_measures: Callable[[], Mapping[str, PolicyMeasures]]
    ) -> None:
        self._name = name
        self._policy_measures = policy_measures

    def collect(self) -> Iterator[Metric]:
        policy_measures = self._policy_measures()
        lifetime = {policy: measured.lifetime for policy, measured in policy_measures.items()}
        recent = {policy: measured.recent for policy, measured in policy_measures.items()}
        rounds = _by("policy", {policy: m.rounds for policy, m in lifetime.items()})
        reward = _by("policy", {policy: m.reward for policy, m in lifetime.items()})
        recent_rounds = _by("policy", {policy: m.rounds for policy, m in recent.items()})
        yield _family(self._name, "rounds_total", "Settled rounds", rounds)
        yield _family(self._name, "reward_total", "Reward earned, each scaled to [0, 1]", reward)
        yield _family(self._name, "recent_rounds", "Settled rounds, recently", recent_rounds)
        for prefix, suffix, span, figures in (
            ("", "", lifetime, (*_FIGURES, _MEMBERS)),
            ("recent_", ", recently", recent, _FIGURES),
        ):
            for figure in figures:
                samples = [
                    ({"policy": policy, **labels}, value)
                    for policy, measures in span.items()
                    if measures.rounds
                    for labels, value in figure.samples(measures)
                ]
                yield _family(self._name, prefix + figure.metric, figure.help + suffix, samples)


class WorkerGauges(msgspec.Struct, frozen=True, kw_only=True):
    """A worker's state at one moment."""

    partitions: int = 0
    lag: Mapping[str, int] = {}  # records not yet read, by topic: "contexts" and "rewards"
    open_decisions: int = 0
    snapshot_age: float = 0.0  # seconds, the oldest
    share_age: float = 0.0  # seconds, the oldest
    columns: int = 0
    hashed_features: int = 0  # a running count of values that fell in shared hashed columns
    limited_fields: tuple[str, ...] = ()  # few, since each has used up a share of the columns


class WorkerMetrics(Collector):
    """One worker's metrics, in `registry`. Each method takes a whole batch."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._decisions: Counter[str] = Counter()
        self._outcomes = dict.fromkeys(OUTCOMES, 0)
        self._rejections = Counter(event=0)
        self._unknown_fields = Counter({(topic, "none"): 0 for topic in ("contexts", "rewards")})
        self._forwarded = 0
        self._latency = _Histogram(_LATENCY_BOUNDS)
        self._reward_delay = _Histogram(_DELAY_BOUNDS)
        self._gauges = WorkerGauges()
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)

    def decided(self, policy: str, count: int) -> None:
        self._decisions[policy] += count

    def observe_latency(self, seconds: Sequence[float]) -> None:
        """Record how long after reaching Kafka each context was decided."""
        self._latency.observe(seconds)

    def observe_reward_delay(self, seconds: Sequence[float]) -> None:
        """Record how long after its decision each reward reached Kafka."""
        self._reward_delay.observe(seconds)

    def rewards(self, outcome: str, count: int) -> None:
        """Count rewards, or decisions settled without one, under one of `OUTCOMES`."""
        self._outcomes[outcome] += count

    def rejected(self, reason: str, count: int) -> None:
        """Count refused events. The reason is one of a few field names, never free text."""
        self._rejections[reason] += count

    def unknown_field(self, topic: str, nearest: str | None, count: int) -> None:
        """Count ignored fields under the known one that they resemble, never their own name."""
        self._unknown_fields[topic, nearest or "none"] += count

    def forwarded(self, count: int) -> None:
        self._forwarded += count

    def report(self, gauges: WorkerGauges) -> None:
        self._gauges = gauges

    def collect(self) -> Iterator[Metric]:
        now = self._gauges
        # Copies, since a scrape may come from another thread while a batch adds a key.
        decisions, rejections = dict(self._decisions), dict(self._rejections)
        limited = dict.fromkeys(now.limited_fields, 1)
        unknown = [
            ({"topic": topic, "nearest": nearest}, count)
            for (topic, nearest), count in dict(self._unknown_fields).items()
        ]
        labelled = (
            ("decisions_total", "Decisions made", _by("policy", decisions)),
            ("reward_outcomes_total", "Rewards by outcome", _by("outcome", self._outcomes)),
            ("rejections_total", "Events refused, by field", _by("reason", rejections)),
            ("unknown_fields_total", "Fields of events that were ignored", unknown),
            ("lag", "Records not yet read", _by("topic", now.lag)),
            ("limited_field", "1 for a field that gets no more columns", _by("field", limited)),
        )
        plain = (
            ("forwarded_total", "Events passed on to their user's partition", self._forwarded),
            ("hashed_features_total", "Feature values in shared columns", now.hashed_features),
            ("partitions", "Partitions owned", now.partitions),
            ("open_decisions", "Decisions that await a reward", now.open_decisions),
            ("snapshot_age_seconds", "Age of the oldest snapshot", now.snapshot_age),
            ("share_age_seconds", "Age of the oldest share", now.share_age),
            ("feature_columns", "Feature columns in use", now.columns),
        )
        for metric, help, samples in labelled:
            yield _family(self._name, metric, help, samples)
        for metric, help, value in plain:
            yield _family(self._name, metric, help, [({}, value)])
        for metric, help, histogram in (
            ("decision_latency_seconds", "Context to decision", self._latency),
            ("reward_delay_seconds", "Decision to reward", self._reward_delay),
        ):
            yield _histograms(self._name, metric, help, [({}, histogram)])


class GatewayMetrics(Collector):
    """One gateway's metrics, in `registry`. Use it from one thread."""

    def __init__(self, name: str) -> None:
        self.fallbacks = 0
        self._name = name
        self._requests: Counter[tuple[str, int]] = Counter()
        self._seconds = defaultdict[str, _Histogram](lambda: _Histogram(_LATENCY_BOUNDS))
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)

    def answered(self, route: str, status: int, seconds: float) -> None:
        self._requests[route, status] += 1
        self._seconds[route].observe([seconds])

    def collect(self) -> Iterator[Metric]:
        requests = [({"route": r, "status": str(s)}, n) for (r, s), n in self._requests.items()]
        seconds = [({"route": route}, histogram) for route, histogram in self._seconds.items()]
        name = self._name
        yield _family(name, "gateway_requests_total", "Requests answered", requests)
        yield _family(name, "gateway_fallbacks_total", "Fallbacks given", [({}, self.fallbacks)])
        yield _histograms(name, "gateway_request_seconds", "Request to response", seconds)


class _Histogram:
    """A histogram that takes many values at once, which prometheus-client's cannot."""

    def __init__(self, bounds: Sequence[float]) -> None:
        self._bounds = bounds
        self._counts = [0] * (len(bounds) + 1)
        self._sum = 0.0

    def observe(self, seconds: Sequence[float]) -> None:
        # Two machines' clocks can make a duration negative, which would run the sum backwards.
        if len(seconds) < _FEW_VALUES:
            for value in seconds:
                self._counts[bisect_left(self._bounds, value)] += 1
                self._sum += max(value, 0.0)
            return
        values = np.maximum(seconds, 0.0)
        added = np.bincount(np.searchsorted(self._bounds, values), minlength=len(self._counts))
        self._counts = (added + self._counts).tolist()
        self._sum += float(values.sum())

    def add_to(self, family: Metric, labels: dict[str, str]) -> None:
        at_or_below = list(accumulate(self._counts))
        edges = [*(str(float(bound)) for bound in self._bounds), "+Inf"]
        for edge, count in zip(edges, at_or_below, strict=True):
            family.add_sample(f"{family.name}_bucket", labels | {"le": edge}, count)
        family.add_sample(f"{family.name}_count", labels, at_or_below[-1])
        family.add_sample(f"{family.name}_sum", labels, self._sum)


def _histograms(
    name: str, metric: str, help: str, histograms: Iterable[tuple[dict[str, str], _Histogram]]
) -> Metric:
    family = Metric(f"evenhand_{metric}", help, "histogram")
    for labels, histogram in histograms:
        histogram.add_to(family, {"name": name, **labels})
    return family


def _family(name: str, metric: str, help: str, samples: Samples) -> Metric:
    """Build a gauge, or a counter where the metric ends in `_total`."""
    kind = "counter" if metric.endswith("_total") else "gauge"
    family = Metric(f"evenhand_{metric.removesuffix('_total')}", help, kind)
    for labels, value in samples:
        family.add_sample(f"evenhand_{metric}", {"name": name, **labels}, value)
    return family
