"""`evenhand arms`: change the catalogue of a running system."""

from typing import Annotated

from typer import Argument, Option, Typer

from evenhand.cli.options.common import EmbeddedBroker, Json, Name
from evenhand.cli.text import print_json, print_table, read_features, warn

arms = Typer(no_args_is_help=True, help="List, add and retire arms, with no restart.")

Ids = Annotated[list[str], Argument(metavar="ARM", help="The arms' ids.")]


@arms.command("list")
def list_(broker: EmbeddedBroker = None, name: Name = None, as_json: Json = False) -> None:
    """Show every arm, its plays and its features."""
    from evenhand.operations.arms import list_arms
    from evenhand.streams.settings import load_settings

    listed = list_arms(load_settings(broker=broker, name=name))
    if as_json:
        print_json({"arms": listed})
    elif not listed:
        print("The catalogue is empty. Add arms with `evenhand arms add`.")
    else:
        print_table(
            ["<arm", "<state", "plays", "<features"],
            [
                (arm.id, "offered" if arm.offered else "retired", arm.plays, _brief(arm.features))
                for arm in listed
            ],
        )


@arms.command()
def add(
    ids: Ids,
    features: Annotated[
        str | None, Option(metavar="JSON", help="Features for each of these arms.")
    ] = None,
    broker: EmbeddedBroker = None,
    name: Name = None,
) -> None:
    """Offer new arms, or bring back retired ones."""
    from evenhand.operations.arms import add_arms
    from evenhand.streams.settings import load_settings

    offered = add_arms(load_settings(broker=broker, name=name), ids, read_features(features))
    print(f"Arms on offer: {offered:,}")


@arms.command()
def retire(ids: Ids, broker: EmbeddedBroker = None, name: Name = None) -> None:
    """Stop offering arms. What was learned of them is kept."""
    from evenhand.operations.arms import retire_arms
    from evenhand.streams.settings import load_settings

    offered = retire_arms(load_settings(broker=broker, name=name), ids)
    print(f"Arms on offer: {offered:,}")
    if not offered:
        warn("contexts will be rejected until an arm is added")


def _brief(features: dict[str, float]) -> str:
    return ", ".join(
        name if "=" in name and value == 1 else f"{name}={value:g}"
        for name, value in features.items()
    )
