"""Assemble the dashboards as the JSON that Grafana reads."""

import json
from importlib.resources import files
from itertools import count
from pathlib import Path
from typing import Any

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.common import DataSourceRef
from grafana_foundation_sdk.models.dashboard import (
    DashboardCursorSync,
    DashboardLinkType,
    VariableOption,
    VariableRefresh,
    VariableSort,
)

from evenhand.dashboards.grafana import pipeline, quality
from evenhand.dashboards.grafana.annotations import TAG
from evenhand.dashboards.grafana.panels import Panel

DATASOURCE_UID = "evenhand-prometheus"

# Every name in the time range, running ones first: the first is what a fresh page shows.
_NAMES = (
    "query_result(sort_desc(count by (name) (evenhand_rounds_total or evenhand_partitions)"
    " or 0 * count by (name) (last_over_time(evenhand_rounds_total[$__range]))))"
)
_POLICIES = (
    'label_values({__name__=~"evenhand_rounds_total|evenhand_shadow_rounds",name="$name"}, policy)'
)


def dashboards(
    datasource_uid: str = DATASOURCE_UID, refresh: str = "2s", since: str = "now-5m"
) -> dict[str, Any]:
    """Return each dashboard's JSON model, by its short name."""
    source = DataSourceRef(type_val="prometheus", uid=datasource_uid)
    pages = {
        "quality": ("How well each policy serves users, and whom it leaves out", quality.rows()),
        "pipeline": ("Whether the workers keep up, and what they set aside", pipeline.rows()),
    }
    return {
        name: _model(
            _frame(name, source).description(about).refresh(refresh).time(since, "now"),
            rows,
            source,
        )
        for name, (about, rows) in pages.items()
    }


def write(folder: Path, datasource_uid: str = DATASOURCE_UID) -> list[Path]:
    """Write the dashboards and Prometheus's alert rules into a folder, and return their paths."""
    texts = {
        f"{name}.json": json.dumps(model, indent=1, sort_keys=True) + "\n"
        for name, model in dashboards(datasource_uid).items()
    }
    rules = files("evenhand.dashboards") / "provisioning" / "alerts.yml"
    texts[rules.name] = rules.read_text("utf-8")
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        (folder / name).write_text(text, "utf-8", newline="\n")
    return [folder / name for name in texts]


def _frame(name: str, source: DataSourceRef) -> dashboard.Dashboard:
    """Return what the dashboards have in common: selectors, links and the marks of replays."""

    def selector(variable: str, query: str) -> dashboard.QueryVariable:
        builder = dashboard.QueryVariable(variable).label(variable.title()).datasource(source)
        return builder.query(query).refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)

    replays: Any = dashboard.AnnotationTarget().type("tags").tags([TAG]).limit(100).match_any(False)
    return (
        dashboard.Dashboard(f"evenhand {name.title()}")
        .uid(f"evenhand-{name}")
        .tags([TAG])
        .timepicker(dashboard.TimePicker().refresh_intervals(["2s", "5s", "10s", "1m", "5m"]))
        .tooltip(DashboardCursorSync.CROSSHAIR)
        .with_variable(
            selector("name", _NAMES).regex('/name="([^"]+)"/').sort(VariableSort.DISABLED)
        )
        .with_variable(
            selector("policy", _POLICIES)
            .sort(VariableSort.ALPHABETICAL_ASC)
            .multi(True)
            .include_all(True)
            .all_value(".*")
            .current(VariableOption(text="All", value="$__all"))
        )
        .link(
            dashboard.DashboardLink("evenhand")
            .type(DashboardLinkType.DASHBOARDS)
            .tags([TAG])
            .include_vars(True)
            .keep_time(True)
        )
        .annotation(
            dashboard.AnnotationQuery()
            .name("Replays")
            .datasource(DataSourceRef(type_val="grafana", uid="-- Grafana --"))
            .enable(True)
            .icon_color("gray")
            .target(replays)
        )
    )


def _model(frame: dashboard.Dashboard, rows: dict[str, list[Panel]], source: DataSourceRef) -> Any:
    ids = count(1)
    for title, panels in rows.items():
        frame.with_row(dashboard.Row(title).id(next(ids)))
        for panel in panels:
            frame.with_panel(panel.id(next(ids)).datasource(source))
    model = json.loads(JSONEncoder().encode(frame.build()))
    for control in (*model["links"], *model["annotations"]["list"]):
        del control["placement"]  # the SDK always sets it, and its one value hides a control
    return model
