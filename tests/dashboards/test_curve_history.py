import msgspec
import numpy as np

from evenhand.bandits.metrics.measures import PolicyMeasures
from evenhand.dashboards.live_page import CurveHistory, live_data
from tests.dashboards.examples import measures

GOOD, BAD = measures([1, 1]), measures([0, 0])


def at(rounds, recent=GOOD):
    return {"a": PolicyMeasures(msgspec.structs.replace(GOOD, rounds=rounds), recent)}


def curve(history, policy_measures, span):
    data = msgspec.json.decode(live_data("shop", policy_measures, history, 0, {}))
    return np.array(data["policies"][0][span]["curve"], dtype=float)


def test_a_long_run_keeps_its_whole_curve_evenly_in_bounded_memory():
    history = CurveHistory()
    for second in range(1, 20_001):
        history.record(second, at(100 * second))
    rounds = curve(history, at(2_000_000), "lifetime")[:, 0]
    assert rounds[0] < 2_000_000 / 30 and rounds[-1] == 2_000_000
    assert 200 < len(rounds) < 250
    assert np.diff(rounds).max() < 2_000_000 / 100
    assert len(curve(history, at(2_000_000), "recent")) <= 301


def test_a_curve_leaves_out_what_rests_on_a_handful_of_rounds_or_users():
    history = CurveHistory()
    for second, (rounds, judged) in enumerate([(1, 0), (500, 1), (5000, 400), (10_000, 800)]):
        now = msgspec.structs.replace(GOOD, rounds=rounds, judged_users=judged)
        history.record(second, policy_measures := {"a": PolicyMeasures(now, GOOD)})
    rounds, _, _, unserved, _ = curve(history, policy_measures, "lifetime").T
    assert list(rounds) == [500, 5000, 10_000]
    assert list(np.isnan(unserved)) == [True, False, False]


def test_workers_that_report_seldom_are_not_stale_in_between():
    def is_stale(age, interval):
        return msgspec.json.decode(live_data("shop", {}, CurveHistory(), age, {}, interval))[
            "stale"
        ]

    assert [is_stale(25, 1), is_stale(25, 30), is_stale(45, 30)] == [True, False, True]


def test_a_collapse_after_a_long_run_fills_a_fair_part_of_the_recent_curve():
    history = CurveHistory()
    for second in range(10_000):
        policy_measures = at(1 + second, GOOD if second < 9820 else BAD)
        history.record(second, policy_measures)
    accuracy = curve(history, policy_measures, "recent")[:, 1]
    assert 0.15 < np.mean(accuracy == 0) < 0.25  # three minutes of fifteen


def test_idle_time_does_not_wear_away_the_curve_of_a_finished_run():
    history = CurveHistory()
    for second in range(1, 5000):
        history.record(second, at(min(second, 20)))
    assert list(curve(history, at(20), "lifetime")[:, 0]) == list(range(1, 21))


def test_a_reset_name_starts_a_new_curve():
    history = CurveHistory()
    for second, rounds in enumerate([100, 200, 5, 10]):
        history.record(second, at(rounds))
    assert list(curve(history, at(10), "lifetime")[:, 0]) == [5, 10]
