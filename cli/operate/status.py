"""`evenhand status`: how a name is doing."""

import time
from typing import TYPE_CHECKING, Annotated, Any

from evenhand.cli.options.common import EmbeddedBroker, Json, Name, switch
from evenhand.cli.text import print_json, print_table, printable, warn

if TYPE_CHECKING:
    from evenhand.bandits.metrics.segments import WorstSegment
    from evenhand.operations.ab_comparison import PolicyComparison
    from evenhand.operations.status import Status
    from evenhand.operations.unserved import UnservedReport


def status(
    broker: EmbeddedBroker = None,
    name: Name = None,
    unserved: Annotated[
        bool, switch("--unserved", "List the worst-served users, and what they share.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Show owners, lag, rejections and each policy's measures, and compare the policies."""
    from evenhand.operations.status import status as read
    from evenhand.streams.settings import load_settings

    found = read(load_settings(broker=broker, name=name), unserved)
    if as_json:
        print_json(found)
        return
    _show_pipeline(found)
    _show_policies(found)
    _show_shadows(found)
    playing = {label: each for label, each in found.policies.items() if each["rounds"]}
    _show_catalogue(playing)
    for label, each in playing.items():
        _show_segments(label, each["worst_segments"])
    for label, report in (found.unserved or {}).items():
        _show_unserved(label, report)
    for warning in found.warnings:
        warn(warning)


def _show_pipeline(found: "Status") -> None:
    print(f"{found.name}: {len(found.workers)} worker{'s' * (len(found.workers) != 1)}")
    print_table(
        ["<partition", "<owner", "contexts lag", "rewards lag", "open", "snapshot age"],
        [
            (
                each.partition,
                each.owner,
                each.contexts_lag,
                each.rewards_lag,
                each.open_decisions,
                None if each.snapshot_age is None else f"{each.snapshot_age:,.1f} s",
            )
            for each in found.partitions
        ],
    )
    outcomes = ", ".join(f"{n:,} {outcome}" for outcome, n in sorted(found.outcomes.items()) if n)
    print(f"\nOutcomes: {outcomes or 'none yet'}")
    if found.limited_fields:
        fields = ", ".join(map(printable, found.limited_fields))
        print(f"Limited fields, whose new values are left out: {fields}")
    print(f"Rejected: {found.rejected:,}" + (", most recently:" if found.rejections else ""))
    for each in found.rejections:
        when = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(each.time / 1000))
        print(f"  {when}, {each.topic}[{each.partition}] at {each.offset}:")
        print(f"    {printable(each.reason)}")


def _show_policies(found: "Status") -> None:
    from rich.console import Console

    from evenhand.dashboards.terminal import policy_tables
    from evenhand.operations.ab_comparison import TRAINED_MODELS

    if found.policies:
        print()
        Console().print(policy_tables(found.policies, "Since the start", found.fair_comparison))
    if retired := [label for label, each in found.policies.items() if not each["serving"]]:
        print(f"No longer serving: {', '.join(retired)}")
    if found.comparisons:
        print("\nDifference in accuracy, with a 95% interval over users")
    for each in found.comparisons:
        print(f"  {each.policy} - {each.baseline}: {_verdict(each)}")
    if found.comparisons:
        print(f"{TRAINED_MODELS}\nIt holds for one look; see `evenhand compare --help`.")


def _show_shadows(found: "Status") -> None:
    if found.shadows:
        print("\nWhat each shadow would have earned in the top slot, with a 95% interval")
    for label, each in found.shadows.items():
        if each.reward is None or each.gain is None:
            print(f"  {printable(label)}: cannot tell. {each.doubt}")
            continue
        reward, gain = each.reward, each.gain
        verdict = "more" if gain.low > 0 else "less" if gain.high < 0 else "no clear difference"
        print(
            f"  {printable(label)}: {reward.value:.4f} ({reward.low:.4f} to {reward.high:.4f}), "
            f"against {each.served:.4f} as served in {each.rounds:,} rounds: {verdict}"
        )


def _verdict(comparison: "PolicyComparison") -> str:
    if comparison.interval is None:
        return "too early to tell"
    low, high = comparison.interval
    leader = comparison.policy if low > 0 else comparison.baseline if high < 0 else None
    verdict = f"{leader} is ahead" if leader else "no clear difference"
    return f"{comparison.difference:+.4f} ({low:+.4f} to {high:+.4f}), {verdict}"


def _show_catalogue(policies: dict[str, dict[str, Any]]) -> None:
    if policies:
        print()
        print_table(
            ["<policy", "reward per round", "live arms", "coverage", "top 1%", "short rows"],
            [
                (
                    label,
                    f"{each['reward_per_round']:,.4f}",
                    each["catalogue"].live_arms,
                    f"{each['coverage']:.1%}",
                    f"{each['catalogue'].top_share:.1%}",
                    each["catalogue"].shortened_rows,
                )
                for label, each in policies.items()
            ],
        )
        print("Top 1%: the share of shows that went to the most shown hundredth of the arms.")


def _show_segments(label: str, segments: list["WorstSegment"]) -> None:
    if not segments:
        print(f"\n{label}: no segment does worse than the rest, beyond chance")
        return
    print(f"\n{label}: the segments that do worst, with 95% intervals")
    for each in segments:
        low, high = each.interval
        size = f"{each.rounds:,} rounds ({each.share:.0%}), {each.users:,} users"
        print(f"  {printable(each.name)}: {size}")
        print(f"    accuracy {each.accuracy:.3f} ({low:.3f}-{high:.3f}), others {each.others:.3f}")
        if each.offered:
            offered = ", ".join(f"{arm.arm} {arm.share:.0%}" for arm in each.offered)
            taken = ", ".join(f"{arm.arm} {arm.accuracy:.3f}" for arm in each.taken)
            print(f"    offered most: {printable(offered)}")
            print(f"    earns best: {printable(taken) or 'none of those most offered earns'}")


def _show_unserved(label: str, report: "UnservedReport") -> None:
    if not report.judged_users:
        print(f"\n{label}: no user has been seen often enough to judge")
        return
    share = f"{report.unserved_users:,} of {report.judged_users:,}"
    print(f"\n{label}: {share} users are unserved, judged by this policy's own accuracy")
    print_table(
        ["<worst served", "rounds", "accuracy"],
        [(each.user, each.rounds, each.reward / each.rounds) for each in report.worst],
    )
    if report.features:
        print()
        print_table(
            ["<over-represented", "of the unserved", "of the others"],
            [(t.feature, f"{t.unserved:.0%}", f"{t.others:.0%}") for t in report.features],
        )
    elif report.unserved_users:
        print("No feature sets the unserved apart. The context may lack what they share.")
