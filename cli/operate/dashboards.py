"""`evenhand dashboards`: write the Grafana dashboards, or install them in a server."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

dashboards = Typer(no_args_is_help=True, help="Write the Grafana dashboards, or install them.")

Datasource = Annotated[
    str | None,
    Option(metavar="UID", help="Query this existing Prometheus data source, instead of ours."),
]


@dashboards.command()
def write(
    folder: Annotated[Path, Argument(file_okay=False, help="Where the files go.")],
    datasource: Datasource = None,
) -> None:
    """Write the dashboards as JSON, and the alert rules for Prometheus."""
    from evenhand.dashboards.grafana import build

    for path in build.write(folder, datasource or build.DATASOURCE_UID):
        print(path)


@dashboards.command()
def push(
    url: Annotated[str, Argument(help="Grafana's address, such as http://127.0.0.1:3000.")],
    prometheus: Annotated[
        str | None, Option(metavar="URL", help="Prometheus's address, as Grafana reaches it.")
    ] = None,
    datasource: Datasource = None,
    scrape_interval: Annotated[
        int | None,
        Option(metavar="SECONDS", min=1, help="How often that Prometheus scrapes. At first, 60."),
    ] = None,
) -> None:
    """Install or update the folder, data source and dashboards. The token is in GRAFANA_TOKEN."""
    from evenhand.dashboards.grafana.push import push
    from evenhand.dashboards.grafana.server import GrafanaClient

    for line in push(GrafanaClient(url), prometheus, datasource, scrape_interval):
        print(line)
