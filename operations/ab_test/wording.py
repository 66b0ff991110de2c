"""A lift in sentences, for the terminal and the report alike."""

import math
from datetime import UTC, datetime

from evenhand.operations.ab_comparison import PolicyComparison
from evenhand.operations.ab_test.lift import Lift

HEADERS = ("policy", "reward a round", "rounds", "users", "total reward")


def span(lift: Lift) -> str:
    return f"from {moment(lift.since)} to {moment(lift.until)} UTC"


def moment(time: float) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M:%S}"


def rows(lift: Lift) -> list[list[str]]:
    return [
        [
            label,
            "-" if each.reward_per_round is None else f"{each.reward_per_round:,.{_digits(lift)}f}",
            f"{each.rounds:,}",
            f"{each.users:,}",
            f"{each.reward:,.2f}".removesuffix(".00"),
        ]
        for label, each in lift.policies.items()
    ]


def verdict(lift: Lift, comparison: PolicyComparison) -> str:
    policy, baseline = comparison.policy, comparison.baseline
    if comparison.interval is None:
        return f"It is too early to tell {policy} from {baseline}: too few users or rewards."
    low, high = comparison.interval
    relation = "more than" if low > 0 else "less than" if high < 0 else None
    opening = (
        f"{policy} earned {relation} {baseline}"
        if relation
        else f"There is no clear difference between {policy} and {baseline}"
    )
    value, *ends = (f"{n:+,.{_digits(lift)}f}" for n in (comparison.difference, low, high))
    figures = f"{value} a round ({' to '.join(ends)})"
    if comparison.relative_interval is not None:
        low, high = comparison.relative_interval
        figures += f", or {comparison.relative:+.1%} ({low:+.1%} to {high:+.1%})"
    return f"{opening}: {figures}."


def looks(lift: Lift) -> str:
    interval = f"The ranges are {100 * lift.level:.4g}% intervals over users"
    if len(lift.comparisons) > 1:
        interval += f", which allows for {len(lift.comparisons)} comparisons"
    if lift.looks > 1:
        return f"{interval}. You may look up to {lift.looks:,} times, and stop at any of them."
    return (
        f"{interval}. They hold for one look, at an end fixed beforehand. To look daily and stop "
        "when a policy leads, give the most looks that you will take, as in --looks 14."
    )


def _digits(lift: Lift) -> int:
    """Give the largest mean four figures."""
    largest = max(abs(each.reward_per_round or 0) for each in lift.policies.values())
    return max(2, 3 - math.floor(math.log10(largest))) if largest else 2
