import json
import math

import numpy as np
import pytest

from evenhand import InvalidInput
from evenhand.operations.ab_test import wording
from evenhand.operations.ab_test.lift import EarningRounds, SettledLog, measure_lift
from evenhand.operations.ab_test.report import write_report
from tests.operations.shop import command

DAY = 86_400


def orders(draws, first_user, worth, days=(0, 14), users=2000):
    """Users differ in how often they come and how often they buy. A round earns 0.1·worth."""
    visits, keenness = draws.geometric(0.3, users), draws.beta(1, 9, users)
    units = np.repeat(np.arange(users), visits)
    paid = (draws.random(len(units)) < keenness[units]) * draws.gamma(4, worth / 4, len(units))
    return EarningRounds(draws.uniform(*days, len(units)) * DAY, units + first_user, paid)


def split(seed, worth=20, settled_until=math.inf, **options):
    draws = np.random.default_rng(seed)
    rounds = {"old": orders(draws, 0, 20), "new": orders(draws, 2000, worth, **options)}
    return SettledLog(rounds, -math.inf, settled_until)


def test_both_intervals_hold_the_true_lift_and_agree_on_the_winner():
    absolute = relative = 0
    for seed in range(400):
        [found] = measure_lift("shop", split(seed, worth=24), None, None).comparisons
        absolute += found.interval[0] < 0.4 < found.interval[1]
        relative += found.relative_interval[0] < 0.2 < found.relative_interval[1]
        assert (found.interval[0] > 0) == (found.relative_interval[0] > 0)
    assert 367 <= absolute <= 393 and 367 <= relative <= 393  # 380, within three standard errors


def test_looking_daily_finds_false_winners_unless_the_looks_are_declared():
    def has_winner(log, looks):
        lifts = (measure_lift("shop", log, None, day * DAY, looks) for day in range(1, 15))
        intervals = [lift.comparisons[0].interval for lift in lifts]
        return any(each and not each[0] <= 0 <= each[1] for each in intervals)

    logs = [split(seed) for seed in range(100)]
    assert sum(has_winner(log, 14) for log in logs) <= 5 < 12 <= sum(has_winner(e, 1) for e in logs)


def test_the_span_is_where_both_served_and_all_has_settled():
    lift = measure_lift("shop", split(0, days=(7, 20), settled_until=10 * DAY), DAY, None)
    assert (lift.since / DAY, lift.until / DAY) == pytest.approx((7, 10), abs=0.01)
    assert lift.policies["old"].rounds == pytest.approx(2000 / 0.3 * 3 / 14, rel=0.1)
    assert "still awaits its reward" in lift.notes[0]
    with pytest.raises(InvalidInput, match="no time in that span"):
        measure_lift("shop", split(0, days=(7, 20)), None, 6 * DAY)


def test_a_baseline_that_earns_nothing_has_no_relative_lift():
    log = split(0)
    log.rounds["old"].rewards[:] = 0
    lift = measure_lift("shop", log, None, None)
    assert wording.verdict(lift, lift.comparisons[0]).startswith("new earned more than old: +")
    assert lift.comparisons[0].relative is lift.comparisons[0].relative_interval is None


def test_the_report_opens_with_the_verdict_and_keeps_a_label_as_text(tmp_path):
    log = split(0, worth=30)
    log.rounds["<b>new</b>"] = log.rounds.pop("new")
    write_report(tmp_path / "report.html", measure_lift("shop", log, None, None), log.rounds)
    page = (tmp_path / "report.html").read_text()
    assert page.index("&lt;b&gt;new&lt;/b&gt; earned more than old") < page.index("trained models")
    assert "<b>" not in page and "--looks" in page


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        (["--since", "yesterday"], "--since takes a time such as"),
        (["--since", "2026-03-02", "--until", "2026-03-01"], "must come before"),
        (["--timezone", "Mars"], "--timezone takes"),
        (["--report", "result.png"], "an .html file"),
    ],
)
def test_a_bad_flag_is_named_before_kafka_is_asked(flags, problem):
    with pytest.raises(InvalidInput, match=problem):
        command(type("NoSystem", (), {"env": {}}), "compare", *flags)


def test_the_command_counts_whole_rows_in_the_callers_units_within_the_dates(system):
    def send(name, worth):
        events = [
            ({"id": name, "user": f"{label}-{number}"}, label)
            for number in range(50)
            for label in worth
        ]
        paid = [ids | {"rewards": {"tea": worth[label], "jam": 5}} for ids, label in events]
        system.send("rewards", *paid)
        contexts = [ids | {"policy": label, "slots": 2} for ids, label in events]
        return system.send("contexts", *contexts)[0].timestamp / 1000

    system.set(policy="old=random new=random", arms="tea,jam", reward_range="0,500", partitions=2)
    system.start("worker").ready()
    send("before the test", {"old": 300, "new": 0})
    start = send("during", {"old": 15, "new": 25})
    send("after", {"old": 15, "new": 25})
    system.drained()
    lift = json.loads(command(system, "compare", "--since", start - 0.001, "--json").stdout)
    assert lift["policies"]["old"]["reward_per_round"] == pytest.approx(20)
    [found] = lift["comparisons"]
    assert (found["difference"], found["relative"]) == pytest.approx((10, 0.5))
    said = command(system, "compare", "--policy", "new", "--policy", "old").stdout
    assert "old earned more than new" in said and "compares these trained models" in said
    with pytest.raises(InvalidInput, match="needs two policies"):
        command(system, "compare", "--policy", "new")
