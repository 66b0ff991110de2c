"""Ties, exploration and lists, which are the same over every policy."""

from collections import Counter

import pytest

from evenhand import Recommender

ARMS = ["a", "b", "c"]


def learned(recommender, position):
    """Return one position's plays and reward sum by arm, for the arms that it has played."""
    plays, rewards = (
        recommender._model.derived[f"{position}.means.{name}.total"]
        for name in ("plays", "rewards")
    )
    return {arm: (plays[i], rewards[i]) for i, arm in enumerate(ARMS) if plays[i]}


@pytest.mark.parametrize(
    "policy", ["random", "ucb", "linucb", "epsilon-greedy", "kl-ucb", "exp3", "sw-ucb"]
)
def test_three_fresh_arms_are_each_chosen_a_third_of_the_time(policy):
    recommender = Recommender(policy, ARMS, 1)
    decisions = [recommender.decide() for _ in range(1500)]
    assert [d.propensities[0] for d in decisions] == pytest.approx([1 / 3] * 1500)
    counts = Counter(decision.arms[0] for decision in decisions)
    assert [counts[arm] for arm in ARMS] == pytest.approx([500] * 3, abs=73)  # 4 deviations


def test_a_fresh_sw_linucb_also_gives_each_a_third():
    recommender = Recommender("sw-linucb", ARMS, 1)
    assert [recommender.decide().propensities[0] for _ in range(9)] == pytest.approx([1 / 3] * 9)


@pytest.mark.parametrize("kind", ["ranked", "independent"])
def test_a_lists_propensities_are_how_often_it_is_shown(kind):
    recommender = Recommender(f"ucb:c=0,explore=0.3,list={kind}", ARMS, 1)
    for _ in range(60):
        decision = recommender.decide(slots=2)
        recommender.reward(decision.id, {arm: 0.9 - 0.4 * ARMS.index(arm) for arm in decision.arms})
    decisions = [recommender.decide(slots=2) for _ in range(4000)]
    counts = Counter((*d.arms, d.propensities[0] * d.propensities[1]) for d in decisions)
    assert len(counts) == 6
    for (_, _, chance), count in counts.items():
        assert count == pytest.approx(4000 * chance, abs=4 * (4000 * chance) ** 0.5)


def test_an_independent_list_rewards_every_click():
    recommender = Recommender("ucb:list=independent", ARMS, 1)
    decision = recommender.decide(slots=2)
    recommender.reward(decision.id, dict.fromkeys(decision.arms, 1))
    assert [learned(recommender, place) for place in (0, 1)] == [
        {arm: (1, 1)} for arm in decision.arms
    ]


def test_a_ranked_list_rewards_only_the_first_click():
    recommender = Recommender("ucb:list=ranked", ARMS, 1)
    for _ in range(20):
        decision = recommender.decide(slots=2)
        recommender.reward(decision.id, dict.fromkeys(decision.arms, 1))
    totals = [sum(earned for _, earned in learned(recommender, place).values()) for place in (0, 1)]
    assert totals == [20, 0]


def test_a_ranked_pick_that_was_shown_higher_up_scores_nothing():
    outcomes = set()
    for seed in range(20):
        recommender = Recommender("ucb:list=ranked", ARMS, seed)
        decision = recommender.decide(slots=2)
        top, below = decision.arms
        recommender.reward(decision.id, {top: 0, below: 1})
        counts = learned(recommender, 1)
        assert counts in ({top: (1, 0)}, {below: (1, 1)})
        outcomes.add(top in counts)
    assert outcomes == {True, False}
