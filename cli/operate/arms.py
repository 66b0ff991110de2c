"""`evenhand arms`: list and change the catalogue of a running system."""

import sys
from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from evenhand.cli.options.common import EmbeddedBroker, Json, Name, Patience, switch
from evenhand.cli.options.datasets import Header
from evenhand.cli.text import print_json, print_table, printable, read_features, warn

if TYPE_CHECKING:
    from evenhand.bandits.catalogue.change import CatalogueChange
    from evenhand.operations.arms import ArmState, ArmStatus

arms = Typer(no_args_is_help=True, help="List, add, import, retire and delete arms.")

_FEATURES_WIDTH = 60
_NOT_OFFERED: dict["ArmState", str] = {
    "scheduled": "not yet published",
    "expired": "expired",
    "retired": "retired",
}
_UNCONFIRMED = {
    "no workers": "no worker is running to confirm the change. It is kept, and applies when "
    "one starts",
    "timed out": "the workers did not confirm the change in time. It is kept, and applies as each "
    "reads it; see `evenhand status`, or wait longer with --patience",
}


def _columns(flag: str, text: str) -> Any:
    return Option(flag, metavar="COLUMN", help=f"{text} Repeatable.")


def _time(text: str) -> Any:
    return Option(metavar="TIME", help=f"{text}, in Unix seconds or ISO 8601.")


Ids = Annotated[list[str], Argument(metavar="ARM", help="The arms' ids.")]
Zone = Annotated[
    str | None, Option(metavar="ZONE", help="For times that have none, such as Europe/Paris.")
]
TimeFormat = Annotated[
    str | None, Option(metavar="FORMAT", help="For times that are not ISO 8601, such as %d/%m/%Y.")
]


@arms.command("list")
def list_(
    ids: Annotated[
        list[str] | None, Argument(metavar="[ARM]...", help="Only these, with all their features.")
    ] = None,
    broker: EmbeddedBroker = None,
    name: Name = None,
    as_json: Json = False,
) -> None:
    """Show every arm, its state, its plays and its features."""
    from evenhand.operations.arms import list_arms
    from evenhand.streams.settings import load_settings

    listed = list_arms(load_settings(broker=broker, name=name), ids or ())
    if as_json:
        print_json({"arms": listed})
    elif not listed:
        print("The catalogue is empty. Fill it with `evenhand arms add` or `evenhand arms import`.")
    else:
        _print_arms(listed, in_full=bool(ids))
        if not ids:
            print(f"\n{_totals(Counter(arm.state for arm in listed))}")


@arms.command()
def add(
    ids: Ids,
    features: Annotated[
        str | None, Option(metavar="JSON", help="Features for each of these arms.")
    ] = None,
    published: Annotated[str | None, _time("When to start offering them")] = None,
    expires: Annotated[str | None, _time("When to stop")] = None,
    timezone: Zone = None,
    time_format: TimeFormat = None,
    broker: EmbeddedBroker = None,
    name: Name = None,
    patience: Patience = None,
) -> None:
    """Offer new arms, change existing ones, or bring back retired ones."""
    from evenhand.bandits.catalogue.change import offering
    from evenhand.replay.arms import TimeReader

    times, described = TimeReader(timezone, time_format), read_features(features)
    start = None if published is None else times.read(published, "--published")
    end = None if expires is None else times.read(expires, "--expires")
    given = dict.fromkeys(ids, described)
    _change(offering(given, start, end), broker, name, patience, given)
    if described == {}:
        warn("""--features '{}' leaves an arm's features as they are; '{"a": null}' clears them""")


@arms.command("import")
def import_(
    path: Annotated[
        Path, Argument(metavar="FILE", help="CSV, a workbook, Parquet or JSON lines: an arm a row.")
    ],
    id: Annotated[
        str | None, Option(metavar="COLUMN", help="The ids.", show_default="id, sku or the like")
    ] = None,
    ignore: Annotated[list[str] | None, _columns("--ignore", "Leave it out.")] = None,
    text: Annotated[list[str] | None, _columns("--text", "Read it as text.")] = None,
    lists: Annotated[list[str] | None, _columns("--list", "Split it at commas.")] = None,
    timezone: Zone = None,
    time_format: TimeFormat = None,
    header: Header = None,
    dry_run: Annotated[
        bool, switch("--dry-run", "Only print the arms as JSON lines. Needs no Kafka.")
    ] = False,
    broker: EmbeddedBroker = None,
    name: Name = None,
    patience: Patience = None,
) -> None:
    """Add or update every arm of a file. If any row is wrong, nothing is imported."""
    import msgspec

    from evenhand.replay.arms import ArmColumns, TimeReader, read_arms

    columns = ArmColumns(id, ignore or (), text or (), lists or (), header)
    file = read_arms(path, columns, TimeReader(timezone, time_format))
    count = f"Read {len(file.arms):,} arm{'s' * (len(file.arms) > 1)}."
    for note in (count, *file.notes):
        print(printable(note), file=sys.stderr)
    if dry_run:  # as UTF-8 in any locale, so that the output can be imported in its turn
        sys.stdout.buffer.write(msgspec.json.Encoder().encode_lines(file.arms))
    else:
        _change(file.change, broker, name, patience, {a["id"]: a["features"] for a in file.arms})


@arms.command()
def retire(
    ids: Ids, broker: EmbeddedBroker = None, name: Name = None, patience: Patience = None
) -> None:
    """Stop offering arms. What was learned of them is kept."""
    from evenhand.bandits.catalogue.change import CatalogueChange

    _change(CatalogueChange(retire=ids), broker, name, patience)


@arms.command()
def delete(
    ids: Ids, broker: EmbeddedBroker = None, name: Name = None, patience: Patience = None
) -> None:
    """Remove arms, and all that was learned of them."""
    from evenhand.bandits.catalogue.change import CatalogueChange

    _change(CatalogueChange(delete=ids), broker, name, patience)


def _change(
    change: "CatalogueChange",
    broker: str | None,
    name: str | None,
    patience: float | None,
    features: Mapping[str, Any] | None = None,
) -> None:
    from evenhand.operations.arms import change_arms
    from evenhand.streams.settings import load_settings

    result = change_arms(
        load_settings(broker=broker, name=name, patience=patience), change, features
    )
    print(_totals(result.states))
    if result.confirmation != "confirmed":
        warn(_UNCONFIRMED[result.confirmation])
    if not result.states["offered"]:
        warn("contexts will be rejected until an arm is on offer")


def _totals(states: Mapping["ArmState", int]) -> str:
    others = [
        f"{states[state]:,} {words}" for state, words in _NOT_OFFERED.items() if states[state]
    ]
    return f"Arms on offer: {states['offered']:,}" + f"\nNot on offer: {', '.join(others)}" * bool(
        others
    )


def _print_arms(listed: list["ArmStatus"], in_full: bool) -> None:
    columns: dict[str, list[Any]] = {
        "<arm": [arm.id for arm in listed],
        "<state": [arm.state for arm in listed],
        "plays": [arm.plays for arm in listed],
        "<published": [_date(arm.published) for arm in listed],
        "<expires": [_date(arm.expires) for arm in listed],
        "<features": [_features(arm, in_full) for arm in listed],
    }
    filled = {head: cells for head, cells in columns.items() if any(c is not None for c in cells)}
    print_table(list(filled), zip(*filled.values(), strict=True))


def _date(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    try:
        return f"{datetime.fromtimestamp(0, UTC) + timedelta(seconds=seconds):%Y-%m-%dT%H:%M:%SZ}"
    except OverflowError:  # before the year 1
        return f"{seconds:.0f}"


def _features(arm: "ArmStatus", in_full: bool) -> str:
    text = ", ".join(
        f"{name}={'|'.join(v if isinstance(v, str) else f'{v:.10g}' for v in values)}"
        for name, values in arm.attributes.items()
    )
    return text if in_full or len(text) <= _FEATURES_WIDTH else f"{text[: _FEATURES_WIDTH - 3]}..."
