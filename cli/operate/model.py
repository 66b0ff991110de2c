"""`evenhand model`: save a running policy's model as a file, or put a file in its place."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from evenhand.cli.options.common import EmbeddedBroker, Name, Patience, switch
from evenhand.cli.text import printable, warn

model = Typer(no_args_is_help=True, help="Save a policy's model as a file, or load one.")


def _label(default: str) -> Any:
    return Option("--policy", metavar="LABEL", help="The policy's label.", show_default=default)


@model.command()
def save(
    file: Annotated[Path, Argument(metavar="FILE", help="The file to write or replace.")],
    policy: Annotated[str | None, _label("the only one that serves")] = None,
    broker: EmbeddedBroker = None,
    name: Name = None,
) -> None:
    """Write the catalogue, one policy's model and its users as a saved Recommender."""
    from evenhand.operations.models.save import save_model
    from evenhand.streams.settings import load_settings

    saved = save_model(load_settings(broker=broker, name=name), file, policy)
    held = f"{_count(saved.arms, 'arm')} and {_count(saved.users, 'user')}"
    print(f"Saved {printable(saved.policy)}, with {held}, to {file}.")
    for warning in saved.warnings:
        warn(warning)


@model.command()
def load(
    file: Annotated[
        Path, Argument(metavar="FILE", help="From `evenhand model save` or Recommender.save.")
    ],
    policy: Annotated[str | None, _label("the file's, else the only one that serves")] = None,
    no_new_arms: Annotated[
        bool, switch("--no-new-arms", "Leave out the file's arms that the name lacks.")
    ] = False,
    broker: EmbeddedBroker = None,
    name: Name = None,
    patience: Patience = None,
) -> None:
    """Replace a policy's model while it serves. The measures carry on."""
    from evenhand.operations.models.load import load_model
    from evenhand.streams.settings import load_settings

    settings = load_settings(broker=broker, name=name, patience=patience)
    loaded = load_model(settings, file, policy, add_arms=not no_new_arms)
    held = f"{_count(loaded.arms, 'arm')} and {_count(loaded.users, 'user')}"
    print(f"{printable(loaded.policy)} now has the model in {file}, with {held}.")
    for count, noun, sentence in (
        (loaded.added_arms, "arm", "Added {} to the catalogue."),
        (loaded.dropped_arms, "arm", "Left out {} that the name has removed or may not add."),
        (loaded.untrained_arms, "arm", "The file lacks {}, which will be learned from nothing."),
        (loaded.dropped_columns, "feature column", "Left out {} for which the name has no room."),
    ):
        if count:
            print(sentence.format(_count(count, noun)))


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
