"""The Pipeline dashboard: whether the workers keep up, and what they set aside."""

from evenhand.dashboards.grafana.panels import PERCENT, Panel, lines, when_empty

_NAME = 'name="$name"'
_WORKER = "{{instance}}"


def rows() -> dict[str, list[Panel]]:
    return {
        "Decisions": _decisions(),
        "Gateway": _gateway(),
        "Rewards": _rewards(),
        "Workers": _workers(),
    }


def _rate(metric: str, by: str, where: str = _NAME) -> str:
    return f"sum by ({by}) (rate({metric}{{{where}}}[$__rate_interval]))"


def _total(metric: str, by: str) -> str:
    return f"sum by ({by}) ({metric}{{{_NAME}}})"


def _quantiles(histogram: str, where: str = _NAME) -> dict[str, str]:
    # With no traffic a quantile is NaN, which the comparison turns into a gap.
    buckets = _rate(f"{histogram}_bucket", "le", where)
    return {f"p{q}": f"histogram_quantile({q / 100}, {buckets}) >= 0" for q in (50, 90, 99)}


def _decisions() -> list[Panel]:
    return [
        lines(
            "Throughput",
            "Decisions a second, over all workers. It should follow the traffic sent.",
            {
                "{{policy}}": _rate(
                    "evenhand_decisions_total", "policy", f'{_NAME},policy=~"$policy"'
                )
            },
            "ops",
        ),
        lines(
            "Decision latency",
            "From a context reaching Kafka to its decision. It rises when workers fall behind.",
            _quantiles("evenhand_decision_latency_seconds"),
            "s",
        ),
        lines(
            "Lag",
            "Records that no worker has read yet. If it keeps growing, add workers.",
            {"{{topic}}": _total("evenhand_lag", "topic")},
            "short",
        ),
    ]


def _gateway() -> list[Panel]:
    requests, deciding = (
        "evenhand_gateway_requests_total",
        f'{_NAME},route=~"decide|personalizer-rank"',
    )
    fallbacks = _rate("evenhand_gateway_fallbacks_total", "name")
    panels = [
        lines(
            "Gateway requests",
            "Requests a second, over all gateways, by route.",
            {"{{route}}": _rate(requests, "route")},
            "ops",
            width=6,
        ),
        lines(
            "Gateway responses",
            "Responses a second, by status. A 4xx is a caller's mistake, and a 503 means that "
            "Kafka is away.",
            {"{{status}}": _rate(requests, "status")},
            "ops",
            width=6,
        ),
        lines(
            "Gateway latency",
            "From a request for a decision to its response: what your users wait.",
            _quantiles("evenhand_gateway_request_seconds", deciding),
            "s",
            width=6,
        ),
        lines(
            "Fallbacks",
            "The share of requests for a decision that no worker answered in time. They got a "
            "fallback, and nothing was learned from them.",
            {"fallbacks": f"{fallbacks} / ({_rate(requests, 'name', deciding)} > 0)"},
            PERCENT,
            width=6,
        ),
    ]
    return [when_empty(panel, "No requests have come through a gateway") for panel in panels]


def _rewards() -> list[Panel]:
    return [
        lines(
            "Rewards by outcome",
            "Counted rewards and defaulted decisions are learned from. Late, repeated, orphan "
            "and cancelled ones are not.",
            {"{{outcome}}": _rate("evenhand_reward_outcomes_total", "outcome")},
            "ops",
        ),
        lines(
            "Reward delay",
            "From a decision to its reward. Keep the setting `wait` well above the top line.",
            _quantiles("evenhand_reward_delay_seconds"),
            "s",
        ),
        lines(
            "Open decisions",
            "Decisions that await a reward. It levels off below throughput times `wait`.",
            {"open": _total("evenhand_open_decisions", "name")},
            "short",
        ),
    ]


def _workers() -> list[Panel]:
    return [
        lines(
            "Partitions per worker",
            "The lines should add up to the topic's partitions. A step is a rebalance.",
            {_WORKER: _total("evenhand_partitions", "instance")},
            "short",
        ).decimals(0),
        lines(
            "Snapshot age",
            "Each worker's oldest snapshot: the work that a crash would make it repeat.",
            {_WORKER: _total("evenhand_snapshot_age_seconds", "instance")},
            "s",
        ),
        lines(
            "Share age",
            "The oldest share at each worker. If it grows, learning is no longer pooled.",
            {_WORKER: _total("evenhand_share_age_seconds", "instance")},
            "s",
        ),
        lines(
            "Rejections",
            "Events refused since the workers started, by the field at fault. The topic "
            "`.rejected` holds each with its reason.",
            # Not a rate, which would miss the first event of each new reason.
            {"{{reason}}": _total("evenhand_rejections_total", "reason")},
            "short",
        ).decimals(0),
        lines(
            "Forwarded events",
            "Events that arrived on the wrong partition. Any at all means that a producer does "
            "not place keys by murmur2.",
            {"forwarded": _rate("evenhand_forwarded_total", "name")},
            "ops",
        ),
        lines(
            "Hashed feature values",
            "Values that share a column because `max_columns` is used up. Ignore the field "
            "with endless values, or raise the setting.",
            {"hashed": _rate("evenhand_hashed_features_total", "name")},
            "ops",
        ),
    ]
