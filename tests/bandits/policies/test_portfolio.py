from copy import deepcopy

import numpy as np
import pytest

from evenhand import Recommender
from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.metrics.arm_use import diversity
from evenhand.bandits.metrics.measures import UnservedRule
from evenhand.bandits.numeric.layout import ARMS, USERS, allocate, bind, described
from evenhand.bandits.policies.components.criteria import criteria
from evenhand.bandits.policies.components.member_selector import member_selector
from evenhand.bandits.policies.spec import parse_spec

NAMES = list("abcdef")


def allocated(state_layout):
    arrays = {}
    allocate(arrays, described(state_layout), {ARMS: 3, USERS: 2})
    return bind(state_layout, arrays)


def shares(recommender):
    counts = recommender._policy_partition.counts(UnservedRule())
    return {name: rounds / counts.rounds for name, rounds in counts.member_rounds.items()}


def played(policy, rounds=6000):
    """Two thirds of the users like the first arm, and no feature tells the others apart."""
    recommender = Recommender(policy, NAMES, 0)
    for user in np.random.default_rng(0).integers(60, size=rounds).tolist():
        decision = recommender.decide(user)
        recommender.reward(decision.id, decision.arms == [NAMES[user % 6 if user < 20 else 0]])
    return recommender


@pytest.mark.parametrize("others", ["individual=0,diversity=0", "accuracy=0,diversity=0"])
def test_either_accuracy_alone_hands_the_rounds_to_personal(others):
    recommender = played(f"portfolio:{others}")
    assert shares(recommender)["personal"] > 0.9
    assert sum(shares(recommender).values()) == pytest.approx(1)
    assert recommender.summary()["user_accuracy"]["p10"] > 0.85


def test_diversity_alone_comes_near_the_most_diverse_member():
    recommender = played("portfolio:accuracy=0,individual=0")
    assert max(shares(recommender), key=shares(recommender).get) == "sw-linucb"
    assert recommender.summary()["diversity"] > played("sw-linucb").summary()["diversity"] - 0.03


def test_linucb_learns_from_personal_on_first_visits_only():
    def learned_by_member(users):
        recommender = Recommender("portfolio", NAMES, 0)
        for user in users:
            recommender.reward(recommender.decide(user).id, 1)
        linucb = recommender._policy_partition.bound_slots()[0].selector.state.members[0]
        return linucb.ridge.gram[:, 0, 0].sum() / len(users), shares(recommender)["personal"]

    learned, by_personal = learned_by_member(["regular"] * 90)
    assert by_personal > 0.2
    assert learned == pytest.approx(1 - by_personal)
    assert learned_by_member(range(90))[0] == 1


def test_exp3_learns_from_its_own_rounds_only_and_ucb_from_all():
    recommender = played("portfolio:members=exp3+ucb", rounds=200)
    state = recommender._policy_partition.bound_slots()[0].selector.state
    exp3, ucb = state.members
    assert exp3.rounds.total[0] == state.ledger.rounds[0] < 200 == ucb.means.rounds.total[0]


def test_log_teaches_every_member_and_credits_none():
    recommender = Recommender("portfolio", NAMES, 0)
    recommender.warm_start([{"user": "u", "arms": ["c"], "reward": 1}] * 3)
    state = recommender._policy_partition.bound_slots()[0].selector.state
    assert [member.ridge.theta[2, 0] for member in state.members[:2]] == pytest.approx([3 / 4] * 2)
    assert state.members[2].user_records(0) == {2: (3, 3)}
    assert not state.ledger.rounds.any()


def test_propensity_is_hidden_only_if_a_member_hides_it():
    assert not parse_spec("portfolio:members=linucb+exp3").policy.is_drawn()
    assert parse_spec("portfolio:members=linucb+thompson").policy.is_drawn()


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ("members=linubc+ucb", "did you mean 'linucb'"),
        ("members=portfolio", "unknown member 'portfolio'"),
        ("members=", "unknown member ''"),
        ("members=ucb+ucb", "'ucb' twice"),
        ("accuracy=0,individual=0,diversity=0", "must be above 0"),
    ],
)
def test_bad_parameters_are_named(parameters, message):
    with pytest.raises(InvalidInput, match=message):
        parse_spec(f"portfolio:{parameters}")


def test_member_that_needs_one_partition_is_refused_with_more():
    with pytest.raises(InvalidInput, match="'neural' needs a single partition"):
        parse_spec("portfolio:members=ucb+neural").policy.state_layout(2)


def test_merit_for_diversity_is_its_slope():
    state, plays = allocated(criteria(0, 0, 1)), np.array([600, 300, 100])
    state.offered[0] = 3
    for arm in np.repeat(range(3), plays):
        state.round_merit(0, arm, 1.0)
    for arm, one_more in enumerate(np.eye(3, dtype=int)):
        slope = 1001 * (diversity([*plays + one_more]) - diversity([*plays]))
        assert deepcopy(state).round_merit(0, arm, 1.0) == pytest.approx(slope, abs=0.01)


def test_reward_has_more_merit_for_a_user_who_has_had_few():
    state = allocated(criteria(0, 1, 0))
    for _ in range(10):
        state.count_round(0, 0.0)
        state.count_round(1, 1.0)
    assert [state.round_merit(user, 0, 1.0) for user in (0, -1, 1)] == pytest.approx([6, 1, 6 / 11])


def test_members_take_turns_while_no_reward_has_come():
    state = allocated(member_selector(3))
    for _ in range(30):
        state.count_choice(state.best_member())
    assert state.started.tolist() == [10, 10, 10]


def test_the_selector_turns_to_a_member_that_has_become_better():
    state, leaders = allocated(member_selector(2)), []
    for round_ in range(3000):
        leaders.append(leader := state.best_member())
        state.count_choice(leader)
        state.add_merit(leader, [0.5, 0.2 if round_ < 1000 else 0.8][leader])
    assert np.mean(leaders[500:1000]) < 0.05
    assert np.mean(leaders[2500:]) > 0.95
