"""`evenhand audit`: check the stored state against the log."""

from typing import TYPE_CHECKING

from typer import Exit

from evenhand.cli.options.common import EmbeddedBroker, Json, Name
from evenhand.cli.text import print_json

if TYPE_CHECKING:
    from evenhand.operations.audit.checks import AuditReport

_EXIT_CODES = {"agrees": 0, "differs": 1, "unverifiable": 3}
_VERDICTS = {
    "agrees": "The stored state agrees with the log: nothing lost, nothing counted twice.",
    "differs": "The stored state differs from the log.",
    "unverifiable": "Unverifiable: retention has cut the log short (by default, after 7 days). "
    "What could be checked agrees.",
}


def audit(broker: EmbeddedBroker = None, name: Name = None, as_json: Json = False) -> None:
    """Check the stored state against the log. Exits 1 if they differ, 3 if the log is cut short."""
    from evenhand.operations.audit.checks import audit as run
    from evenhand.streams.settings import load_settings

    report = run(load_settings(broker=broker, name=name))
    if as_json:
        print_json(report)
    else:
        _show(report)
    raise Exit(_EXIT_CODES[report.verdict])


def _show(report: "AuditReport") -> None:
    outcomes = ", ".join(f"{count:,} {outcome}" for outcome, count in report.outcomes.items())
    outcomes += f", {report.empty_rows:,} empty" if report.empty_rows else ""
    print(f"Checked {report.decisions:,} decisions for {report.users:,} users: {outcomes}.")
    for label, totals in report.policies.items():
        checked = "counts and model sums" if totals.sums_checked else "counts"
        print(f"  {label}: {totals.rounds:,} rounds earned {totals.reward:,.10g} ({checked})")
    if report.unread:
        print(f"{report.unread:,} later events are in no snapshot yet, and were not checked.")
    for reason in report.unverifiable:
        print(reason)
    for finding in report.findings:
        print(f"partition {finding.partition}, {finding.check}:")
        for example in finding.examples:
            print(f"  {example}")
        if more := finding.count - len(finding.examples):
            print(f"  and {more:,} more")
    print(_VERDICTS[report.verdict])
