"""The Quality dashboard: how well each policy serves users, and whom it leaves out."""

from evenhand.bandits.metrics.arm_use import OTHER
from evenhand.bandits.metrics.difference import LEAST_UNITS
from evenhand.bandits.metrics.true_rates import PERCENTILES
from evenhand.dashboards.grafana.panels import (
    COUNT,
    PERCENT,
    YES_OR_NO,
    Panel,
    bars,
    lines,
    side_by_side,
    when_empty,
)

_LIFETIME, _RECENT = "evenhand", "evenhand_recent"  # how each span's metrics begin
_ESTIMATED_RANKS = (10, 50, 90)
_TOO_LITTLE = "Too little to tell"


def rows() -> dict[str, list[Panel]]:
    return {
        "Policies": [*_tables(), *_comparisons(_LIFETIME, ""), _worst_segments(), _shadows()],
        "Since the start": _measures(_LIFETIME, ""),
        "The last few minutes": [
            *_comparisons(_RECENT, ", recent"),
            *_measures(_RECENT, ", recent"),
        ],
        "The catalogue": _catalogue(),
        "Segments and portfolios": [*_groups(_LIFETIME, ""), *_groups(_RECENT, ", recent")],
    }


def _figure(metric: str, *by: str, where: str = "") -> str:
    # Every monitor of a name reports the whole, so two of them must never be added up.
    selector = ",".join(filter(None, ['name="$name"', 'policy=~"$policy"', where]))
    return f"max by ({', '.join(['policy', *by])}) ({metric}{{{selector}}})"


def _percentile(span: str, rank: int) -> str:
    return _figure(f"{span}_user_accuracy", where=f'percentile="{rank}"')


def _estimate(span: str, rank: int, end: str = "") -> str:
    return _figure(f"{span}_estimated_user_accuracy{end}", where=f'percentile="{rank}"')


def _unserved(span: str, part: str = "share") -> str:
    """Show a gap, not a reassuring 0 or an alarming 50%, while few users can be judged."""
    judged = _figure(f"{span}_compared_judged_users")
    return f"{_figure(f'{span}_compared_unserved_{part}')} and {judged} >= {LEAST_UNITS}"


def _shares(metric: str, label: str, where: str = "") -> str:
    total = f"(sum by (policy) ({_figure(metric, label)}) > 0)"
    return f"{_figure(metric, label, where=where)} / on (policy) group_left () {total}"


def _tables() -> list[Panel]:
    shares = side_by_side(
        "Side by side",
        "Each policy since the start, with the percentiles of users' own, measured accuracy. A "
        "good accuracy beside a poor p10 means that the average hides users who are failed, or "
        "that most users have come too seldom to tell: see the estimate below.",
        {
            "Accuracy": _figure("evenhand_accuracy"),
            "Diversity": _figure("evenhand_diversity"),
            **{f"p{rank}": _percentile(_LIFETIME, rank) for rank in PERCENTILES},
        },
        PERCENT,
    )
    counts = side_by_side(
        "Evidence",
        "What the figures rest on, and whether the workers still run the policy.",
        {
            "Rounds": _figure("evenhand_rounds_total"),
            "Users": _figure("evenhand_users"),
            "Serving": _figure("evenhand_serving"),
        },
        COUNT,
        {"Serving": YES_OR_NO},
    )
    return [shares.span(16), counts.span(8)]


def _comparisons(span: str, suffix: str) -> list[Panel]:
    fair = side_by_side(
        f"Fair comparison{suffix}",
        "A policy is best, or leaves fewest unserved, only if it is ahead of all the others by "
        "more than chance. All share one threshold and one rule for who is judged. From and To "
        "are the 95% interval of the unserved share.",
        {
            "Best accuracy": _figure(f"{span}_leader", where='measure="accuracy"'),
            "Fewest unserved": _figure(f"{span}_leader", where='measure="unserved"'),
            "Unserved": _unserved(span),
            "From": _unserved(span, "low"),
            "To": _unserved(span, "high"),
            "Judged": _figure(f"{span}_compared_judged_users"),
        },
        PERCENT,
        {"Best accuracy": YES_OR_NO, "Fewest unserved": YES_OR_NO, "Judged": COUNT},
    )
    ends = {"": "", " from": "_low", " to": "_high"}
    estimated = side_by_side(
        f"Users' true accuracy, estimated{suffix}",
        "An estimate of what users would get if they came very often, each percentile with its "
        "95% interval. It needs users who come back.",
        {"Users": _figure(f"{span}_users")}
        | {
            f"p{rank}{word}": _estimate(span, rank, end)
            for rank in _ESTIMATED_RANKS
            for word, end in ends.items()
        },
        PERCENT,
        {"Users": COUNT},
    )
    return [
        when_empty(each, "No settled rounds", _TOO_LITTLE).span(24) for each in (fair, estimated)
    ]


def _worst_segments() -> Panel:
    parts = {"Accuracy": "accuracy", "From": "low", "To": "high", "Rounds": "rounds"}
    columns = {
        title: _figure(f"evenhand_worst_segment_{part}", "segment") for title, part in parts.items()
    }
    panel = side_by_side(
        "Segments that do worst",
        "Segments that do worse than the rest by more than chance, since the start, with 95% "
        "intervals. Every feature is searched. The live page shows what each is offered.",
        columns | {"Accuracy": f"sort({columns['Accuracy']})"},
        PERCENT,
        {"Rounds": COUNT},
    )
    return when_empty(panel, "No segment does clearly worse than the rest").span(12)


def _shadows() -> Panel:
    parts = {
        "Rounds": "rounds",
        "Served": "served_reward",
        "Estimate": "reward",
        "From": "reward_low",
        "To": "reward_high",
    }
    panel = side_by_side(
        "Shadows, estimated",
        "An estimate of what each shadow policy would have earned in the top slot, with its 95% "
        "interval, beside what was earned there.",
        {title: _figure(f"evenhand_shadow_{part}") for title, part in parts.items()},
        PERCENT,
        {"Rounds": COUNT},
    )
    return when_empty(panel, "No policy runs in shadow", _TOO_LITTLE).span(12)


def _measures(span: str, suffix: str) -> list[Panel]:
    at_or_below, users = _figure(f"{span}_users_at_or_below", "accuracy"), _figure(f"{span}_users")
    arms = _shares(f"{span}_arm_plays", "arm", f'arm!="{OTHER}"')  # which would dwarf the rest
    return [
        lines(
            f"Accuracy{suffix}",
            "Reward per settled round, over all users. It climbs while a policy learns.",
            {"{{policy}}": _figure(f"{span}_accuracy")},
            PERCENT,
        ),
        lines(
            f"Unserved users{suffix}",
            "Of the users seen often enough to judge, the share who get next to nothing: by "
            "default, at most an eighth of all the policies' accuracy. Lower is better.",
            {"{{policy}}": _unserved(span)},
            PERCENT,
            empty="Too few users have been seen often enough to judge",
        ),
        lines(
            f"Diversity{suffix}",
            "100% when every arm is played equally often, and 0 when only one is.",
            {"{{policy}}": _figure(f"{span}_diversity")},
            PERCENT,
        ),
        *(
            lines(
                f"Users' {rank}th percentile, estimated{suffix}",
                f"An estimate of the true accuracy that {rank}% of users do not exceed. The table "
                "above gives its interval.",
                {"{{policy}}": _estimate(span, rank)},
                PERCENT,
                height=7,
                empty=_TOO_LITTLE,
            )
            for rank in _ESTIMATED_RANKS
        ),
        *(
            lines(
                f"Users' {rank}th percentile{suffix}",
                f"{rank}% of users have had this accuracy or less. Higher is better.",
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
            "Each arm's share of a policy's plays. In a large catalogue, only the leaders are "
            "named.",
            f"sort_desc({arms})",
            along="arm",
            empty="No arm stands out",
        ),
    ]


def _catalogue() -> list[Panel]:
    def by_policy(
        title: str, reading: str, metric: str, unit: str = PERCENT, empty: str = ""
    ) -> Panel:
        return lines(
            title, reading, {"{{policy}}": _figure(f"evenhand_{metric}")}, unit, empty=empty
        )

    undated = "No arm has a time of publication"
    shortened = (
        'rate(evenhand_shortened_rows_total{name="$name",policy=~"$policy"}[$__rate_interval])'
    )
    return [
        lines(
            "Live arms",
            "The arms that a request could be given now.",
            {"live": 'max(evenhand_live_arms{name="$name"})'},
            "short",
        ),
        by_policy("Coverage", "The share of the live arms that have been shown.", "coverage"),
        by_policy(
            "Shows of the top 1% of arms",
            "How concentrated the shows are. With under 200 arms, it is the top arm's share.",
            "top_arms_share",
        ),
        by_policy(
            "New arms shown",
            "The share of the newest tenth that have been shown.",
            "newest_coverage",
            empty=undated,
        ),
        by_policy(
            "Age at first show",
            "The age by which half of the arms have been shown.",
            "first_show_seconds",
            "s",
            empty=f"{undated}, or most are never shown",
        ),
        lines(
            "Rows shortened by rules",
            "Rows a second that had fewer arms than were asked for, because rules left too few.",
            {"{{policy}}": f"max by (policy) ({shortened})"},
            "ops",
        ),
    ]


def _groups(span: str, suffix: str) -> list[Panel]:
    segments = _figure(f"{span}_feature_accuracy", "feature", "value")
    panels: list[Panel] = [
        bars(
            f"Accuracy by segment{suffix}",
            "Accuracy by the values of the features in the setting `segments`, worst first. "
            "A short bar is a group that the policy fails.",
            f'sort(label_join({segments}, "segment", "=", "feature", "value"))',
            along="segment",
            empty="Name a feature in the setting segments",
        ),
    ]
    members = bars(
        "Portfolio members",
        "The share of a portfolio's rounds that each member decided.",
        _shares(f"{span}_member_rounds", "member"),
        along="policy",
        by="member",
        empty="No portfolio is running",
    )
    return panels if suffix else [*panels, members]  # members are counted since the start only
