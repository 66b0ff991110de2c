"""Arms that come and go, in a `Recommender`."""

from datetime import UTC, datetime

import pytest

from evenhand import InvalidInput, Recommender
from evenhand.bandits.catalogue.arm_table import TOMBSTONE_DAYS
from evenhand.bandits.numeric.layout import ARMS
from evenhand.bandits.policies import POLICIES

DAY = 86_400


def offered(recommender, **request):
    decision = recommender.decide(slots=8, min_slots=0, **request)
    return sorted(decision.arms)


def play(recommender, arm, reward, times=1, user="u"):
    for _ in range(times):
        assert recommender.reward(recommender.decide(user, eligible=[arm]).id, reward)


def test_an_arm_is_offered_from_published_until_expires_in_any_form_of_time():
    recommender = Recommender("random", ["z"])
    recommender.add_arms(["a"], published=100, expires="1970-01-01T01:03:20+01:00")
    recommender.add_arms([{"id": "b", "expires": 300}], published=datetime.fromtimestamp(150, UTC))
    times = (99, 100, 150, 199.5, 200, 300, 160)
    live = ["".join(offered(recommender, time=time)) for time in times]
    assert live == ["z", "az", "abz", "abz", "bz", "z", "abz"]
    assert offered(recommender) == ["z"]  # with no time, it is now


@pytest.mark.parametrize(
    ("times", "problem"),
    [
        ({"expires": datetime(2030, 1, 1)}, "needs a time zone"),
        ({"expires": "2030-01-01T00:00"}, "needs a time zone"),
        ({"expires": 1_767_225_600_000}, "milliseconds"),
        ({"published": "soon"}, "ISO 8601"),
        ({"published": float("inf")}, "ISO 8601"),
        ({"published": 5, "expires": 5}, "expires before"),
    ],
)
def test_a_bad_time_is_refused_by_name(times, problem):
    with pytest.raises(InvalidInput, match=problem):
        Recommender("random").add_arms(["a"], **times)


@pytest.mark.parametrize("policy", POLICIES)
def test_a_reused_row_knows_nothing_of_the_arm_before(policy, tmp_path):
    """What the old arm earned, early or late, must make no difference to the new one."""

    def index_of_new_arm(reward):
        recommender = Recommender(policy, ["old", "other"], seed=0)
        late = recommender.decide("u", eligible=["old"])
        play(recommender, "old", 1, times=5)
        recommender.delete_arms(["old"])
        recommender.add_arms(["new"])
        recommender.save(tmp_path / "saved")
        recommender = Recommender.load(tmp_path / "saved")
        assert recommender.reward(late.id, reward)
        assert recommender.summary()["rounds"] == 6
        assert recommender._registry.catalogue.arms.ids == ["new", "other"]
        for path, array in recommender._model.sums[0].items():
            if recommender._model.layout[path].axes[0] is ARMS:
                assert not array.any(), path
        assert recommender.decide("u", eligible=["new"], max_shows=1, skip_rewarded=True).arms
        return recommender.scores("u")["new"]

    assert index_of_new_arm(1) == index_of_new_arm(0)


def test_a_users_record_and_a_window_do_not_pass_to_the_next_arm():
    recommender = Recommender("personal", ["old", "other"], seed=0)
    play(recommender, "old", 1, times=5)
    recommender.delete_arms(["old"])
    recommender.add_arms(["new"])
    assert recommender.scores("u")["new"] == recommender.scores("stranger")["new"]

    recommender = Recommender("sw-ucb:window=4", ["old", "other"], seed=0)
    play(recommender, "old", 1, times=4)
    recommender.delete_arms(["old"])
    play(recommender, "new", 0.5, times=3)
    sums = recommender._model.sums[0]
    paths = ("means.plays", "means.rewards", "shown", "means.rounds")
    assert [sums[f"0.{path}.own"][0] for path in paths] == [3, 1.5, 3, 4]


def test_retiring_keeps_what_was_learned_and_an_id_added_after_its_end_is_a_new_arm():
    recommender = Recommender("epsilon-greedy")
    recommender.add_arms(["retired", "deleted"])
    recommender.add_arms(["expired"], expires=100)
    for arm in ("retired", "deleted", "expired"):
        recommender.reward(recommender.decide(eligible=[arm], time=0).id, 0.5)
    recommender.retire_arms(["retired"])
    recommender.delete_arms(["deleted", "never added"])
    assert offered(recommender, time=100) == []
    recommender.add_arms(["retired", "deleted", "expired"])
    untried = float("inf")
    assert recommender.scores() == {"retired": 0.5, "deleted": untried, "expired": untried}


def test_a_stale_eligible_list_revives_no_arm_for_the_stated_days():
    recommender = Recommender("random", ["kept", "deleted", "retired"], max_arms=4)
    recommender.add_arms(["expired"], expires=10)
    recommender.decide(time=20)
    recommender.retire_arms(["retired"])
    recommender.delete_arms(["deleted"])
    recommender.add_arms(["x", "y", "z"])
    stale = ["kept", "deleted", "retired", "expired"]
    assert offered(recommender, eligible=stale, time=19 + TOMBSTONE_DAYS * DAY) == ["kept"]
    recommender.delete_arms(["x", "y", "z"])
    assert offered(recommender, eligible=stale, time=21 + TOMBSTONE_DAYS * DAY) == sorted(stale)


def test_room_comes_from_the_longest_retired_then_the_longest_unnamed_and_then_runs_out(tmp_path):
    recommender = Recommender("random", ["explicit", "r1", "r2"], max_arms=6)
    for arm in ("i1", "i2", "i3", "i1"):
        recommender.decide(eligible=[arm])
    for arm in ("r2", "r1"):
        recommender.retire_arms([arm])
    recommender.save(tmp_path / "saved")
    recommender, gone = Recommender.load(tmp_path / "saved"), []
    held = recommender._registry.catalogue.arms.row_of
    for number in range(5):
        before = set(held)
        recommender.add_arms([number])
        gone += before - set(held)
    assert gone == ["r2", "r1", "i2", "i3", "i1"]
    with pytest.raises(InvalidInput, match="at most 6 arms, not 7"):
        recommender.decide(eligible=["explicit", "one too many"])


def test_a_request_never_evicts_an_arm_that_it_names():
    recommender = Recommender("random", max_arms=3)
    for arms in (["a"], ["b"], ["c"]):
        recommender.decide(eligible=arms)
    assert offered(recommender, eligible=["a", "d"]) == ["a", "d"]
    assert offered(recommender, eligible=["b"]) == ["b"]  # it only lost its room
    with pytest.raises(InvalidInput, match="at most 3"):
        recommender.decide(eligible=[*"wxyz"])


def test_rows_follow_what_is_live():
    recommender = Recommender("personal", seed=0, max_shows=1)
    for day in range(60):
        arms = [f"{day}-{number}" for number in range(5)]
        recommender.add_arms(arms, published=day * DAY, expires=(day + 3) * DAY)
        for user in range(10):
            recommender.reward(recommender.decide(user, time=day * DAY + user).id, 1)
    arms = recommender._registry.catalogue.arms
    assert len(arms.ids) == 20 and len(arms.tombstones) <= 5 * (TOMBSTONE_DAYS + 2)
    for histories in recommender._policy_partition._histories.values():
        assert histories[0].used[0] <= 10 * 4


def test_forty_thousand_arms_fit_in_the_sliding_windows():
    for policy in ("sw-ucb:window=2", "sw-linucb:window=2"):
        recommender = Recommender(policy, range(40_000), max_arms=40_000)
        before = recommender.scores()
        for arm in (39_999, 39_999, 1, 1):
            play(recommender, arm, 0)
        after = recommender.scores()
        assert {arm for arm in before if after[arm] != before[arm]} <= {"1", "39999"}
        state = recommender._policy_partition.bound_slots()[0].selector.state
        counts = state.occurrences if "lin" in policy else state.shown.own
        assert (counts.nonzero()[0].tolist(), counts[1]) == ([1], 2)


def test_forget_erases_a_user_and_keeps_their_rounds():
    recommender = Recommender("personal", ["a", "b"], seed=0, max_shows=5)
    play(recommender, "a", 1, times=4, user="gone")
    still_open = recommender.decide("gone", eligible=["a"])
    assert (recommender.forget("gone"), recommender.forget("gone")) == (True, False)
    assert recommender.reward(still_open.id, 1)
    assert [recommender.summary()[key] for key in ("rounds", "users")] == [5, 0]
    assert recommender.decide("gone", eligible=["a"]).arms == ["a"]
    assert recommender.scores("gone") == recommender.scores("stranger")


def test_a_warm_start_takes_arm_features_and_revives_no_arm():
    recommender = Recommender("hybrid-linucb:alpha=0", ["deleted", "retired"])
    recommender.delete_arms(["deleted"])
    recommender.retire_arms(["retired"])
    kinds = {"boots": "shoes", "jam": "food", "deleted": "food", "retired": "food"}
    log = [
        {"arms": [arm], "reward": kind == "shoes", "arm_features": {arm: {"kind": kind}}}
        for arm, kind in kinds.items()
    ]
    assert recommender.warm_start(log * 20) == 80
    recommender.add_arms({"clogs": {"kind": "shoes"}, "tea": {"kind": "food"}})
    scores = recommender.scores()
    assert sorted(scores) == ["boots", "clogs", "jam", "tea"]
    assert scores["clogs"] > scores["tea"] + 0.5


def test_a_misspelt_field_of_an_arm_is_refused():
    with pytest.raises(InvalidInput, match="'expire'; did you mean 'expires'"):
        Recommender("random").add_arms([{"id": "a", "expire": 5}])
