"""The compose services, run for real under Prometheus, and asked what the dashboards ask."""

import json
import math
import re
import time
import uuid
from urllib.request import Request, urlopen

import pytest

from evenhand.dashboards.grafana.build import dashboards
from evenhand.replay.datasets import is_available
from tests.dashboards.deployment.stack import MAX_WORKERS, Stack
from tests.support import need

BOARDS = dashboards()
PANELS = {p["title"]: p for b in BOARDS.values() for p in b["panels"] if p["type"] != "row"}
PERCENTILES = ("p10", "p25", "p50", "p75", "p90")
# These need a gateway, a shadow, dated arms or a failed segment. `test_panels.py` has them all.
NOT_IN_A_REPLAY = {
    *("Gateway requests", "Gateway responses", "Gateway latency", "Fallbacks"),
    *("Shadows, estimated", "New arms shown", "Age at first show", "Segments that do worst"),
}


@pytest.fixture(scope="module")
def stack(broker, tmp_path_factory):
    stack = Stack(broker, tmp_path_factory.mktemp("stack"))
    yield stack
    stack.stop(*stack.processes)
    assert list((stack.folder / "data").iterdir()) == []  # in a container, it is read-only


def expanded(expression, name):
    """Fill in the variables as Grafana does, with All policies and the shipped scrape interval."""
    values = {"name": name, "policy": ".*", "__rate_interval": "8s", "__range": "300s"}
    return re.sub(r"\$([a-z_]+)", lambda found: values[found[1]], expression)


def latest(stack, name, title, target=0, by="policy"):
    series = stack.query(expanded(PANELS[title]["targets"][target]["expr"], name))
    return {each["metric"].get(by): float(each["value"][1]) for each in series}


def shown(stack, name):
    """Return the figures of the Quality dashboard's tables and graphs, by (policy, figure)."""
    figures = {}
    for title in ("Side by side", "Evidence"):
        headings = PANELS[title]["transformations"][1]["options"]["renameByName"]
        for index, target in enumerate(PANELS[title]["targets"]):
            figures[headings[f"Value #{target['refId']}"]] = latest(stack, name, title, index)
    graphs = {"Accuracy": "Accuracy", "Diversity": "Diversity"}
    graphs |= {rank: f"Users' {rank[1:]}th percentile" for rank in PERCENTILES}
    figures |= {f"{figure} graph": latest(stack, name, title) for figure, title in graphs.items()}
    return {(policy, f): value for f, values in figures.items() for policy, value in values.items()}


def assert_quality_equals(stack, name, summary):
    expected = {}
    for policy, run in summary.items():
        shares = {
            "Accuracy": run["accuracy"],
            "Diversity": run["diversity"],
            **run["user_accuracy"],
        }
        counts = {"Rounds": run["rounds"], "Users": run["users"], "Serving": 1}
        graphs = {f"{figure} graph": value for figure, value in shares.items()}
        expected |= {(policy, f): value for f, value in (shares | counts | graphs).items()}
    try:
        stack.wait(lambda: shown(stack, name) == pytest.approx(expected))
    finally:
        assert shown(stack, name) == pytest.approx(expected)


def offered_names(stack):
    selector = BOARDS["quality"]["templating"]["list"][0]
    expression = re.fullmatch(r"query_result\((.*)\)", selector["query"])[1]
    return [series["metric"]["name"] for series in stack.query(expanded(expression, ""))]


def empty_panels(stack, name, since):
    empty = []
    for title, panel in PANELS.items():
        for target in panel["targets"]:
            series = stack.query(
                expanded(target["expr"], name), None if target["instant"] else since
            )
            points = [point for each in series for point in each.get("values") or [each["value"]]]
            assert all(math.isfinite(float(value)) for _, value in points), title
            empty += [title] * (not points)
    return empty


@pytest.mark.timeout(900)  # a first run compiles the kernels of five policies
def test_every_panel_is_right_through_a_killed_worker_and_switches_of_dataset(stack):
    need(is_available("rsasm") and is_available("movielens"), "needs RS-ASM and MovieLens")
    began = time.time()
    control = {"DATASET": "control", "POLICIES": "linucb portfolio", "SEGMENTS": "group"}

    # 1. Three workers, one of them killed and replaced in the middle of a replay.
    name = stack.up(RATE="2000", **control)
    for replica in range(1, MAX_WORKERS):
        stack.start("worker", replica)
    stack.start_replay(8000)
    stack.wait(lambda: sum(latest(stack, name, "Evidence").values()) > 0)
    assert stack.processes["replay", 0].poll() is None
    stack.stop(("worker", 0))
    stack.start("worker", 0)
    first = stack.summary()
    assert [run["rounds"] for run in first.values()] == [8000, 8000]
    assert_quality_equals(stack, name, first)

    def partitions():
        return sorted(latest(stack, name, "Partitions per worker", by="instance").values())

    stack.wait(lambda: partitions() == [1, 1, 2])
    assert set(empty_panels(stack, name, began)) <= NOT_IN_A_REPLAY
    assert stack.query('up{job="evenhand-worker"} == 0') == []

    # 2. Other datasets, each under a name of its own, which a fresh page shows first.
    lists = {"DATASET": "movielens", "THRESHOLD": "4", "SLOTS": "5", "POLICIES": "thompson"}
    for variables in ({"DATASET": "rsasm"}, lists):
        other = stack.up(RATE="20000", **variables)
        stack.start_replay(3000)
        assert_quality_equals(stack, other, stack.summary())
        stack.wait(lambda: not shown(stack, name))
        assert offered_names(stack)[0] == other
    assert set(offered_names(stack)) == {"control", "rsasm", "movielens-above4-top5"}

    # 3. And back: the figures are as they were, and the service's own endless replay adds to them.
    assert stack.up(**control) == name
    assert_quality_equals(stack, name, first)
    stack.start("replay")
    stack.wait(lambda: min(latest(stack, name, "Evidence").values()) > 8000)
    past = stack.query(expanded(PANELS["Accuracy"]["targets"][0]["expr"], "rsasm"), began)
    assert {series["metric"]["policy"] for series in past} == {"linucb", "sw-linucb", "personal"}


@pytest.mark.parametrize("service", ["gateway", "serve"])
def test_real_traffic_is_learned_from_under_its_own_name(stack, service):
    key = uuid.uuid4().hex
    name = stack.up(service, EVENHAND_NAME=f"shop-{key[:8]}", EVENHAND_API_KEY=key)

    def post(route, **event):
        headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
        url = f"http://127.0.0.1:{stack.ports[service][0]}/v1/{route}"
        with urlopen(Request(url, json.dumps(event).encode(), headers)) as reply:
            return json.loads(reply.read() or "{}")

    def served():
        decision = post("decide", id=uuid.uuid4().hex, user="u7", eligible=["concert", "museum"])
        return not decision.get("fallback") and decision

    page = stack.ports["monitor" if service == "gateway" else service][0]
    with urlopen(f"http://127.0.0.1:{page}") as reply:  # a browser sends no key
        assert reply.headers.get_content_type() == "text/html"
    post("reward", id=stack.wait(served)["id"], reward=1)
    stack.wait(lambda: latest(stack, name, "Accuracy") == {"personal": 1})
    stack.wait(lambda: "reward" in latest(stack, name, "Gateway requests", by="route"))
    stack.wait(
        lambda: [*latest(stack, name, "Partitions per worker", by="instance").values()] == [4]
    )
