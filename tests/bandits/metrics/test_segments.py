import numpy as np
import pytest

from benchmarks.users import PLANTED, named_segments
from evenhand import Recommender
from evenhand.bandits.metrics.measures import UnservedRule, measure


def play(visits, arms="abc", segments=()):
    """Each visit is a user, features, and what gives the reward of an arm."""
    recommender = Recommender("random", list(arms), seed=0)
    for user, features, reward_of in visits:
        decision = recommender.decide(user, features)
        recommender.reward(decision.id, float(reward_of(decision.arms[0])))
    counts = recommender._policy_partition.counts(UnservedRule())
    return measure([counts], recommender._registry.catalogue, segments), recommender


@pytest.mark.parametrize("kind", PLANTED)
def test_a_tenth_for_whom_nothing_works_is_named_among_twenty_idle_features(kind):
    assert named_segments("random", 0, kind, 5000, 0.2) == [PLANTED[kind][2]]


@pytest.mark.parametrize("seed", range(3))
def test_with_nothing_planted_nothing_is_named(seed):
    assert named_segments("random", seed, None, 5000, 0.2) == []


def test_the_luck_of_a_few_users_who_come_often_is_no_segment():
    generator = np.random.default_rng(0)
    teams = generator.choice(list("wxyz"), 120).tolist()
    pleased = generator.random(120) < 0.5
    visits = [(u, {"team": teams[u]}, lambda arm, u=u: pleased[u]) for u in range(120)] * 40
    assert play(visits)[0].worst_segments == []
    independent = [(None, *visit[1:]) for visit in visits]
    assert play(independent)[0].worst_segments


def test_a_feature_that_identifies_a_user_is_never_named():
    crowd = [(user, {"email": "none"}, lambda arm: arm != "c") for user in range(6000)]
    ann = [("ann", {"email": "ann@example.com"}, lambda arm: False)] * 60
    assert play(crowd + ann)[0].worst_segments == []


def test_a_feature_that_no_first_round_has_is_found():
    visits = [
        (user, {"visit": "fourth" if n == 3 else "early"}, lambda arm, n=n: n < 3 and arm != "c")
        for n in range(4)
        for user in range(200)
    ]
    [worst] = play(visits)[0].worst_segments
    assert (worst.name, worst.rounds, worst.share) == ("visit = fourth", 200, 0.25)


@pytest.mark.parametrize("flag", [True, False])
def test_a_segment_shows_its_size_what_it_is_offered_and_what_it_takes(flag):
    visits = [
        (user, {"member": flag}, lambda arm: arm == "c")
        if user < 300
        else (user, {"member": not flag}, lambda arm: arm != "c")
        for user in range(900)
    ]
    measures, recommender = play(visits * 2, segments=["member"])
    [worst] = measures.worst_segments
    assert (worst.name, worst.rounds, worst.users) == (f"member = {flag}".lower(), 600, 300)
    assert worst.interval[0] < 1 / 3 < worst.interval[1] < worst.others
    assert sum(arm.share for arm in worst.offered) == pytest.approx(1)
    [taken] = worst.taken
    assert (taken.arm, taken.accuracy, taken.share) == ("c", 1, pytest.approx(worst.accuracy))
    assert measures.segments_by_value["member"][worst.value].rounds == 600
    assert set(measures.segments["member"]) == {"set", "(other)"}

    recommender.delete_arms(["c"])
    recommender.add_arms(["in its row"])
    assert recommender._measures().worst_segments[0].taken == []


def test_in_a_large_catalogue_the_arm_that_a_segment_is_mostly_shown_is_found():
    recommender = Recommender("random", [f"arm {n}" for n in range(2000)], seed=0)
    for user in range(3000):
        is_free = user % 3 == 0
        eligible = ["arm 1234"] if is_free and user % 4 == 0 else None
        decision = recommender.decide(
            user, {"plan": "free" if is_free else "paid"}, eligible=eligible
        )
        recommender.reward(decision.id, 0 if is_free else user % 2)
    most = recommender._measures().worst_segments[0].offered[0]
    assert (most.arm, most.share) == ("arm 1234", pytest.approx(0.25, abs=0.01))
