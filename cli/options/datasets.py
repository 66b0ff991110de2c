"""The flags that say how to read a dataset, declared once for every command that takes one."""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from inspect import Parameter, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from evenhand.replay.dataset_options import DatasetOptions

if TYPE_CHECKING:
    from evenhand.replay.datasets import Dataset

__all__ = ["PANEL", "DatasetOptions", "Header", "open_dataset", "with_dataset_options"]

PANEL = "Dataset"
_HEADER_FLAGS = "--header/--no-header"
_HEADER_HELP = "Whether the table's first row names its columns, if that is unclear."

Header = Annotated[bool | None, Option(_HEADER_FLAGS, metavar="", help=_HEADER_HELP)]

# Each field of DatasetOptions: its type, placeholder and help.
_FLAGS: dict[str, tuple[Any, str, str]] = {
    "label": (str, "COLUMN", "Read your file as a table; this column holds the arm that pays."),
    "user": (str, "COLUMN", "Your file's column of user ids."),
    "item": (str, "COLUMN", "Your file's column of item ids."),
    "rating": (str, "COLUMN", "Your ratings' column of ratings."),
    "threshold": (float, "RATING", "An item pays if it is rated strictly above this."),
    "items": (str, "COUNT", "How many of the most rated items become arms, or all. Usually 100."),
    "user_features": (Path, "FILE", "A table with a row of features for each user in your file."),
    "keep_features": (float, "SHARE", "Keep only this share of the features, drawn at random."),
    "history": (float, "SHARE", "Give this share of the users beforehand; only the others come."),
    "time": (str, "COLUMN", "Your file's column of times."),
    "by_time": (bool, "", "Make each line a visit, in the order of the file's own times."),
    "interactions": (bool, "", "Your file has no ratings: each row is an item that pays."),
    "event_type": (list[str], "TYPE", "Take only the rows of this event type. Repeatable."),
    "matrix": (bool, "", "Your file has a column of rewards for each arm."),
    "header": (bool, "", _HEADER_HELP),
}


def with_dataset_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's `options: DatasetOptions` parameter with the flags that fill it."""

    @wraps(command)
    def with_flags(**arguments: Any) -> None:
        with suppress(TypeError, ValueError):  # none, "all", or a mistake that the options name
            arguments["items"] = int(arguments["items"])
        arguments["event_type"] = tuple(arguments["event_type"] or ()) or None
        options = DatasetOptions(**{name: arguments.pop(name) for name in _FLAGS})
        command(**arguments, options=options)

    own = signature(command, eval_str=True)
    parameters = [parameter for name, parameter in own.parameters.items() if name != "options"]
    for name, (kind, metavar, text) in _FLAGS.items():
        flag = _HEADER_FLAGS if name == "header" else "--" + name.replace("_", "-")
        option = Option(flag, metavar=metavar, help=text, rich_help_panel=PANEL)
        annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
        parameters.append(
            Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        )
    with_flags.__signature__ = own.replace(parameters=parameters)  # type: ignore[attr-defined]
    with_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_flags


def open_dataset(source: str, options: DatasetOptions) -> "Dataset":
    """Load a dataset, and say on standard error what was done to it."""
    from evenhand.replay.datasets import load_dataset

    dataset = load_dataset(source, options)
    for note in dataset.notes:
        print(f"{dataset.name}: {note}", file=sys.stderr)
    return dataset
