import msgspec
import numpy as np

from evenhand.bandits.metrics.measures import PolicyMeasures, UnservedRule
from evenhand.bandits.metrics.requests import RequestCounts
from evenhand.dashboards.live_history import CurveHistory, RecentRequests
from evenhand.dashboards.live_page import LivePage, SystemReport
from tests.dashboards.examples import measures

GOOD, BAD = measures([1, 1]), measures([0, 0])


def at(rounds, recent=GOOD):
    return PolicyMeasures(msgspec.structs.replace(GOOD, rounds=rounds), recent)


def curves(moments):
    """Record a policy's measures, one a second, and return its lifetime and its recent curve."""
    history = CurveHistory(UnservedRule())
    for second, measured in enumerate(moments):
        periods = history.record(second, {"a": measured})
    return [np.array(period.curves["a"], dtype=float) for period in periods]


def test_a_long_run_keeps_its_whole_curve_evenly_in_bounded_memory():
    lifetime, recent = curves(at(100 * second) for second in range(1, 4001))
    rounds = lifetime[:, 0]
    assert rounds[0] < 400_000 / 30 and rounds[-1] == 400_000
    assert 200 < len(rounds) < 250
    assert np.diff(rounds).max() < 400_000 / 100
    assert len(recent) <= 301


def test_a_curve_leaves_out_what_rests_on_a_handful_of_rounds_or_users():
    def with_judged(rounds, users):
        cells = measures([1] * users).user_cells if users else []
        counted = msgspec.structs.replace(GOOD, rounds=rounds, reward=rounds, user_cells=cells)
        return PolicyMeasures(counted, GOOD)

    steps = [(1, 0), (500, 5), (1000, 35), (5000, 400), (10_000, 2000)]
    lifetime, _ = curves(with_judged(*step) for step in steps)
    rounds, _, _, unserved, _ = lifetime.T
    assert list(rounds) == [500, 1000, 5000, 10_000]
    assert list(np.isnan(unserved)) == [True, True, False, False]


def test_workers_that_report_seldom_are_not_stale_in_between_but_a_stuck_monitor_is():
    def is_stale(age, interval, now=0):
        page = LivePage("shop", UnservedRule(), interval, 300)
        page.update(0, SystemReport(age=age))
        return msgspec.json.decode(page.data(now))["is_stale"]

    assert [is_stale(25, 1), is_stale(25, 30), is_stale(45, 30)] == [True, False, True]
    assert is_stale(0, 1, now=25)


def test_a_collapse_after_a_long_run_fills_a_fair_part_of_the_recent_curve():
    _, recent = curves(at(1 + second, GOOD if second < 1820 else BAD) for second in range(2000))
    assert 0.15 < np.mean(recent[:, 1] == 0) < 0.25  # three minutes of fifteen


def test_idle_time_does_not_wear_away_the_curves_of_a_finished_run():
    lifetime, recent = curves(at(min(second, 20)) for second in range(1, 1500))
    assert list(lifetime[:, 0]) == list(range(1, 21))
    assert list(recent[:, 0]) == [*range(0, 19, 3), 19]


def test_a_reset_name_starts_a_new_curve():
    lifetime, _ = curves(map(at, [100, 200, 5, 10]))
    assert list(lifetime[:, 0]) == [5, 10]


def test_recent_requests_are_those_just_before_the_latest():
    recent = RecentRequests(100)

    def count(second, decisions):
        totals = RequestCounts()
        totals.latencies[0] = decisions
        return recent.record(second, totals).decisions

    busy = [count(second, 5000 + second) for second in range(1000)]
    assert busy[:3] == [0, 1, 2] and 95 <= min(busy[200:]) <= max(busy) <= 101
    assert count(9000, 5999) == busy[-1]
    assert count(9001, 6000) == 1
    assert [count(9002, 3), count(9003, 4)] == [0, 1]  # after a reset
