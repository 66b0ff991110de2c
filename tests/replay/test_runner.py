"""Replays with rules and a changing catalogue, on real Kafka."""

from collections import Counter

from msgspec.structs import replace

from evenhand.operations.audit.checks import audit
from evenhand.replay.datasets import load_dataset
from evenhand.replay.experiment import plan_experiment
from evenhand.replay.producer import TrafficConfig
from evenhand.replay.runner import ReplayResult, run_replay


def start(system, *oracle, policy="random"):
    system.set(policy=policy, partitions=2)
    system.start("worker")
    system.start("oracle", *oracle)


def test_news_brings_each_article_in_time_and_a_second_replay_goes_on_from_the_first(system):
    start(system, "news")
    news, outcome = load_dataset("news"), ReplayResult()
    traffic = TrafficConfig([], plan_experiment(news, rounds=1200, candidates=20))
    for _ in range(2):
        run_replay(replace(system.settings, patience=120), news, traffic, outcome, lambda: None)
    assert outcome.measures["random"].rounds == 2400

    schedule, decisions = news.schedule, system.events("decisions")
    assert len({decision["meta"][0] for decision in decisions}) == 2400
    for decision in decisions:
        oldest = schedule.oldest_live(schedule.time_of_round(decision["meta"][0]))
        assert len(decision["arms"]) == 5 and set(decision["arms"]) <= set(decision["eligible"])
        assert all(oldest <= int(arm) < oldest + schedule.live for arm in decision["arms"])
    arms = system.covered().catalogue.arms
    assert "0" not in arms.row_of and "3070" in arms.row_of and not arms.implicit
    assert audit(system.settings).verdict == "agrees"


def test_each_policy_has_its_own_shows_and_empty_rows_do_not_hold_up_a_replay(system, tmp_path):
    ratings = tmp_path / "ratings.csv"
    ratings.write_text("user,item,rating\nann,tea,5\nann,jam,1\nbob,tea,1\nbob,jam,5\n")
    start(system, ratings, policy="one=random two=random")
    summaries = system.replay(ratings, "--visits", 5, "--max-shows", 1)
    assert {label: each["rounds"] for label, each in summaries.items()} == {"one": 4, "two": 4}
    assert Counter(len(each["arms"]) for each in system.events("decisions")) == {1: 8, 0: 12}
