"""Options that several commands share. Those left at None fall back on the settings."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from evenhand.cli.options.datasets import PANEL

COMPARED = ["linucb", "sw-linucb", "personal"]  # by `demo` and `simulate`, unless told otherwise


def switch(flag: str, text: str, panel: str | None = None) -> Any:
    """Declare a flag with no value. Typer's help would otherwise show it as taking a <bool>."""
    return Option(flag, metavar="", help=text, rich_help_panel=panel)


def labels(default: str) -> Any:
    text = "A policy's label. Repeatable."
    return Option("--policy", metavar="LABEL", help=text, show_default=default)


EmbeddedBroker = Annotated[
    str | None, Option(metavar="HOST:PORT", help="Kafka's address.", show_default="127.0.0.1:9092")
]
Name = Annotated[
    str | None,
    Option(
        help="The recommendation problem, which has its own topics.",
        show_default="the name setting, else evenhand",
    ),
]
User = Annotated[str, Option(metavar="ID", help="The user's id.")]
Host = Annotated[str | None, Option(help="The address to listen on.", show_default="127.0.0.1")]
ControllerPort = Annotated[
    int,
    Option(
        min=0,
        max=65535,
        help="The embedded broker's second port, which is on loopback.",
        show_default="any free one",
    ),
]
Port = Annotated[int, Option(min=0, max=65535, help="The port to listen on; 0 takes a free one.")]
Policies = Annotated[
    list[str] | None,
    Option("--policy", metavar="POLICY", help="Such as linucb or main=linucb:alpha=1. Repeatable."),
]
AnyPolicies = Annotated[
    list[str] | None,
    Option(
        "--policy",
        metavar="POLICY",
        help="Such as linucb, main=linucb:alpha=1, or your own module:Class. Repeatable.",
    ),
]
Seed = Annotated[int, Option(min=0, max=2**62, help="Fixes the random draws.")]
Json = Annotated[bool, switch("--json", "Print only JSON on standard output.")]
Patience = Annotated[
    float | None,
    Option(metavar="SECONDS", help="How long to wait for Kafka or a role.", show_default="5"),
]
Partitions = Annotated[
    int | None,
    Option(help="How many partitions a new name gets. It cannot change.", show_default="4"),
]

_MOST_ROUNDS = 10**12

Source = Annotated[
    str, Argument(metavar="DATASET", help="A name from `evenhand datasets`, or your own file.")
]
Rounds = Annotated[
    int,
    Option(min=1, max=_MOST_ROUNDS, help="Rounds for each policy; news and lastfm have their own."),
]
Slots = Annotated[int, Option(min=1, help="The length of each list.")]
Report = Annotated[
    Path | None, Option(metavar="FILE", help="Draw the result as .html, .png or .svg.")
]
Drift = Annotated[
    int,
    Option(
        min=0,
        max=_MOST_ROUNDS,
        metavar="ROUNDS",
        help="Permute the arms' rewards every so many rounds.",
        rich_help_panel=PANEL,
    ),
]
InOrder = Annotated[bool, switch("--in-order", "Take the rows in order, not at random.", PANEL)]


def _a_number(value: float | None) -> float | None:
    if value != value:  # NaN passes every range check
        raise BadParameter("nan is not a number")
    return value


def _share(text: str) -> Any:
    return Option(
        min=0, max=1, callback=_a_number, metavar="SHARE", help=text, rich_help_panel=PANEL
    )


Flip = Annotated[float, _share("Flip this share of the rewards.")]
Drop = Annotated[float, _share("Lose this share of the rewards.")]
ClicksOnly = Annotated[bool, switch("--clicks-only", "Send no reward for a miss.", PANEL)]
RewardDelay = Annotated[
    float,
    Option(
        "--delay",
        min=0,
        max=86_400,
        callback=_a_number,
        metavar="SECONDS",
        help="Hold each reward this long.",
        rich_help_panel=PANEL,
    ),
]
Rate = Annotated[
    float | None,
    Option(min=0.001, max=1e9, callback=_a_number, help="Contexts a second, over all policies."),
]
InFlight = Annotated[
    int, Option(min=1, help="The most contexts that await a reward, over all policies.")
]
SkipLost = Annotated[
    bool, switch("--skip-lost", "Go on without events that retention has deleted.")
]
