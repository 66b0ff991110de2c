"""The live page: its files, and the figures that it asks for once a second.

The JSON is private to the page. It holds no user's id, since the page needs no key.
"""

import math
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Mapping
from importlib.resources import files
from itertools import accumulate
from pathlib import PurePath
from typing import Any

import msgspec
from aiohttp import web

from evenhand.bandits.metrics.arm_use import OTHER
from evenhand.bandits.metrics.measures import BINS, Measures, PolicyMeasures, UnservedRule
from evenhand.bandits.metrics.off_policy.shadow_estimate import ShadowEstimate
from evenhand.bandits.metrics.requests import RequestCounts
from evenhand.dashboards.colours import colours
from evenhand.dashboards.leading_arms import MAX_NAMED_ARMS
from evenhand.dashboards.live_history import CurveHistory, PeriodFigures, RecentRequests, is_judged

_GRACE_SECONDS = 9  # past a report's due time; a failover takes about six
_ARMS_OF_MANY = 10  # that are named, if the catalogue is too large to name all
_MOST_SEGMENTS = 20
_FIELDS = (
    "rounds",
    "users",
    "accuracy",
    "user_accuracy",
    "estimate",
    "diversity",
    "coverage",
    "catalogue",
)

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
}

# A name, or None for all the other arms, and its share by policy, or None if too small to know.
_Row = tuple[str | None, Mapping[str, float | None]]


class SystemReport(msgspec.Struct, frozen=True, kw_only=True):
    """What the monitor knows at one moment."""

    policy_measures: Mapping[str, PolicyMeasures] = {}
    serving: Collection[str] = ()
    shadows: Mapping[str, ShadowEstimate] = {}
    requests: RequestCounts = msgspec.field(default_factory=RequestCounts)
    age: float = math.inf  # seconds since the quietest partition reported
    idle: float | None = None  # seconds since the last decision, if there has been one
    facts: Mapping[str, str] = {}  # such as the dataset, to go under the title


class LivePage:
    """Call `update` from one thread. Serving the page then costs the event loop next to nothing.

    `interval` is the seconds between a partition's reports, and `recent` those of that period.
    """

    def __init__(self, name: str, rule: UnservedRule, interval: float, recent: float) -> None:
        self._name, self._patience = name, interval + _GRACE_SECONDS
        self._curves, self._requests = CurveHistory(rule), RecentRequests(recent)
        self._latest = 0.0, SystemReport(), msgspec.Raw(b"null")

    def update(self, now: float, report: SystemReport) -> None:
        lifetime, recent = self._curves.record(now, report.policy_measures)
        colour = colours([*report.policy_measures, *report.shadows])
        policies = [
            {
                "label": label,
                "colour": colour[label],
                "role": "serving" if label in report.serving else "retired",
                "worst_segments": measures.worst_segments,
                "shortened_rows": measures.catalogue.shortened_rows,
                "empty_rows": measures.catalogue.empty_rows,
            }
            for label, measures in lifetime.measures.items()
        ]
        figures = {
            "time": self._curves.time,
            "policies": sorted(policies, key=lambda policy: policy["role"] == "retired"),
            "shadows": [
                {"label": label, "colour": colour[label], "role": "shadow"}
                | msgspec.structs.asdict(estimate)
                for label, estimate in report.shadows.items()
            ],
            "lifetime": _period(lifetime, report.requests),
            "recent": _period(recent, self._requests.record(now, report.requests)),
        }
        self._latest = now, report, msgspec.Raw(msgspec.json.encode(figures))

    def data(self, now: float) -> bytes:
        """Return the latest figures as JSON. They go stale if the updates stop."""
        updated, report, figures = self._latest
        age = report.age + now - updated
        return msgspec.json.encode(
            {
                "name": self._name,
                "facts": report.facts,
                "age": age,
                "is_stale": age > self._patience,
                "idle": report.idle,
                "is_idle": report.idle is None or report.idle > self._patience,
                "figures": figures,
            }
        )

    def routes(self) -> list[web.RouteDef]:
        """Return the routes of the page at `/`, which reads `data` from `/live.json`."""
        routes = [web.get("/live.json", _serve(lambda: self.data(time.time()), "application/json"))]
        for file in (files("evenhand.dashboards") / "page").iterdir():
            if kind := _TYPES.get(PurePath(file.name).suffix):
                path = "/" + file.name.removesuffix("index.html")
                routes.append(web.get(path, _serve(file.read_bytes, kind)))
        return routes


def _period(period: PeriodFigures, requests: RequestCounts) -> dict[str, Any]:
    return {
        "policies": {
            label: {field: getattr(measures, field) for field in _FIELDS}
            | {"curve": period.curves[label], "cdf": _cdf(measures)}
            | {"is_judged": is_judged(period.comparison.unserved[label])}
            for label, measures in period.measures.items()
        },
        "comparison": period.comparison,
        "arms": _arms(period.measures),
        "segments": _segments(period.measures),
        "members": _members(period.measures),
        "requests": {
            "decisions": requests.decisions,
            "fallbacks": requests.fallbacks,
            "median_ms": requests.latency_ms(50),
            "p99_ms": requests.latency_ms(99),
        },
    }


def _cdf(measures: Measures) -> list[tuple[float, float]]:
    """Return (accuracy, share of users at or below it) for each accuracy that some user has."""
    bins = enumerate(zip(measures.histogram, accumulate(measures.histogram), strict=True))
    return [(i / BINS, round(below / measures.users, 4)) for i, (users, below) in bins if users]


def _arms(policies: Mapping[str, Measures]) -> list[_Row]:
    """Rank arms by their plays under all policies. The last row may hold all the rest."""
    plays = {label: m.arm_plays for label, m in policies.items() if any(m.arm_plays.values())}
    everyone: Counter[str] = Counter()
    for own in plays.values():
        everyone.update(own)
    has_rest = len(everyone) > MAX_NAMED_ARMS or OTHER in everyone
    del everyone[OTHER]
    named = [arm for arm, _ in everyone.most_common(_ARMS_OF_MANY if has_rest else None)]
    rows: dict[str | None, dict[str, float | None]] = {arm: {} for arm in named}
    for label, own in plays.items():
        total = sum(own.values())
        for arm in named:  # in a large catalogue, only a policy's leading arms are listed
            rows[arm][label] = own.get(arm, 0) / total if arm in own or not own.get(OTHER) else None
        if has_rest:
            rows.setdefault(None, {})[label] = 1 - sum(own.get(arm, 0) for arm in named) / total
    return list(rows.items())


def _segments(policies: Mapping[str, Measures]) -> list[_Row]:
    rows: dict[str, dict[str, float]] = {}
    for label, measures in policies.items():
        for feature, values in measures.segments_by_value.items():
            for value, segment in values.items():
                rows.setdefault(f"{feature} = {value}", {})[label] = segment.accuracy
    return [*sorted(rows.items(), key=lambda row: min(row[1].values()))[:_MOST_SEGMENTS]]


def _members(policies: Mapping[str, Measures]) -> list[_Row]:
    rows: dict[str, dict[str, float]] = {}
    for label, measures in policies.items():
        total = max(1, sum(measures.member_rounds.values()))
        for member, rounds in measures.member_rounds.items():
            rows.setdefault(member, {})[label] = rounds / total
    return [*sorted(rows.items(), key=lambda row: -max(row[1].values()))]


def _serve(
    body: Callable[[], bytes], kind: str
) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def handle(_: web.Request) -> web.Response:
        return web.Response(body=body(), content_type=kind, charset="utf-8", headers=_HEADERS)

    return handle
