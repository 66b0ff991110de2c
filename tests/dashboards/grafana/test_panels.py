"""What a pushed dashboard shows, from a Prometheus that scrapes at its default of once a minute."""

import pytest

from evenhand.dashboards.grafana.push import push
from evenhand.dashboards.grafana.server import GrafanaClient
from evenhand.dashboards.metrics import (
    OUTCOMES,
    GatewayMetrics,
    QualityCollector,
    WorkerGauges,
    WorkerMetrics,
)
from tests.dashboards.examples import measured
from tests.dashboards.grafana import viewer
from tests.dashboards.grafana.grafana_stand_in import ADMIN, GrafanaStandIn

pytestmark = pytest.mark.servers

NUMERIC_NAMES = ["12e3", "0x1f", "50", "Infinity"]


def scrapes():
    arms = dict(zip(NUMERIC_NAMES, (16, 12, 8, 4), strict=True))
    policies = {
        "personal": measured(plays=arms, segments={"Angers": (30, 20), "Lyon": (10, 5)}),
        "2024": measured(plays=arms, segments={"Angers": (40, 25)}, members={"ucb": 40}),
    }
    monitor = QualityCollector("shop", lambda: policies)
    worker, gateway, scraped = WorkerMetrics("shop"), GatewayMetrics("shop"), viewer.Scrapes(10)
    worker.report(WorkerGauges(partitions=4, lag={"contexts": 5, "rewards": 2}))
    for time in scraped.times:
        worker.decided("personal", 600)
        worker.observe_latency([0.004] * 600)
        worker.observe_reward_delay([20] * 60)
        for outcome in OUTCOMES:
            worker.rewards(outcome, 60)
        for instance, collector in {"m": monitor, "w": worker, "g": gateway}.items():
            scraped.add(time, instance, collector)
    return scraped


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    """Each panel's fields, by its title."""
    with GrafanaStandIn() as grafana, pytest.MonkeyPatch.context() as patch:
        patch.setenv("GRAFANA_TOKEN", ADMIN)
        list(push(GrafanaClient(grafana.url), "http://prometheus:9090", None))
        grafana.shutdown()
    [source] = grafana.datasources.values()
    interval = int(source.get("jsonData", {}).get("timeInterval", "15s").removesuffix("s"))
    boards = [stored["dashboard"] for stored in grafana.dashboards.values()]
    panels = [panel for board in boards for panel in board["panels"] if panel["type"] != "row"]
    with viewer.prometheus(scrapes(), tmp_path_factory.mktemp("prometheus")) as address:
        data = [(panel, viewer.query(address, panel, "shop", interval)) for panel in panels]
    return dict(zip((panel["title"] for panel in panels), viewer.display(data), strict=True))


def test_no_panel_is_empty(shown):
    assert [title for title, fields in shown.items() if not fields] == []
    assert shown["Throughput"]["personal"]["texts"][-1] == "10.00 ops/s"


def test_the_series_of_a_chart_differ_in_colour(shown):
    for title in ("Rewards by outcome", "Lag", "Decision latency", "Accuracy"):
        colours = [field["colour"] for field in shown[title].values()]
        assert len(set(colours)) == len(colours) > 1, title


def test_names_that_read_as_numbers_stay_as_they_are(shown):
    assert shown["Arm shares"]["arm\\policy"]["texts"] == NUMERIC_NAMES
    assert shown["Arm shares"]["personal"]["texts"] == ["40%", "30%", "20%", "10%"]
    assert sorted(shown["Side by side"]["Policy"]["texts"]) == ["2024", "personal"]
    steps = shown["Users at or below each accuracy"]["accuracy\\policy"]["texts"]
    assert steps[:2] == ["0%", "0.500%"]


def test_the_message_of_an_empty_panel_does_not_fill_a_missing_cell(shown):
    chart = shown["Accuracy by segment"]
    cells = dict(zip(chart["segment\\policy"]["texts"], chart["2024"]["texts"], strict=True))
    assert cells == {"city=Angers": "62.5%", "city=Lyon": "–"}
