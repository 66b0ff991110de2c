"""The Quality dashboard: how well each policy serves users, and whom it leaves out."""

from evenhand.bandits.metrics.true_rates import PERCENTILES
from evenhand.dashboards.grafana.panels import PERCENT, Panel, bars, lines, side_by_side, when_empty

_LIFETIME, _RECENT = "evenhand", "evenhand_recent"  # how each span's metrics begin


def rows() -> dict[str, list[Panel]]:
    return {
        "Policies": _tables(),
        "Since the start": _measures(_LIFETIME, ""),
        "The last few minutes": _measures(_RECENT, ", recent"),
        "Segments and portfolios": [*_groups(_LIFETIME, ""), *_groups(_RECENT, ", recent")],
    }


def _figure(metric: str, *by: str, where: str = "") -> str:
    # Every monitor of a name reports the whole, so two of them must never be added up.
    selector = ",".join(filter(None, ['name="$name"', 'policy=~"$policy"', where]))
    return f"max by ({', '.join(['policy', *by])}) ({metric}{{{selector}}})"


def _percentile(span: str, rank: int) -> str:
    return _figure(f"{span}_user_accuracy", where=f'percentile="{rank}"')


def _unserved(span: str) -> str:
    """Show a gap, not a reassuring 0, while nobody can be judged."""
    return f"{_figure(f'{span}_unserved_share')} and {_figure(f'{span}_judged_users')} > 0"


def _shares(metric: str, label: str) -> str:
    counts = _figure(metric, label)
    return f"{counts} / on (policy) group_left () (sum by (policy) ({counts}) > 0)"


def _tables() -> list[Panel]:
    shares = side_by_side(
        "Side by side",
        "Each policy since the start, with the percentiles of per-user accuracy. A good accuracy "
        "beside a poor p10 means that the average hides users who are failed.",
        {
            "Accuracy": _figure("evenhand_accuracy"),
            "Unserved": _unserved(_LIFETIME),
            "Diversity": _figure("evenhand_diversity"),
            **{f"p{rank}": _percentile(_LIFETIME, rank) for rank in PERCENTILES},
        },
        PERCENT,
    )
    counts = side_by_side(
        "Evidence",
        "What the figures rest on. The unserved share is a share of the judged users.",
        {
            "Rounds": _figure("evenhand_rounds_total"),
            "Users": _figure("evenhand_users"),
            "Judged": _figure("evenhand_judged_users"),
        },
        "locale",
    )
    return [shares.decimals(1).span(16), counts.span(8)]


def _measures(span: str, suffix: str) -> list[Panel]:
    at_or_below, users = _figure(f"{span}_users_at_or_below", "accuracy"), _figure(f"{span}_users")
    arms = _shares(f"{span}_arm_plays", "arm")
    return [
        lines(
            f"Accuracy{suffix}",
            "Reward per settled round, over all users. It climbs while a policy learns.",
            {"{{policy}}": _figure(f"{span}_accuracy")},
            PERCENT,
        ),
        when_empty(
            lines(
                f"Unserved users{suffix}",
                "Of the users seen often enough to judge, the share who get next to nothing: by "
                "default, at most an eighth of the global accuracy. Lower is better.",
                {"{{policy}}": _unserved(span)},
                PERCENT,
            ),
            "No user has been seen often enough to judge",
        ),
        lines(
            f"Diversity{suffix}",
            "100% when every arm is played equally often, and 0 when only one is.",
            {"{{policy}}": _figure(f"{span}_diversity")},
            PERCENT,
        ),
        *(
            lines(
                f"Users' {rank}th percentile{suffix}",
                f"{rank}% of users have this accuracy or less. Higher is better.",
                {"{{policy}}": _percentile(span, rank)},
                PERCENT,
                width=4 if rank == PERCENTILES[-1] else 5,
                height=7,
            )
            for rank in PERCENTILES
        ),
        bars(
            f"Users at or below each accuracy{suffix}",
            "The CDF of per-user accuracy, in finer steps below 10%. Tall bars on the left are "
            "users who are left out.",
            f"{at_or_below} / on (policy) group_left () ({users} > 0)",
            along="accuracy",
        ),
        bars(
            f"Arm shares{suffix}",
            "Each arm's share of a policy's plays. In a large catalogue, all but the leaders "
            "are added up as (other).",
            f"sort_desc({arms})",
            along="arm",
        ),
    ]


def _groups(span: str, suffix: str) -> list[Panel]:
    segments = _figure(f"{span}_segment_accuracy", "feature", "value")
    panels: list[Panel] = [
        when_empty(
            bars(
                f"Accuracy by segment{suffix}",
                "Accuracy by the values of the features in the setting `segments`, worst first. "
                "A short bar is a group that the policy fails.",
                f'sort(label_join({segments}, "segment", "=", "feature", "value"))',
                along="segment",
            ),
            "Name a feature in the setting segments",
        ),
    ]
    members = when_empty(
        bars(
            "Portfolio members",
            "The share of a portfolio's rounds that each member decided.",
            _shares(f"{span}_member_rounds", "member"),
            along="policy",
            by="member",
        ),
        "No portfolio is running",
    )
    return panels if suffix else [*panels, members]  # members are counted since the start only
