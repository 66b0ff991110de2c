import numpy as np
import pytest

from evenhand import InvalidInput, Recommender


def fresh(**options):
    return Recommender("linucb", arms=["a", "b", "c"], seed=0, **options)


def saved(recommender, path):
    recommender.save(path)
    return path.read_bytes()


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        ({"features": {"new": 1, "time": 1767225600}}, "'time'"),
        ({"features": {"new": float("inf")}}, "'new'"),
        ({"features": {"city": "caf\udce9"}}, "Unicode"),
        ({"user": "caf\udce9"}, "Unicode"),
        ({"features": [1, 2]}, "features must be an object"),
        ({"features": {"new": 1}, "eligible": ["d"], "slots": 2}, "slots"),
        ({"slots": 0}, "slots"),
        ({"eligible": []}, "eligible"),
        ({"eligible": "abc"}, "eligible"),
        ({"eligible": ["d", 1.5]}, "eligible"),
        ({"user": True}, "user"),
        ({"id": "x" * 257}, "id"),
    ],
)
def test_a_bad_request_names_its_cause_and_leaves_no_trace(tmp_path, request_, cause):
    recommender = fresh()
    before = saved(recommender, tmp_path / "model")
    with pytest.raises(InvalidInput, match=cause):
        recommender.decide(**{"user": "someone"} | request_)
    assert saved(recommender, tmp_path / "model") == before


@pytest.mark.parametrize("reward", [float("nan"), 1.5, -1, "1", None, {"z": 1}, {"a": 2}])
def test_a_bad_reward_leaves_the_decision_open(reward):
    recommender = fresh()
    decision = recommender.decide()
    with pytest.raises(InvalidInput, match="reward"):
        recommender.reward(decision.id, reward)
    assert recommender.reward(decision.id, 1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"policy": "linubc"}, "did you mean 'linucb'"),
        ({"policy": "linucb:alpah=1"}, "did you mean 'alpha'"),
        ({"policy": "linucb:ridge=0"}, "ridge"),
        ({"policy": "linucb:alpha=nan"}, "alpha"),
        ({"policy": "linucb alpha=1"}, "follow a colon"),
        ({"arms": {"a": np.ones(2)}}, "features must be an object"),
        ({"seed": 2**64}, "seed"),
        ({"reward_range": (1, 5), "default_reward": 0}, "default_reward"),
        ({"arms": "abc"}, "list of ids"),
        ({"arms": range(10_001)}, "at most 10,000 arms"),
        ({"wait": 0}, "wait"),
        ({"reward_range": (1, 1)}, "reward_range"),
    ],
)
def test_bad_arguments_are_named(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        Recommender(**arguments)


def test_numpy_values_act_as_pythons_own(tmp_path):
    def played(kind):
        arms, scale = kind([7, 8, 9]), (kind(1.0), kind(5.0))
        recommender = Recommender("linucb", arms, kind(0), wait=kind(9), reward_range=scale)
        recommender.warm_start(
            [{"arms": kind([7]), "rewards": {7: 2}, "propensities": kind([0.5])}]
        )
        decision = recommender.decide(kind(3), {"x": kind([1, 2])}, eligible=arms, slots=kind(2))
        recommender.reward(decision.id, {decision.arms[0]: kind(4)})
        return saved(recommender, tmp_path / "model")

    assert played(lambda value: np.array(value)[()]) == played(lambda value: value)


def test_a_set_of_arms_has_one_order_in_every_process():
    assert list(Recommender("linucb", set("qwertyuiop")).scores()) == sorted("qwertyuiop")


def test_an_id_is_decided_once_and_learned_once():
    recommender = fresh()
    decision = recommender.decide(7, id=1)
    assert recommender.decide("7", id="1") == decision
    assert [recommender.reward(1, 1), recommender.reward("1", 0)] == [True, False]
    assert recommender.decide("007").id != "1"
    assert recommender.summary()["rounds"] == 1
    with pytest.raises(InvalidInput, match="no recent decision"):
        recommender.reward("unheard of", 1)


def test_an_unrewarded_decision_settles_with_the_default_after_the_wait():
    recommender = fresh(wait=3, reward_range=(1, 5), default_reward=2)
    first, *_ = [recommender.decide("u") for _ in range(5)]
    assert not recommender.reward(first.id, 5)
    assert [recommender.summary()[key] for key in ("rounds", "accuracy")] == [1, 0.25]


def test_rounds_with_no_user_count_only_globally():
    recommender = fresh()
    recommender.reward(recommender.decide().id, 1)
    assert [recommender.summary()[key] for key in ("rounds", "users")] == [1, 0]


def test_arms_come_and_go_and_keep_what_they_learned():
    recommender = fresh()
    recommender.reward(recommender.decide(eligible=["d"]).id, 1)
    learned = recommender.scores()["d"]
    recommender.retire_arms(["d", "a"])
    assert list(recommender.scores()) == ["b", "c"]
    assert recommender.decide(eligible=["d", "b"]).arms == ["b"]
    recommender.add_arms(["d"])
    assert recommender.scores()["d"] == pytest.approx(learned)


def test_a_catalogue_too_large_for_memory_is_refused_with_the_figure():
    recommender = Recommender("linucb", arms=range(5000))
    with pytest.raises(InvalidInput, match=r"5,000 arms with 201 feature columns need [\d,]+ MiB"):
        recommender.decide(features={f"f{n}": 1 for n in range(200)})
    assert recommender.decide(features={"f0": 1}).propensities == [pytest.approx(1 / 5000)]


def test_a_log_is_learned_once_and_whole_or_not_at_all():
    recommender, log = fresh(), [{"arms": ["b"], "reward": 1, "features": {"x": 1}}] * 50
    untaught = recommender.scores(features={"x": 1})
    with pytest.raises(InvalidInput, match="row 51"):
        recommender.warm_start([*log, {"arms": ["z"], "reward": 7}])
    assert recommender.scores(features={"x": 1}) == untaught
    assert recommender.warm_start(log) == 50
    taught = 100 / 101 + 2.224 * (2 / 101) ** 0.5
    assert recommender.scores(features={"x": 1})["b"] == pytest.approx(taught, abs=0.001)
    assert recommender.summary()["rounds"] == 0
    with pytest.raises(InvalidInput, match="already"):
        recommender.warm_start(log)


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        ("clicks.csv", "read_log"),
        ([{"arms": ["a", "a"], "reward": 1}], "none twice"),
        ([{"arms": ["a"], "reward": 1, "propensities": 0.5}], "propensities"),
        ([{"arms": ["a"], "reward": 1, "reward_range": (0, 1)}], r"read_log .* \(0.0, 5.0\)"),
    ],
)
def test_a_bad_log_names_its_cause(log, cause):
    with pytest.raises(InvalidInput, match=cause):
        fresh(reward_range=(0, 5)).warm_start(log)


def test_a_log_teaches_a_retired_arm_and_leaves_it_retired():
    recommender = fresh()
    recommender.retire_arms(["a"])
    recommender.warm_start([{"arms": ["a"], "reward": 0}])
    assert list(recommender.scores()) == ["b", "c"]
    recommender.add_arms(["a"])
    assert recommender.scores()["a"] < recommender.scores()["b"]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: data[:-9], "damaged"),
        (lambda data: data[:-1], "damaged"),
        (lambda data: data[:27] + b"\xe4" + data[28:], "damaged"),  # claims an enormous size
        (lambda data: data[:21], "not a saved Recommender"),
        (lambda data: b"hello", "not a saved Recommender"),
        (lambda data: data.replace(b"recommender 2", b"recommender 9"), "upgrade"),
    ],
)
def test_a_file_that_cannot_be_loaded_says_why(tmp_path, spoil, cause):
    path = tmp_path / "model"
    path.write_bytes(spoil(saved(fresh(), path)))
    with pytest.raises(InvalidInput, match=cause):
        Recommender.load(path)
