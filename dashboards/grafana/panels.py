"""The few kinds of panel that the dashboards are made of."""

from collections.abc import Mapping
from string import ascii_uppercase
from typing import Any, TypeVar

from grafana_foundation_sdk.builders import (
    barchart,
    common,
    dashboard,
    prometheus,
    table,
    timeseries,
)
from grafana_foundation_sdk.models.common import (
    LegendDisplayMode,
    LegendPlacement,
    SortOrder,
    TooltipDisplayMode,
    VisibilityMode,
    VizOrientation,
)
from grafana_foundation_sdk.models.dashboard import (
    DataTransformerConfig,
    DynamicConfigValue,
    FieldColorModeId,
    MatcherConfig,
)
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from evenhand.dashboards.colours import POLICY_COLOURS

Panel = timeseries.Panel | barchart.Panel | table.Panel
_Panel = TypeVar("_Panel", timeseries.Panel, barchart.Panel, table.Panel)
_Chart = TypeVar("_Chart", timeseries.Panel, barchart.Panel)

PERCENT, COUNT, YES_OR_NO = "percentunit", "locale", "bool_yes_no"
_TEXT, _NUMBERS = MatcherConfig("byType", "string"), MatcherConfig("byType", "number")


def lines(
    title: str,
    reading: str,
    queries: Mapping[str, str],
    unit: str,
    width: int = 8,
    height: int = 8,
    empty: str = "",
) -> timeseries.Panel:
    """Draw queries, keyed by their legends, over time. `reading` says how to read them."""
    panel = timeseries.Panel().line_width(2).show_points(VisibilityMode.NEVER)
    for reference, (legend, query) in zip(ascii_uppercase, queries.items(), strict=False):
        panel.with_target(_target(reference, query).range().legend_format(legend))
    _chart(panel, title, reading, unit, empty).span(width).height(height)
    return _colour_policies(panel) if "{{policy}}" in queries else panel


def bars(
    title: str, reading: str, query: str, along: str, by: str = "policy", empty: str = ""
) -> barchart.Panel:
    """Draw a query's latest shares: a group of bars per value of the label `along`."""
    matrix = {"rowField": along, "columnField": by, "valueField": "Value", "emptyValue": "null"}
    panel = (
        barchart.Panel()
        .with_target(_latest("A", query))
        .with_transformation(_transformation("groupingToMatrix", matrix))
        .orientation(VizOrientation.VERTICAL)
        .show_value(VisibilityMode.NEVER)
        .x_tick_label_rotation(-45)
        .x_tick_label_max_length(20)
        .line_width(0)
    )
    _colour_policies(_chart(panel, title, reading, PERCENT, empty)).span(12).height(9)
    return panel if along == "accuracy" else _keep_names(panel)


def side_by_side(
    title: str,
    reading: str,
    columns: Mapping[str, str],
    unit: str,
    other_units: Mapping[str, str] | None = None,
) -> table.Panel:
    """Tabulate the latest values of queries, keyed by their headings, a row per policy."""
    panel = table.Panel().title(title).description(reading).unit(unit).height(7).min_width(80)
    titles = {"policy": "Policy", "segment": "Segment"}
    for reference, (heading, query) in zip(ascii_uppercase, columns.items(), strict=False):
        titles[f"Value #{reference}"] = heading
        panel.with_target(_latest(reference, query))
    for heading, other in (other_units or {}).items():
        panel.override_by_name(heading, [DynamicConfigValue("unit", other)])
    organize = {"excludeByName": {"Time": True}, "renameByName": titles}
    return _keep_names(panel.decimals(1)).transformations(
        [_transformation("merge", {}), _transformation("organize", organize)]
    )


def when_empty(panel: _Panel, message: str, cell: str = "–") -> _Panel:
    """Say why a panel has no data. Grafana would also put the message in each missing cell."""
    panel.no_value(message).with_override(_NUMBERS, [DynamicConfigValue("noValue", cell)])
    return panel


def _keep_names(panel: _Panel) -> _Panel:
    """Grafana gives the panel's unit to any text that reads as a number: arm 12e3 as 1200000%."""
    panel.with_override(_TEXT, [DynamicConfigValue("unit", "string")])
    return panel


def _chart(panel: _Chart, title: str, reading: str, unit: str, empty: str) -> _Chart:
    if empty:
        when_empty(panel, empty)
    legend = common.VizLegendOptions().show_legend(True).calcs([])
    return (
        panel.title(title)
        .description(reading)
        .unit(unit)
        .min(0)  # and no maximum, so that a click rate of 2% fills the panel as 90% does
        .color_scheme(dashboard.FieldColor().mode(FieldColorModeId.PALETTE_CLASSIC))
        .legend(legend.display_mode(LegendDisplayMode.LIST).placement(LegendPlacement.BOTTOM))
        .tooltip(
            common.VizTooltipOptions().mode(TooltipDisplayMode.MULTI).sort(SortOrder.DESCENDING)
        )
    )


def _colour_policies(panel: _Chart) -> _Chart:
    """Fix the colours of bare policy names, and colour any other label by a hash of it.

    Hashes can collide, so series that are not policies take the palette's colours in turn.
    """
    panel.color_scheme(dashboard.FieldColor().mode(FieldColorModeId.PALETTE_CLASSIC_BY_NAME))
    for policy, colour in POLICY_COLOURS.items():
        fixed = DynamicConfigValue("color", {"mode": "fixed", "fixedColor": colour})
        panel.with_override(MatcherConfig("byNames", {"names": [policy]}), [fixed])
    return panel


def _target(reference: str, query: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().ref_id(reference).expr(query)


def _latest(reference: str, query: str) -> prometheus.Dataquery:
    return _target(reference, query).instant().format(PromQueryFormat.TABLE)


def _transformation(kind: str, options: dict[str, Any]) -> DataTransformerConfig:
    return DataTransformerConfig(id_val=kind, options=options)
