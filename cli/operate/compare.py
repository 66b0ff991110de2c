"""`evenhand compare`: the result of an A/B test."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from evenhand.bandits.errors import InvalidInput
from evenhand.cli.options.common import EmbeddedBroker, Json, Name, labels
from evenhand.cli.text import print_json, print_table, printable


def _time(text: str) -> Any:
    return Option(metavar="TIME", help=f"{text}, such as 2026-03-01 or 2026-03-01T09:00+01:00.")


def compare(
    policies: Annotated[list[str] | None, labels("all that serve")] = None,
    since: Annotated[str | None, _time("Count the rounds from this time on")] = None,
    until: Annotated[str | None, _time("Count the rounds before this time")] = None,
    timezone: Annotated[
        str, Option(metavar="ZONE", help="For times that have none, such as Europe/Paris.")
    ] = "UTC",
    looks: Annotated[
        int, Option(min=1, max=10_000, help="How many times you may look before the test ends.")
    ] = 1,
    report: Annotated[
        Path | None, Option(metavar="FILE", help="Also write the result as one .html file.")
    ] = None,
    broker: EmbeddedBroker = None,
    name: Name = None,
    as_json: Json = False,
) -> None:
    """Say how much more each policy earned than the first, in your own units."""
    from evenhand.operations.ab_comparison import TRAINED_MODELS
    from evenhand.operations.ab_test import wording
    from evenhand.operations.ab_test.lift import measure_lift, read_rounds
    from evenhand.streams.settings import load_settings

    start, end = _read_time(since, "--since", timezone), _read_time(until, "--until", timezone)
    if start is not None and end is not None and start >= end:
        raise InvalidInput("--since must come before --until")
    if report and (report.suffix.lower() != ".html" or not report.parent.is_dir()):
        raise InvalidInput(f"--report takes an .html file in a folder that exists, got {report}")
    settings = load_settings(broker=broker, name=name)
    log = read_rounds(settings, policies or ())
    lift = measure_lift(settings.name, log, start, end, looks)
    if as_json:
        print_json(lift)
    else:
        print(f"{lift.name}, {wording.span(lift)}", *lift.notes, "", sep="\n")
        print_table([f"<{wording.HEADERS[0]}", *wording.HEADERS[1:]], wording.rows(lift))
        verdicts = (printable(wording.verdict(lift, each)) for each in lift.comparisons)
        print("", *verdicts, TRAINED_MODELS, "", wording.looks(lift), sep="\n")
    if report:
        from evenhand.operations.ab_test.report import write_report

        write_report(report, lift, log.rounds)
        print(f"wrote {report}", file=sys.stderr)


def _read_time(text: str | None, flag: str, zone: str) -> float | None:
    from evenhand.replay.tables.times import TimeReader

    reader = TimeReader(zone)
    try:
        return None if text is None else reader.read(text, flag)
    except InvalidInput:  # whose advice is about a file's column
        forms = "2026-03-01, 2026-03-01T09:00+01:00 or Unix seconds"
        raise InvalidInput(f"{flag} takes a time such as {forms}, got {text!r:.60}") from None
