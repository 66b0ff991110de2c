"""What the live page remembers, in bounded memory, so that a page opened late still shows it."""

from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

from evenhand.bandits.metrics.comparison import FairComparison, UnservedShare, compare_policies
from evenhand.bandits.metrics.difference import LEAST_UNITS
from evenhand.bandits.metrics.measures import Measures, PolicyMeasures, UnservedRule
from evenhand.bandits.metrics.requests import RequestCounts

_LIFETIME_POINTS = 240
_RECENT_POINTS, _RECENT_STEP = 300, 3.0  # a quarter of an hour
_LEAST_EVIDENCE = 0.02  # of today's, for a point of the lifetime curve to be more than noise
_REQUEST_STEPS = 20  # in the recent period


def is_judged(unserved: UnservedShare) -> bool:
    """Say whether a share rests on enough users to be shown. "50% of 2" would only alarm."""
    return unserved.judged_users >= LEAST_UNITS


class CurvePoint(NamedTuple):
    """A policy's curves at one moment. `x` is rounds since the start, or a time if recent."""

    x: float
    accuracy: float
    diversity: float
    unserved_share: float | None
    judged_users: int

    @classmethod
    def of(cls, x: float, measures: Measures, unserved: UnservedShare) -> "CurvePoint":
        share = round(unserved.share, 5) if is_judged(unserved) else None
        accuracy, diversity = round(measures.accuracy, 5), round(measures.diversity, 5)
        return cls(x, accuracy, diversity, share, unserved.judged_users)


class PeriodFigures(NamedTuple):
    """All the policies, since the start or recently."""

    measures: Mapping[str, Measures]
    comparison: FairComparison
    curves: Mapping[str, list[CurvePoint]]


class CurveHistory:
    """Each policy's curves.

    The lifetime curve runs over rounds, so idle time costs it nothing, and is thinned as it
    grows. The recent one runs over time and forgets, so that a collapse is never one pixel wide.

    While no round settles, the recent period would lose its older half and then empty. Its figures
    are held instead, so that nothing on the page moves while nothing happens.
    """

    def __init__(self, rule: UnservedRule) -> None:
        self.time = 0.0  # when a round was last seen to settle
        self._rule, self._rounds = rule, -1
        self._held: dict[str, Measures] = {}
        self._lifetime: dict[str, list[CurvePoint]] = {}
        self._recent: dict[str, deque[CurvePoint]] = {}

    def record(
        self, time: float, policy_measures: Mapping[str, PolicyMeasures]
    ) -> tuple[PeriodFigures, PeriodFigures]:
        """Note the measures at `time`, in seconds, and return the lifetime and recent figures."""
        lifetime = {label: measured.lifetime for label, measured in policy_measures.items()}
        rounds = sum(measures.rounds for measures in lifetime.values())
        if rounds != self._rounds:
            self.time, self._rounds, self._held = round(time, 1), rounds, {}
        self._held = {
            label: self._held.get(label, measured.recent)
            for label, measured in policy_measures.items()
        }
        self._lifetime = {label: self._lifetime.get(label, []) for label in lifetime}
        self._recent = {label: self._recent.get(label, deque()) for label in lifetime}
        return self._record_lifetime(lifetime), self._record_recent(self._held)

    def _record_lifetime(self, policies: Mapping[str, Measures]) -> PeriodFigures:
        comparison, curves = compare_policies(policies, self._rule), {}
        for label, measures in policies.items():
            now = CurvePoint.of(measures.rounds, measures, comparison.unserved[label])
            _extend_lifetime(self._lifetime[label], now)
            curves[label] = _ending_at(now, _without_noise(self._lifetime[label], now), measures)
        return PeriodFigures(policies, comparison, curves)

    def _record_recent(self, policies: Mapping[str, Measures]) -> PeriodFigures:
        comparison, curves = compare_policies(policies, self._rule), {}
        for label, measures in policies.items():
            now = CurvePoint.of(self.time, measures, comparison.unserved[label])
            curve = self._recent[label]
            while curve and curve[0].x <= now.x - _RECENT_POINTS * _RECENT_STEP:
                curve.popleft()
            if measures.rounds and (not curve or now.x - curve[-1].x >= _RECENT_STEP):
                curve.append(now)
            curves[label] = _ending_at(now, list(curve), measures)
        return PeriodFigures(policies, comparison, curves)


class RecentRequests:
    """The requests of the `seconds` before the latest one, as far as this monitor has seen them."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._earlier: deque[tuple[float, RequestCounts]] = deque()
        self._latest: RequestCounts | None = None

    def record(self, time: float, totals: RequestCounts) -> RequestCounts:
        earlier, before = self._earlier, self._latest
        if before is None or totals.decisions < before.decisions:  # or the name was reset
            earlier.clear()
            earlier.append((time, totals))
        elif totals != before:
            if time - earlier[-1][0] >= self._seconds / _REQUEST_STEPS:
                earlier.append((time, before))
            while earlier[0][0] < time - self._seconds:
                earlier.popleft()
        self._latest = totals
        return totals.since(earlier[0][1])


def _extend_lifetime(curve: list[CurvePoint], now: CurvePoint) -> None:
    if curve and now.x < curve[-1].x:  # the name was reset
        curve.clear()
    gap = (curve[-1].x - curve[0].x) / _LIFETIME_POINTS if curve else 0
    if now.x > (curve[-1].x + gap if curve else 0):
        curve.append(now)
    if len(curve) > _LIFETIME_POINTS:
        # Drop the point whose neighbours are closest, which keeps the spacing even.
        del curve[min(range(1, len(curve) - 1), key=lambda i: curve[i + 1].x - curve[i - 1].x)]


def _without_noise(curve: list[CurvePoint], now: CurvePoint) -> list[CurvePoint]:
    """Leave out what rests on the first few rounds or users: it would be a spike, and no more."""
    rounds, judged = _LEAST_EVIDENCE * now.x, _LEAST_EVIDENCE * now.judged_users
    return [
        point if point.judged_users >= judged else point._replace(unserved_share=None)
        for point in curve
        if point.x >= rounds
    ]


def _ending_at(now: CurvePoint, curve: list[CurvePoint], measures: Measures) -> list[CurvePoint]:
    return [*(point for point in curve if point.x < now.x), now] if measures.rounds else curve
