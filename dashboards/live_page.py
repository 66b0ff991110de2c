"""The live page: its files, and the figures that it asks for once a second."""

from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from importlib.resources import files
from itertools import accumulate
from typing import Any, NamedTuple

import msgspec
from aiohttp import web

from evenhand.bandits.metrics.measures import BINS, Measures, PolicyMeasures
from evenhand.dashboards.colours import colours
from evenhand.dashboards.leading_arms import leading_arms

_LIFETIME_POINTS = 240
_RECENT_POINTS, _RECENT_STEP = 300, 3.0  # a quarter of an hour
_LEAST_EVIDENCE = 0.02  # of today's, for a point of the lifetime curve to be more than noise
_GRACE_SECONDS = 9  # past a report's due time; a failover takes about six

_FILES = {
    "/": ("index.html", "text/html"),
    "/live.css": ("live.css", "text/css"),
    "/live.js": ("live.js", "text/javascript"),
    "/charts.js": ("charts.js", "text/javascript"),
}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
}


class _CurvePoint(NamedTuple):
    """A policy's curves at one moment. `x` is rounds since the start, or a time if recent."""

    x: float
    accuracy: float
    diversity: float
    unserved_share: float | None
    judged_users: int


def _point(x: float, measures: Measures) -> _CurvePoint:
    judged = measures.judged_users
    unserved = round(measures.unserved_share, 5) if judged else None
    return _CurvePoint(
        x, round(measures.accuracy, 5), round(measures.diversity, 5), unserved, judged
    )


class CurveHistory:
    """Each policy's curves in bounded memory, so that a page opened late still shows them.

    The lifetime curve runs over rounds, so idle time costs it nothing, and is thinned as it
    grows. The recent one runs over time and forgets, so that a collapse is never one pixel wide.
    """

    def __init__(self) -> None:
        self.time = 0.0
        self.lifetime: dict[str, list[_CurvePoint]] = {}
        self.recent: dict[str, deque[_CurvePoint]] = {}

    def record(self, time: float, policy_measures: Mapping[str, PolicyMeasures]) -> None:
        """Note the measures at `time`, in seconds. Once a second is enough."""
        self.time = time
        self.lifetime = {policy: self.lifetime.get(policy, []) for policy in policy_measures}
        self.recent = {
            policy: self.recent.get(policy, deque(maxlen=_RECENT_POINTS))
            for policy in policy_measures
        }
        for policy, measured in policy_measures.items():
            _extend_lifetime(self.lifetime[policy], measured.lifetime)
            curve = self.recent[policy]
            while curve and curve[0].x < time - _RECENT_POINTS * _RECENT_STEP:
                curve.popleft()
            if measured.recent.rounds and (not curve or time - curve[-1].x >= _RECENT_STEP):
                curve.append(_point(round(time, 1), measured.recent))


def _extend_lifetime(curve: list[_CurvePoint], measures: Measures) -> None:
    if curve and measures.rounds < curve[-1].x:  # the name was reset
        curve.clear()
    gap = (curve[-1].x - curve[0].x) / _LIFETIME_POINTS if curve else 0
    if measures.rounds > (curve[-1].x + gap if curve else 0):
        curve.append(_point(measures.rounds, measures))
    if len(curve) > _LIFETIME_POINTS:
        # Drop the point whose neighbours are closest, which keeps the spacing even.
        del curve[min(range(1, len(curve) - 1), key=lambda i: curve[i + 1].x - curve[i - 1].x)]


def live_data(
    name: str,
    policy_measures: Mapping[str, PolicyMeasures],
    history: CurveHistory,
    age: float,
    facts: Mapping[str, str],
    interval: float = 1.0,
) -> bytes:
    """Return the page's figures as JSON, which is private to the page.

    `age` is the seconds since the oldest partition last reported, infinite if none has, and
    `interval` those between its reports. `facts`, such as the dataset, are shown under the title.
    """
    policies = []
    for label, colour in colours(policy_measures).items():
        lifetime, recent = policy_measures[label].lifetime, policy_measures[label].recent
        curve = _without_noise(history.lifetime.get(label, []), lifetime)
        policies.append(
            {
                "label": label,
                "colour": colour,
                "lifetime": _span(lifetime, curve, lifetime.rounds),
                "recent": _span(recent, [*history.recent.get(label, ())], round(history.time, 1)),
            }
        )
    clock = {"time": history.time, "age": age, "stale": age > interval + _GRACE_SECONDS}
    return msgspec.json.encode({"name": name, "facts": dict(facts), "policies": policies, **clock})


def _without_noise(curve: list[_CurvePoint], now: Measures) -> list[_CurvePoint]:
    """Leave out what rests on the first few rounds or users: it would be a spike, and no more."""
    rounds, judged = _LEAST_EVIDENCE * now.rounds, _LEAST_EVIDENCE * now.judged_users
    return [
        point if point.judged_users >= judged else point._replace(unserved_share=None)
        for point in curve
        if point.x >= rounds
    ]


def _span(measures: Measures, curve: list[_CurvePoint], now: float) -> dict[str, Any]:
    if measures.rounds:
        curve = [*(point for point in curve if point.x < now), _point(now, measures)]
    return measures.summary() | {
        "curve": curve,
        "cdf": _cdf(measures),
        "arms": list(leading_arms(measures.arm_plays).items()),
        "members": list(measures.member_rounds.items()),
        "segments": [
            (feature, value, segment.rounds, segment.accuracy)
            for feature, values in measures.segments.items()
            for value, segment in values.items()
        ],
    }


def _cdf(measures: Measures) -> list[tuple[float, float]]:
    """Return (accuracy, share of users at or below it) for each accuracy that some user has."""
    bins = enumerate(zip(measures.histogram, accumulate(measures.histogram), strict=True))
    return [(i / BINS, round(below / measures.users, 4)) for i, (users, below) in bins if users]


def live_routes(data: Callable[[], bytes]) -> list[web.RouteDef]:
    """Return the routes of the page at `/`, which reads `data()` from `/live.json`."""
    folder = files("evenhand.dashboards") / "page"
    return [
        web.get("/live.json", _serve(data, "application/json")),
        *(
            web.get(path, _serve((folder / file).read_bytes, kind))
            for path, (file, kind) in _FILES.items()
        ),
    ]


def _serve(
    body: Callable[[], bytes], kind: str
) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def handle(_: web.Request) -> web.Response:
        return web.Response(body=body(), content_type=kind, charset="utf-8", headers=_HEADERS)

    return handle
