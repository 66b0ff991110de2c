"""What `collaborative` adds to the contract: users, features, age, position, scale and time."""

import numpy as np
import pytest

from evenhand import Recommender
from evenhand.bandits.policies.components.collaborative.algebra import factorise, solve

DAY = 86_400
ARMS = [f"{shelf}{number}" for shelf in "ab" for number in range(20)]


def history(users=200, seed=0):
    """Each user takes five arms, all from one shelf. No feature says so."""
    draws = np.random.default_rng(seed)
    return [
        (f"u{user}", f"{'ab'[user % 2]}{number}")
        for user in range(users)
        for number in draws.choice(20, 5, replace=False)
    ]


def best_shelves(recommender, user):
    scores = recommender.scores(user)
    return "".join(arm[0] for arm in sorted(scores, key=scores.get)[-10:])


def serve(recommender, rates, rounds, draws, worth=1.0):
    arms = []
    for luck in draws.random(rounds):
        decision = recommender.decide()
        arms.append(int(decision.arms[0]))
        recommender.reward(decision.id, worth * (luck < rates[arms[-1]]))
    return arms


def test_the_solver_agrees_with_numpy():
    draws = np.random.default_rng(0)
    root, vector = draws.normal(size=(6, 6)), draws.normal(size=6)
    matrix = root @ root.T + np.eye(6)
    expected = np.linalg.solve(matrix, vector)
    factorise(matrix, 6)
    solve(matrix, vector, 6)
    assert vector == pytest.approx(expected)


def test_a_history_serves_its_users_on_the_first_day():
    recommender = Recommender("collaborative", ARMS, 0, max_shows=1)
    recommender.import_interactions(history())
    for user, shelf in ("u0", "a"), ("u1", "b"):
        row = recommender.decide(user, slots=5).arms
        assert {arm[0] for arm in row} == {shelf}
        assert not {(user, arm) for arm in row} & set(history())


def test_misses_move_a_new_user_to_another_kind_of_arm():
    recommender = Recommender("collaborative", ARMS, 0)
    recommender.import_interactions(history())
    for user, shelf in ("x", "a"), ("y", "b"):
        decision = recommender.decide(user, eligible=[f"{shelf}{n}" for n in range(6)], slots=6)
        recommender.reward(decision.id, dict.fromkeys(decision.arms, 0))
    assert (best_shelves(recommender, "x"), best_shelves(recommender, "y")) == ("b" * 10, "a" * 10)


def test_interactions_that_come_one_by_one_teach_tastes_too():
    recommender = Recommender("collaborative", ARMS, 0)
    for user, arm in history(1500):
        recommender.observe(user, arm)
    assert best_shelves(recommender, "u0").count("a") >= 9
    assert best_shelves(recommender, "u1").count("b") >= 9


def test_a_forgotten_user_is_served_as_a_stranger():
    recommender = Recommender("collaborative", {arm: {"shelf": arm[0]} for arm in ARMS}, 0)
    recommender.import_interactions(history())
    assert recommender.scores("u0") != recommender.scores("stranger")
    recommender.forget("u0")
    assert recommender.scores("u0") == recommender.scores("stranger")


def test_a_new_arm_starts_from_arms_with_a_similar_embedding():
    draws = np.random.default_rng(0)
    centres = dict(zip("ab", draws.normal(size=(2, 64)) / 8, strict=True))

    def described(arms):
        return {arm: {"text": centres[arm[0]] + draws.normal(size=64) / 32} for arm in arms}

    recommender = Recommender("collaborative:explore=0.5", described(ARMS), 0)
    for shelf in "ab" * 300:
        decision = recommender.decide(None, {"likes": shelf})
        recommender.reward(decision.id, decision.arms[0][0] == shelf)
    recommender.add_arms(described(["a-new", "b-new"]))
    for shelf, other in "ab", "ba":
        scores = recommender.scores(None, {"likes": shelf})
        assert scores[f"{shelf}-new"] > 2 * scores[f"{other}-new"]


def test_age_is_learned_from_pinned_rows_and_the_position_is_not_held_against_an_arm():
    recommender, draws = Recommender("collaborative", seed=0), np.random.default_rng(0)
    for day in range(20, 320):
        recommender.add_arms([f"old{day}"], published=(day - 10) * DAY)
        recommender.add_arms([f"top{day}", f"low{day}"], published=day * DAY)
        for row in ([f"top{day}", f"low{day}"], [f"old{day}"]) * 3:
            decision = recommender.decide(pinned=row, slots=len(row), time=day * DAY)
            rates = {"top": 0.6, "low": 0.2, "old": 0.1}
            recommender.reward(decision.id, {arm: draws.random() < rates[arm[:3]] for arm in row})
    recommender.add_arms(["fresh"], published=319 * DAY)
    recommender.add_arms(["stale"], published=309 * DAY)
    scores = recommender.scores()
    assert scores["fresh"] > 2 * scores["stale"]
    top, low = (np.mean([scores[f"{p}{day}"] for day in range(300, 320)]) for p in ("top", "low"))
    assert low == pytest.approx(top, rel=0.2)  # their click rates differ threefold


def test_every_slot_logs_how_often_its_arm_is_drawn_and_any_arm_can_be():
    recommender = Recommender("collaborative:explore=0.2", range(4), 0)
    serve(recommender, [0.01, 0.02, 0.03, 0.04], 2000, np.random.default_rng(0))
    weights = np.zeros((4, 4))
    for _ in range(20_000):
        decision = recommender.decide(slots=2)
        weights[tuple(map(int, decision.arms))] += 1 / np.prod(decision.propensities) / 20_000
    # The rarest row has a chance of 1 in 300, so a standard error is at most 0.13.
    assert weights == pytest.approx(1 - np.eye(4), abs=0.45)


def test_pending_plays_shrink_the_bonus_until_they_settle():
    recommender = Recommender("collaborative", ["a", "b"], 0)
    before = recommender.scores()
    for _ in range(50):
        recommender.decide(eligible=["a"])
    after = recommender.scores()
    assert after["a"] < before["a"] == pytest.approx(before["b"]) == after["b"]


def test_the_scale_of_the_rewards_changes_no_choice():
    runs = [
        serve(
            Recommender("collaborative", range(5), 0, reward_range=(0, top)),
            np.linspace(0.02, 0.1, 5),
            2000,
            np.random.default_rng(0),
            worth=16,
        )
        for top in (64, 1024)
    ]
    assert np.mean(np.equal(*runs)) > 0.95


def test_an_arm_that_was_left_aside_is_found_again_once_it_pays():
    recommender, draws = Recommender("collaborative", range(3), 0), np.random.default_rng(0)
    assert serve(recommender, [0.1, 0.5, 0.3], 10_000, draws)[-1000:].count(0) < 100
    assert serve(recommender, [0.9, 0.5, 0.3], 10_000, draws)[-1000:].count(0) > 800


def test_one_user_cannot_push_an_arm_on_the_others():
    recommender, draws = Recommender("collaborative", range(5), 0), np.random.default_rng(0)
    rates = np.linspace(0.02, 0.2, 5)
    serve(recommender, rates, 5000, draws)
    for _ in range(1500):
        recommender.reward(recommender.decide("bot", eligible=[0]).id, 1)
    assert serve(recommender, rates, 600, draws).count(0) < 30
