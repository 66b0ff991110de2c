"""`evenhand forget` and `evenhand reset`: erase one user, or a whole name."""

from typing import Annotated

from typer import confirm

from evenhand.cli.options.common import EmbeddedBroker, Name, Patience, User, switch


def forget(
    user: User,
    broker: EmbeddedBroker = None,
    name: Name = None,
    patience: Patience = None,
) -> None:
    """Erase a user's record from the live state and the snapshots."""
    from evenhand.operations.forget import forget as erase
    from evenhand.streams.settings import load_settings

    was_known = erase(load_settings(broker=broker, name=name, patience=patience), user)
    print(f"Forgot {user!r}." if was_known else f"The state held no record of {user!r}.")
    print("Any events of theirs stay in Kafka until retention ends, and exports leave them out.")


def reset(
    broker: EmbeddedBroker = None,
    name: Name = None,
    yes: Annotated[bool, switch("--yes", "Do not ask.")] = False,
) -> None:
    """Delete one name's topics: its log, and all that it has learned."""
    from evenhand.operations.reset import deletable_topics
    from evenhand.operations.reset import reset as delete
    from evenhand.streams.settings import load_settings

    settings = load_settings(broker=broker, name=name)
    if not (topics := deletable_topics(settings)):
        print(f"Nothing to delete: {settings.broker} has no topics of {settings.name!r}.")
        return
    if not yes:
        print(f"This deletes, on {settings.broker}:", *topics, sep="\n  ")
        confirm(f"Lose the log of {settings.name!r} and all that it has learned?", abort=True)
    print(f"Deleted {len(delete(settings))} topics of {settings.name!r}.")
