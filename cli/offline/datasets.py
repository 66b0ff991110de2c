"""`evenhand datasets`: list the built-in datasets, and download them."""

from typing import Annotated

from typer import Argument, Context, Typer

from evenhand.bandits.errors import unknown

datasets = Typer(help="List the built-in datasets, or fetch some.")


@datasets.callback(invoke_without_command=True)
def _list(context: Context) -> None:
    if context.invoked_subcommand:
        return
    from rich.console import Console
    from rich.table import Column, Table

    from evenhand.replay.datasets import BUILT_IN, is_available
    from evenhand.replay.datasets.builtin.sources import GeneratedSource

    table = Table(
        Column("name", style="bold", no_wrap=True),
        Column("status", no_wrap=True),
        Column("size, credit and terms", overflow="fold"),
        box=None,
        pad_edge=False,
    )
    for name, source in BUILT_IN.items():
        if isinstance(source, GeneratedSource):
            table.add_row(name, "[green]generated", f"{source.size}\n[dim]{source.about}")
        else:
            status = "[green]present" if is_available(name) else "[yellow]not fetched"
            table.add_row(name, status, f"{source.size}\n[dim]{source.credit}\n{source.terms}")
    table.add_row("bernoulli:MEANS", "[green]generated", "1 user, an arm per mean: 0.1,0.05,0.02")
    console = Console(highlight=False)
    console.print(table)
    console.print("\nDownload one with: evenhand datasets fetch DATASET")
    console.print("Wherever a dataset is named, the path of your own table or ratings also works.")


@datasets.command()
def fetch(
    names: Annotated[list[str], Argument(metavar="DATASET", help="Built-in datasets.")],
) -> None:
    """Download datasets from their publishers, unless they are already here."""
    from evenhand.replay.datasets import BUILT_IN
    from evenhand.replay.datasets.builtin.sources import GeneratedSource

    for name in names:
        if name not in BUILT_IN:
            raise unknown("dataset", name, BUILT_IN)
    for name in names:
        source = BUILT_IN[name]
        if isinstance(source, GeneratedSource):
            print(f"{name} is generated, and needs no download")
        else:
            print(f"{name} is in {source.files.fetch()}")
            print(f"  credit: {source.credit}\n  terms: {source.terms}")
