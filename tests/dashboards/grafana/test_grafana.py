import json
import os
from itertools import combinations
from pathlib import Path

import jsonschema
import pytest

from evenhand.dashboards.colours import colour
from evenhand.dashboards.grafana.build import dashboards
from tests.support import evenhand, need

SHIPPED = Path(__file__).parents[3] / "dashboards" / "provisioning"


@pytest.fixture(params=["quality", "pipeline"])
def dashboard(request):
    return dashboards()[request.param]


def panels(dashboard):
    return [panel for panel in dashboard["panels"] if panel["type"] != "row"]


def validate(thing, kind, definition):
    folder = need(os.environ.get("GRAFANA_SCHEMAS"), "GRAFANA_SCHEMAS names no folder of schemas")
    schema = json.loads(Path(folder, f"{kind}.jsonschema.json").read_text("utf-8"))
    if kind == "dashboard":  # these take any value, which the schema's generator calls an object
        del schema["definitions"]["MatcherConfig"]["properties"]["options"]["type"]
        del schema["definitions"]["DynamicConfigValue"]["properties"]["value"]["type"]
    jsonschema.Draft7Validator(schema | {"$ref": f"#/definitions/{definition}"}).validate(thing)


def test_the_committed_json_is_current(tmp_path):
    assert evenhand("dashboards", "write", tmp_path / "new").returncode == 0
    for name in ("quality.json", "pipeline.json", "alerts.yml"):
        is_current = (tmp_path / "new" / name).read_text() == (SHIPPED / name).read_text()
        assert is_current, "run `evenhand dashboards write dashboards/provisioning`"


def test_dashboards_panels_and_targets_fit_grafanas_schemas(dashboard):
    validate(dashboard, "dashboard", "Dashboard")
    for annotation in dashboard["annotations"]["list"]:
        validate(annotation["target"], "dashboard", "AnnotationTarget")
    for panel in panels(dashboard):
        validate(panel, "dashboard", "Panel")
        validate(panel["options"], panel["type"], "Options")
        validate(panel["fieldConfig"]["defaults"]["custom"], panel["type"], "FieldConfig")
        for target in panel["targets"]:
            validate(target, "prometheus", "Dataquery")


def test_the_link_to_the_other_dashboard_is_not_hidden_in_a_menu(dashboard):
    [link] = dashboard["links"]
    assert set(link["tags"]) <= set(dashboard["tags"])
    assert "inControlsMenu" not in json.dumps(dashboard)


def test_every_panel_has_its_own_id_and_place(dashboard):
    for a, b in combinations(dashboard["panels"], 2):
        assert a["id"] != b["id"]
        a, b = a["gridPos"], b["gridPos"]
        assert max(a["x"] + a["w"], b["x"] + b["w"]) <= 24
        assert a["x"] + a["w"] <= b["x"] or a["y"] + a["h"] <= b["y"]


def test_every_panel_is_explained_has_a_unit_and_follows_the_selectors(dashboard):
    assert [variable["name"] for variable in dashboard["templating"]["list"]] == ["name", "policy"]
    for panel in panels(dashboard):
        assert panel["description"].endswith(".")
        assert panel["fieldConfig"]["defaults"]["unit"]
        assert "max" not in panel["fieldConfig"]["defaults"]
        assert len({target["refId"] for target in panel["targets"]}) == len(panel["targets"])
        for target in panel["targets"]:
            assert 'name="$name"' in target["expr"]
            assert ("policy" in target["expr"]) == ('policy=~"$policy"' in target["expr"])


def test_a_policy_has_the_live_pages_colour_in_every_chart(dashboard):
    charts = [panel for panel in panels(dashboard) if panel["type"] != "table"]
    by_policy = [chart for chart in charts if "$policy" in chart["targets"][0]["expr"]]
    assert by_policy
    for chart in by_policy:
        rules = chart["fieldConfig"]["overrides"]
        [rule] = [rule for rule in rules if rule["matcher"]["options"] == {"names": ["personal"]}]
        assert rule["properties"][0]["value"]["fixedColor"] == colour("personal")
