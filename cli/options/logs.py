"""The options that say how to read a log, for `evaluate` and `warm-start`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

_PANEL = "A plain table"


def _column(text: str) -> Any:
    return Option(metavar="COLUMN", help=text, rich_help_panel=_PANEL)


LogPath = Annotated[
    Path,
    Argument(
        metavar="LOG",
        help="An export, a log of Vowpal Wabbit's, an Open Bandit file, or a table of shown arms.",
    ),
]
Arm = Annotated[str | None, _column("The arm that was shown.")]
Reward = Annotated[str | None, _column("What it earned.")]
Propensity = Annotated[str | None, _column("The probability that it had of being shown.")]
User = Annotated[str | None, _column("Who saw it.")]
Ignore = Annotated[list[str] | None, _column("Not a feature, as the others are. Repeatable.")]
RewardRange = Annotated[
    tuple[float, float] | None,
    Option(
        metavar="LOW HIGH",
        help="The scale of its rewards.",
        show_default="the reward_range setting",
        rich_help_panel=_PANEL,
    ),
]
