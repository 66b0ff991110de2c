"""Simulations with rules, lifetimes or a history, which go through a `Recommender`."""

import pytest

from evenhand.experiments.request_loop import SimulatedRecommender, play_requests
from evenhand.experiments.simulation import simulate
from evenhand.replay.datasets import DatasetOptions, load_dataset
from evenhand.replay.experiment import Experiment, plan_experiment
from evenhand.replay.traffic import Traffic


def test_without_rules_it_gives_exactly_what_the_compiled_loop_gives():
    dataset, experiment = load_dataset("control"), Experiment(2000, 2, 30, drift=700, flip=0.1)
    traffic = Traffic(dataset, experiment, seed=5)
    stepped = play_requests(SimulatedRecommender("ucb", traffic), traffic)
    compiled = simulate(dataset, "ucb", experiment, seed=5)
    assert stepped.measures.summary() == compiled.measures.summary()
    assert stepped.reward.tolist() == compiled.reward.tolist()
    assert stepped.expected_reward == pytest.approx(compiled.expected_reward)
    assert stepped.expected_row_reward == pytest.approx(compiled.expected_row_reward)


def test_a_user_who_has_seen_every_arm_gets_no_more_rounds():
    control = load_dataset("control")
    run = simulate(control, "ucb", plan_experiment(control, visits=5, max_shows=1, delay=3))
    assert (run.measures.rounds, run.measures.reward) == (4000, 1000)  # each likes one arm of four


def test_a_history_teaches_the_policy_and_stays_out_of_the_measures(tmp_path):
    lines = [f"{user},{item},{5 if item == 7 else 1}" for user in range(10) for item in range(20)]
    (tmp_path / "r.csv").write_text("\n".join(lines))
    dataset = load_dataset(str(tmp_path / "r.csv"), DatasetOptions(items="all", history=0.8))
    measures = simulate(dataset, "popular", plan_experiment(dataset, visits=1)).measures
    assert (measures.rounds, measures.users, measures.accuracy) == (2, 2, 1)


def test_random_rows_of_news_earn_what_the_live_articles_average():
    news = load_dataset("news")
    run = simulate(news, "random", plan_experiment(news, rounds=1000, candidates=100))
    # 3.23 slots' worth of e^-5, raised by quality and taste and lowered by age: about 0.025.
    assert run.measures.rounds == 1000
    assert run.expected_row_reward / 1000 == pytest.approx(0.025, rel=0.25)
