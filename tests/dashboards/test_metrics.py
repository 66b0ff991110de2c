import re
import subprocess
from pathlib import Path
from shutil import which

import numpy as np
import prometheus_client
import pytest
from prometheus_client import CollectorRegistry, generate_latest

from evenhand.dashboards.leading_arms import MAX_NAMED_ARMS
from evenhand.dashboards.metrics import (
    OUTCOMES,
    GatewayMetrics,
    QualityCollector,
    WorkerGauges,
    WorkerMetrics,
)
from evenhand.dashboards.shadow_metrics import ShadowCollector
from tests.dashboards.examples import measured, measures
from tests.support import need

DOCS = Path(__file__).parents[2] / "docs" / "dashboards.md"


def quality(**policy_measures):
    registry = CollectorRegistry()
    registry.register(QualityCollector("shop", lambda: policy_measures))
    return registry


def value(registry, metric, **labels):
    return registry.get_sample_value(f"evenhand_{metric}", {"name": "shop", **labels})


def samples(registry, metric=""):
    every = [sample for family in registry.collect() for sample in family.samples]
    return [sample for sample in every if sample.name.startswith(f"evenhand_{metric}")]


def test_quality_figures_are_those_of_the_measures():
    cities = {"Angers": (30, 24), "Paris": (10, 1)}
    registry = quality(a=measured([0, 0.5, 1, 1], segments=cities, members={"linucb": 40}))
    expected = [
        ("rounds_total", {}, 40),
        ("reward_total", {}, 25),
        ("accuracy", {}, 0.625),
        ("diversity", {}, 0.8),
        ("users", {}, 4),
        ("judged_users", {}, 4),
        ("unserved_share", {}, 0.25),
        ("user_accuracy", {"percentile": "10"}, 0),
        ("user_accuracy", {"percentile": "50"}, 0.5),
        ("users_at_or_below", {"accuracy": "0"}, 1),
        ("users_at_or_below", {"accuracy": "0.45"}, 1),
        ("users_at_or_below", {"accuracy": "0.5"}, 2),
        ("users_at_or_below", {"accuracy": "1"}, 4),
        ("arm_plays", {"arm": "museum"}, 16),
        ("segment_accuracy", {"feature": "city", "value": "Paris"}, 0.1),
        ("segment_rounds", {"feature": "city", "value": "Angers"}, 30),
        ("member_rounds", {"member": "linucb"}, 40),
    ]
    for metric, labels, figure in expected:
        assert value(registry, metric, policy="a", **labels) == pytest.approx(figure), metric


def test_a_recent_collapse_shows_beside_a_good_lifetime():
    collapsed = measures([0, 0, 0, 1], plays={"concert": 40, "museum": 0})
    registry = quality(a=measured([1] * 1000, recent=collapsed))
    assert value(registry, "accuracy", policy="a") == 1
    assert value(registry, "recent_accuracy", policy="a") == 0.25
    assert value(registry, "recent_diversity", policy="a") == 0
    assert value(registry, "recent_unserved_share", policy="a") == 0.75
    assert value(registry, "recent_user_accuracy", policy="a", percentile="75") == 0


def test_an_idle_span_reports_no_accuracy_rather_than_zero():
    registry = quality(a=measured(recent=measures([])))
    assert [sample.name for sample in samples(registry, "recent_")] == ["evenhand_recent_rounds"]


def test_ten_thousand_arms_make_few_series_now_and_over_time():
    generator = np.random.default_rng(0)
    named = set()
    for _ in range(20):
        plays = {f"arm {i}": int(n) for i, n in enumerate(generator.poisson(3, 10_000))}
        plays |= {"hit": 5000, "(other)": 4000}
        arms = samples(quality(a=measured(plays=plays)), "recent_arm_plays")
        assert sum(arm.value for arm in arms) == sum(plays.values())
        named |= {arm.labels["arm"] for arm in arms}
    assert named == {"hit", "(other)"}
    popular = {f"arm {i}": 10_000 // (1 + i) for i in range(10_000)}
    assert len(samples(quality(a=measured(plays=popular)), "arm_plays")) <= MAX_NAMED_ARMS + 1


@pytest.mark.parametrize("batch", [1, 7, 5000])
def test_a_histogram_filled_in_bulk_equals_the_librarys(batch):
    seconds = [0.005, 1.0, 1e6, *np.random.default_rng(0).lognormal(-4, 3, 4997)]
    worker = WorkerMetrics("shop")
    for start in range(0, len(seconds), batch):
        worker.observe_latency(seconds[start : start + batch])
    ours = samples(worker.registry, "decision_latency")
    bounds = [sample.labels["le"] for sample in ours if "le" in sample.labels]
    plain = prometheus_client.Histogram("plain", "", buckets=bounds, registry=None)
    for duration in seconds:
        plain.observe(duration)
    theirs = [s.value for s in plain.collect()[0].samples if not s.name.endswith("created")]
    assert [sample.value for sample in ours] == pytest.approx(theirs)


@pytest.mark.parametrize("count", [1, 100])
def test_clock_skew_counts_as_no_delay(count):
    worker = WorkerMetrics("shop")
    worker.observe_reward_delay([-2.0] * count)
    assert value(worker.registry, "reward_delay_seconds_sum") == 0
    assert value(worker.registry, "reward_delay_seconds_bucket", le="0.001") == count


def test_a_workers_counters_add_and_its_gauges_replace():
    worker = WorkerMetrics("shop")
    assert {value(worker.registry, "reward_outcomes_total", outcome=o) for o in OUTCOMES} == {0}
    for lag in (9, 4):
        worker.decided("a", 3)
        worker.rewards("late", 2)
        worker.rejected("id", 1)
        worker.report(WorkerGauges(partitions=8, lag={"contexts": lag}))
    assert value(worker.registry, "decisions_total", policy="a") == 6
    assert value(worker.registry, "reward_outcomes_total", outcome="late") == 4
    assert value(worker.registry, "rejections_total", reason="id") == 2
    assert value(worker.registry, "lag", topic="contexts") == 4


def roles():
    gateway = GatewayMetrics("shop")
    gateway.answered("decide", 200, 0.01)
    awkward = measured(plays={'a "b"\n\\': 40, "é": 1})
    monitor = quality(a=awkward)
    monitor.register(ShadowCollector("shop", dict))
    return {
        "the monitor": monitor,
        "each worker": WorkerMetrics("shop").registry,
        "each gateway": gateway.registry,
    }


@pytest.mark.parametrize("role", roles())
def test_a_role_serves_the_metrics_that_the_docs_list_and_no_others(role):
    section = DOCS.read_text().split(f"### From {role}")[1].split("\n#")[0]
    listed = set(re.findall(r"\w+", " ".join(re.findall(r"(?m)^\| (`.*?) \|", section))))
    if role == "the monitor":
        since_start = r".*_total|member_rounds|serving|first_show_seconds|(worst|shadow)_.*"
        gauges = {metric for metric in listed if not re.fullmatch(since_start, metric)}
        listed |= {f"recent_{metric}" for metric in (*gauges, "rounds")}
    text = generate_latest(roles()[role]).decode()
    assert set(re.findall(r"# TYPE evenhand_(\w+)", text)) == listed


@pytest.mark.parametrize("served", [*zip(roles()), ("the monitor", "each worker")], ids=str)
def test_promtool_accepts_the_roles_metrics_alone_and_side_by_side(served):
    text = b"".join(generate_latest(roles()[role]) for role in served)
    promtool = need(which("promtool"), "promtool is not installed")
    result = subprocess.run([promtool, "check", "metrics"], input=text, capture_output=True)
    assert result.returncode == 0, result.stderr


def test_compared_policies_share_a_threshold_and_only_a_clear_one_leads():
    good, bad = measured([0] * 10 + [0.9] * 90), measured([0.05] * 100)
    registry = quality(good=good, bad=bad)
    assert value(registry, "unserved_share", policy="bad") == 0  # as released: by its own accuracy
    assert value(registry, "compared_unserved_share", policy="bad") == 1
    assert value(registry, "compared_unserved_share", policy="good") == 0.1
    for measure in ("accuracy", "unserved"):
        assert [value(registry, "leader", policy=p, measure=measure) for p in ("good", "bad")] == [
            1,
            0,
        ]
    assert not any(sample.value for sample in samples(quality(a=good, b=good), "leader"))


def test_an_estimate_lies_in_its_interval_and_is_absent_with_too_little_to_tell():
    registry = quality(many=measured([0.2, 0.5, 0.8] * 100), few=measured())
    low, middle, high = (
        value(registry, f"estimated_user_accuracy{end}", policy="many", percentile="50")
        for end in ("_low", "", "_high")
    )
    assert low < middle < high and middle == pytest.approx(0.5, abs=0.05)
    assert {sample.labels["policy"] for sample in samples(registry, "estimated")} == {"many"}
