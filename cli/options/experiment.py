"""The flags that shape a run's traffic, for `simulate`, `demo` and `replay` alike."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Context, Option

from evenhand.cli.options.datasets import PANEL

if TYPE_CHECKING:
    from evenhand.replay.datasets import Dataset
    from evenhand.replay.experiment import Experiment


def _count(text: str, least: int = 1) -> Any:
    return Option(min=least, max=10**9, metavar="COUNT", help=text, rich_help_panel=PANEL)


MaxShows = Annotated[int | None, _count("Show a user an arm at most this often; 0 is no limit.", 0)]
Visits = Annotated[int | None, _count("Each user comes this often, in place of --rounds.")]
Candidates = Annotated[int | None, _count("Make only this many random arms eligible each time.")]


def experiment_from_flags(context: Context, dataset: "Dataset", **fields: Any) -> "Experiment":
    """Plan an experiment, in which a flag that was not typed gives way to the dataset's default."""
    from evenhand.replay.experiment import plan_experiment

    sources = {name: context.get_parameter_source(name) for name in fields}
    untyped = {
        name: None for name, source in sources.items() if source and source.name == "DEFAULT"
    }
    return plan_experiment(dataset, **fields | untyped)
