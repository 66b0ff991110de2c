"""`evenhand export`: write the settled rounds as a log."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from evenhand.cli.options.common import EmbeddedBroker, Name, labels
from evenhand.cli.text import warn


def export(
    file: Annotated[
        Path, Argument(metavar="LOG", help="The .parquet, .jsonl or .dsjson to write or replace.")
    ],
    policies: Annotated[list[str] | None, labels("all")] = None,
    format: Annotated[
        str | None, Option(help="parquet, jsonl or dsjson.", show_default="by the file's suffix")
    ] = None,
    compact: Annotated[
        bool,
        Option("--compact", help="Write the catalogue once, not in every round. JSON Lines only."),
    ] = False,
    broker: EmbeddedBroker = None,
    name: Name = None,
) -> None:
    """Write decisions joined to their rewards, for evaluation, training or a warm start."""
    from evenhand.operations.export import export as write
    from evenhand.streams.settings import load_settings

    settings = load_settings(broker=broker, name=name)
    exported = write(settings, file, policies or (), format, compact)
    print(f"Wrote {exported.rounds:,} rounds to {file}.")
    for count, reason in (
        (exported.open, "that have not settled yet"),
        (exported.forgotten, "of forgotten users"),
        (exported.cut_short, "whose rewards retention may have deleted"),
    ):
        if count:
            print(f"Left out {count:,} {reason}.")
    for warning in exported.warnings:
        warn(warning)
