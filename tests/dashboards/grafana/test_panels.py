"""What a pushed dashboard shows, from a Prometheus that scrapes at its default of once a minute."""

import numpy as np
import pytest
from msgspec.structs import replace

from evenhand.bandits.metrics.measures import PolicyMeasures
from evenhand.bandits.metrics.off_policy.shadow_estimate import ShadowEstimate
from evenhand.bandits.metrics.off_policy.weighted_sums import Estimate
from evenhand.bandits.metrics.segments import WorstSegment
from evenhand.dashboards.grafana.push import push
from evenhand.dashboards.grafana.server import GrafanaClient
from evenhand.dashboards.metrics import (
    OUTCOMES,
    GatewayMetrics,
    QualityCollector,
    WorkerGauges,
    WorkerMetrics,
)
from evenhand.dashboards.shadow_metrics import ShadowCollector
from tests.dashboards.examples import measured, measures
from tests.dashboards.grafana import viewer
from tests.dashboards.grafana.grafana_stand_in import ADMIN, GrafanaStandIn

pytestmark = pytest.mark.servers

NUMERIC_NAMES = ["12e3", "0x1f", "50", "Infinity"]


def policies():
    """One policy has all that can be shown, and 100,000 arms. The other has only four users."""
    arms = dict(zip(NUMERIC_NAMES, (1600, 1200, 800, 400), strict=True))
    tail = {f"arm {n}": int(n < 6000) for n in range(100_000 - len(arms))}
    cities = {"Angers": (30, 20), "Lyon": (10, 5)}
    large = measures(np.random.default_rng(0).binomial(10, 0.8, 1000) / 10, arms | tail, cities)
    worst = WorstSegment("member = false", "", "", 1200, 60, 0.1, 0.01, (0, 0.02), 0.5, [], [])
    dated = replace(large.catalogue, newest_coverage=0.25, first_show_seconds=90)
    large = replace(large, worst_segments=[worst], catalogue=dated)
    small = measured(plays=arms, segments={"Angers": (40, 25)}, members={"ucb": 40})
    return {"personal": PolicyMeasures(large, large), "2024": small}


def scrapes():
    both = policies()
    monitor = QualityCollector("shop", lambda: both, serving=lambda: ["personal"])
    sound = ShadowEstimate(900, 0.04, Estimate(0.05, 0.03, 0.07), Estimate(0.01, -0.01, 0.03))
    shadows = ShadowCollector(
        "shop", lambda: {"next": sound, "young": ShadowEstimate(3, 0, doubt="?")}
    )
    worker, gateway, scraped = WorkerMetrics("shop"), GatewayMetrics("shop"), viewer.Scrapes(10)
    worker.report(WorkerGauges(partitions=4, lag={"contexts": 5, "rewards": 2}))
    for time in scraped.times:
        worker.decided("personal", 600)
        worker.observe_latency([0.004] * 600)
        worker.observe_reward_delay([20] * 60)
        for outcome in OUTCOMES:
            worker.rewards(outcome, 60)
        for _ in range(60):
            gateway.answered("decide", 200, 0.007)
            gateway.answered("reward", 202, 3)
        gateway.fallbacks += 3
        collectors = {"m": monitor, "m2": monitor, "s": shadows, "w": worker, "g": gateway}
        for instance, collector in collectors.items():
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


def row(fields, policy):
    place = fields["Policy"]["texts"].index(policy)
    return {name: field["texts"][place] for name, field in fields.items() if name != "Policy"}


def test_no_panel_is_empty(shown):
    assert [title for title, fields in shown.items() if not fields] == []
    assert shown["Throughput"]["personal"]["texts"][-1] == "10.00 ops/s"


def test_the_series_of_a_chart_differ_in_colour(shown):
    for title in ("Rewards by outcome", "Lag", "Decision latency", "Accuracy"):
        colours = [field["colour"] for field in shown[title].values()]
        assert len(set(colours)) == len(colours) > 1, title


def test_names_that_read_as_numbers_stay_as_they_are(shown):
    assert shown["Arm shares"]["arm\\policy"]["texts"] == NUMERIC_NAMES
    assert shown["Arm shares"]["personal"]["texts"] == ["16%", "12%", "8%", "4%"]
    assert sorted(shown["Side by side"]["Policy"]["texts"]) == ["2024", "personal"]
    steps = shown["Users at or below each accuracy"]["accuracy\\policy"]["texts"]
    assert steps[:2] == ["0%", "0.500%"]


def test_the_message_of_an_empty_panel_does_not_fill_a_missing_cell(shown):
    chart = shown["Accuracy by segment"]
    cells = dict(zip(chart["segment\\policy"]["texts"], chart["2024"]["texts"], strict=True))
    assert cells == {"city=Angers": "62.5%", "city=Lyon": "–", "city=(other)": "–"}


def test_an_estimate_has_its_interval_or_says_that_there_is_too_little(shown):
    table = shown["Users' true accuracy, estimated"]
    figures = {
        name: float(text.rstrip("%").replace(",", ""))
        for name, text in row(table, "personal").items()
    }
    assert figures["p10 from"] <= figures["p10"] <= figures["p10 to"]
    assert figures["p50 from"] <= 80 <= figures["p50 to"]
    assert list(row(table, "2024").values()) == ["4", *["Too little to tell"] * 9]
    shadow = row(shown["Shadows, estimated"], "next")
    assert list(shadow.values()) == ["900", "4.0%", "5.0%", "3.0%", "7.0%"]
    assert row(shown["Shadows, estimated"], "young")["Estimate"] == "Too little to tell"


def test_no_winner_is_marked_on_four_users_and_a_retired_policy_says_so(shown):
    many, few = (row(shown["Fair comparison"], policy) for policy in ("personal", "2024"))
    assert [many["Best accuracy"], many["Fewest unserved"], many["Unserved"]] == [
        "No",
        "No",
        "0.0%",
    ]
    assert [few["Unserved"], few["Judged"]] == ["Too little to tell", "4"]
    assert [row(shown["Evidence"], p)["Serving"] for p in ("personal", "2024")] == ["Yes", "No"]
    worst = row(shown["Segments that do worst"], "personal")
    assert list(worst.values()) == ["member = false", "1.0%", "0.0%", "2.0%", "1,200"]


def test_the_catalogue_and_the_gateway(shown):
    def latest(title, series):
        return shown[title][series]["texts"][-1]

    assert latest("Live arms", "live") == "100 K"
    assert latest("Coverage", "personal") == "6.00%"
    assert latest("Age at first show", "personal") == "1.50 mins"
    assert latest("Fallbacks", "fallbacks") == "5%"
    assert latest("Gateway latency", "p50") == "7.50 ms"  # rewards' slow answers are left out
