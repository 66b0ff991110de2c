import json

import pytest

from evenhand.bandits.errors import Failure, InvalidInput
from evenhand.dashboards.grafana.push import push
from evenhand.dashboards.grafana.server import GrafanaClient
from tests.dashboards.grafana.grafana_stand_in import ADMIN, VIEWER
from tests.support import evenhand, free_port

PROMETHEUS = "http://prometheus:9090"  # only ever stored
OURS, QUALITY = "evenhand-prometheus", "evenhand-quality"


def pushed(server, prometheus=PROMETHEUS, datasource=None, scrape_interval=None):
    """Return what became of the data source, the folder and the two dashboards."""
    lines = push(GrafanaClient(server.url), prometheus, datasource, scrape_interval)
    return [line.split(": ")[1].split(",")[0] for line in lines]


def test_the_command_installs_everything_and_a_repeat_writes_nothing(grafana):
    result = evenhand("dashboards", "push", f"{grafana.url}/", "--prometheus", PROMETHEUS)
    assert result.returncode == 0, result.stderr
    assert f"{grafana.url}/d/{QUALITY}" in result.stdout
    assert grafana.datasources[OURS]["url"] == PROMETHEUS
    assert [d["meta"]["folderUid"] for d in grafana.dashboards.values()] == ["evenhand"] * 2
    grafana.writes.clear()
    assert pushed(grafana) == pushed(grafana, prometheus=None) == ["unchanged"] * 4
    assert grafana.writes == []


def test_an_update_keeps_what_the_owner_set_and_where_they_moved_things(grafana):
    pushed(grafana)
    grafana.datasources[OURS]["basicAuthUser"] = "reader"
    grafana.folders["team"] = {"uid": "team", "title": "Team"}
    grafana.folders["evenhand"]["parentUid"] = "team"  # so that creating it is a 409
    grafana.dashboards[QUALITY]["meta"]["folderUid"] = "team"
    grafana.dashboards[QUALITY]["dashboard"]["panels"] = []
    assert pushed(grafana, "http://other:9090") == ["updated", "unchanged", "updated", "unchanged"]
    assert grafana.datasources[OURS]["basicAuthUser"] == "reader"
    assert grafana.dashboards[QUALITY]["meta"]["folderUid"] == "team"
    assert grafana.dashboards[QUALITY]["dashboard"]["panels"]


def test_a_scrape_interval_is_added_where_there_is_none_and_changed_only_on_request(grafana):
    pushed(grafana)
    grafana.datasources[OURS]["jsonData"] = {"httpMethod": "GET"}
    assert "set its scrape interval" in next(push(GrafanaClient(grafana.url), None, OURS))
    assert pushed(grafana)[0] == "updated"
    assert grafana.datasources[OURS]["jsonData"] == {"httpMethod": "GET", "timeInterval": "60s"}
    assert [pushed(grafana, scrape_interval=5)[0], pushed(grafana)[0]] == ["updated", "unchanged"]
    assert grafana.datasources[OURS]["jsonData"]["timeInterval"] == "5s"
    with pytest.raises(InvalidInput, match="give both"):
        pushed(grafana, None, OURS, 5)


def test_an_existing_data_source_and_folder_are_used(grafana):
    grafana.datasources["mine"] = {"uid": "mine", "name": "Mine", "type": "prometheus"}
    grafana.folders["x1"] = {"uid": "x1", "title": "evenhand"}
    assert pushed(grafana, None, "mine") == ["unchanged", "unchanged", "created", "created"]
    assert grafana.dashboards[QUALITY]["meta"]["folderUid"] == "x1"
    assert OURS not in json.dumps(grafana.dashboards)


def test_409_and_412_from_someone_saving_at_the_same_moment_are_retried(grafana):
    pushed(grafana)
    quality = grafana.dashboards[QUALITY]["dashboard"]
    quality["panels"] = []
    rivals = {f"/datasources/uid/{OURS}": grafana.datasources[OURS], "/dashboards/db": quality}
    grafana.before_write = lambda path: rivals.pop(path, {}).update(version=7)
    assert pushed(grafana, "http://other:9090") == ["updated", "unchanged", "updated", "unchanged"]
    assert grafana.datasources[OURS]["version"] == 8
    assert grafana.dashboards[QUALITY]["dashboard"]["version"] == 8


def test_409_for_a_data_source_of_the_same_name_leaves_it_alone(grafana):
    grafana.datasources["mine"] = {"uid": "mine", "name": OURS, "type": "loki"}
    with pytest.raises(Failure, match=r"409 data source with the same name.*rename or remove"):
        pushed(grafana)
    assert list(grafana.datasources) == ["mine"]


def test_412_for_a_dashboard_of_the_same_title_leaves_it_alone(grafana):
    theirs = {"dashboard": {"title": "evenhand Quality"}, "meta": {"folderUid": "evenhand"}}
    grafana.dashboards["theirs"] = theirs
    with pytest.raises(Failure, match=r"412 A dashboard with the same name.*rename or remove"):
        pushed(grafana)
    assert grafana.dashboards == {"theirs": theirs}


@pytest.mark.parametrize(
    ("token", "says"),
    [
        ("", "401.*set GRAFANA_TOKEN"),
        ("old", "401.*set GRAFANA_TOKEN"),
        (VIEWER, "403.*permission"),
    ],
)
def test_401_and_403_say_what_the_token_lacks(grafana, monkeypatch, token, says):
    monkeypatch.setenv("GRAFANA_TOKEN", token)
    with pytest.raises(Failure, match=says):
        pushed(grafana)


def test_a_server_that_is_down_exits_1_with_one_line_and_no_token():
    url = f"http://127.0.0.1:{free_port()}"
    result = evenhand("dashboards", "push", url, env={"GRAFANA_TOKEN": ADMIN})
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert f"cannot reach Grafana at {url}" in result.stderr
    assert ADMIN not in result.stderr


def test_a_login_page_is_not_taken_for_grafana(grafana):
    grafana.url = grafana.url.removesuffix("/grafana")
    with pytest.raises(Failure, match="as Grafana would"):
        pushed(grafana)


@pytest.mark.parametrize(
    ("prometheus", "datasource", "says"),
    [
        (None, None, "give --prometheus URL"),
        (None, "logs", "of type 'loki'"),
        (PROMETHEUS, "logs", "not both"),
        ("prometheus:9090", None, r"must be http\(s\)://"),
        ("http://prometheus:port", None, r"must be http\(s\)://"),
        ("http://me:secret@prometheus", None, "may not hold a user or password$"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(grafana, prometheus, datasource, says):
    grafana.datasources["logs"] = {"uid": "logs", "name": "Logs", "type": "loki"}
    with pytest.raises(InvalidInput, match=says):
        pushed(grafana, prometheus, datasource)
    assert grafana.writes == []
