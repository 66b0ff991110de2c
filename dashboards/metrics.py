"""Every Prometheus metric: the monitor's quality figures, and each worker's and gateway's own.

All carry the label `name`. None is labelled by user, and no label can grow without bound.
Workers are told apart by the `instance` label that Prometheus adds, and share no metric with the
monitor. `docs/dashboards.md` lists them.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

import msgspec
import numpy as np
from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from evenhand.bandits.metrics.comparison import FairComparison, compare_policies
from evenhand.bandits.metrics.measures import BINS, Measures, PolicyMeasures, UnservedRule
from evenhand.bandits.metrics.segments import WorstSegment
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


def _segments(field: str, split: str = "segments") -> Callable[[Measures], Samples]:
    return lambda measures: [
        ({"feature": feature, "value": value}, getattr(segment, field))
        for feature, values in getattr(measures, split).items()
        for value, segment in values.items()
    ]


def _estimated(end: int | None = None) -> Callable[[Measures], Samples]:
    """Sample the estimate, or one end of its interval."""
    return lambda measures: [
        ({"percentile": rank[1:]}, value if end is None else estimate.intervals[rank][end])
        for estimate in filter(None, [measures.estimate])
        for rank, value in estimate.percentiles.items()
    ]


def _worst(figure: Callable[[WorstSegment], float]) -> Callable[[Measures], Samples]:
    return lambda m: _by("segment", {segment.name: figure(segment) for segment in m.worst_segments})


def _catalogue(field: str) -> Callable[[Measures], Samples]:
    return lambda m: [] if (value := getattr(m.catalogue, field)) is None else [({}, value)]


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
    _PolicyGauge(
        "feature_accuracy",
        "Accuracy by a feature's value, where a flag is true or false",
        _segments("accuracy", "segments_by_value"),
    ),
    _PolicyGauge(
        "feature_rounds",
        "Rounds by a feature's value, where a flag is true or false",
        _segments("rounds", "segments_by_value"),
    ),
    _PolicyGauge("estimated_user_accuracy", "Estimated percentiles of true rates", _estimated()),
    _PolicyGauge("estimated_user_accuracy_low", "Low end of their 95% interval", _estimated(0)),
    _PolicyGauge("estimated_user_accuracy_high", "High end of their 95% interval", _estimated(1)),
    _PolicyGauge(
        "reward_per_round",
        "A whole list's reward, in the caller's units",
        lambda m: [({}, m.reward_per_round)],
    ),
    _PolicyGauge("coverage", "Share of the live arms shown", lambda m: [({}, m.coverage)]),
    _PolicyGauge("live_arms", "Arms that a request could be given", _catalogue("live_arms")),
    _PolicyGauge("top_arms_share", "Share of shows of the top 1% of arms", _catalogue("top_share")),
    _PolicyGauge(
        "newest_coverage", "Share of the newest tenth of arms shown", _catalogue("newest_coverage")
    ),
)
_LIFETIME_FIGURES = (
    _PolicyGauge(
        "member_rounds", "A portfolio's rounds by member", lambda m: _by("member", m.member_rounds)
    ),
    _PolicyGauge(
        "first_show_seconds", "Median age at an arm's first show", _catalogue("first_show_seconds")
    ),
    _PolicyGauge("shortened_rows_total", "Rows shortened by rules", _catalogue("shortened_rows")),
    _PolicyGauge("empty_rows_total", "Rows left empty by rules", _catalogue("empty_rows")),
    _PolicyGauge("worst_segment_accuracy", "A worst segment's rate", _worst(lambda s: s.accuracy)),
    _PolicyGauge("worst_segment_low", "Low end of its interval", _worst(lambda s: s.interval[0])),
    _PolicyGauge("worst_segment_high", "High end of its interval", _worst(lambda s: s.interval[1])),
    _PolicyGauge("worst_segment_rounds", "A worst segment's rounds", _worst(lambda s: s.rounds)),
)


def _compared(comparison: FairComparison) -> Iterator[tuple[str, str, Samples]]:
    """Yield the metric, help and samples of each figure that rests on all the policies."""
    judged = {policy: each for policy, each in comparison.unserved.items() if each.judged_users}
    for metric, help, values in (
        ("judged_users", "Users judged by one rule", [u.judged_users for u in judged.values()]),
        ("unserved_share", "Share under one threshold", [u.share for u in judged.values()]),
        ("unserved_low", "Low end of its interval", [u.interval[0] for u in judged.values()]),
        ("unserved_high", "High end of its interval", [u.interval[1] for u in judged.values()]),
    ):
        yield f"compared_{metric}", help, _by("policy", dict(zip(judged, values, strict=True)))
    winners = {"accuracy": comparison.best_accuracy, "unserved": comparison.fewest_unserved}
    leaders = [
        ({"policy": policy, "measure": measure}, policy == winner)
        for policy in comparison.unserved
        for measure, winner in winners.items()
    ]
    yield "leader", "1 for a policy that is ahead of all others, beyond chance", leaders


class QualityCollector(Collector):
    """The monitor's metrics, read from `policy_measures` (by policy label) at each scrape.

    A span with no settled rounds has no figures: an accuracy of 0 would read as a collapse.
    """

    def __init__(
        self,
        name: str,
        policy_measures: Callable[[], Mapping[str, PolicyMeasures]],
        unserved: UnservedRule | None = None,
        serving: Callable[[], Collection[str]] | None = None,
    ) -> None:
        self._unserved, self._serving = unserved, serving or policy_measures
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
        serving = self._serving()
        served = _by("policy", {policy: policy in serving for policy in policy_measures})
        yield _family(self._name, "serving", "1 for a policy that the workers still run", served)
        for prefix, suffix, span, figures in (
            ("", "", lifetime, (*_FIGURES, *_LIFETIME_FIGURES)),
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
            playing = {policy: measures for policy, measures in span.items() if measures.rounds}
            for metric, help, compared in _compared(compare_policies(playing, self._unserved)):
                yield _family(self._name, prefix + metric, help + suffix, compared)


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
