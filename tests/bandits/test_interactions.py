"""What users did with no recommendation, in a `Recommender`."""

import numpy as np
import polars as pl
import pytest

from evenhand import InvalidInput, Recommender
from evenhand.bandits.catalogue.factors import ArmFactors, fit_factors
from evenhand.bandits.inputs.interactions import read_interactions

PAIRS = [("u1", "boots"), ("u2", "boots"), ("u1", 7), ("u1", "7")]
COLUMNS = {"user": ["u1", "u2", "u1"], "arm": ["boots", "boots", "7"]}


def random_history(users, seed=0):
    taken = np.random.default_rng(seed).random((users, 20)) < np.linspace(0.1, 0.6, 20)
    taken[:, 0] |= ~taken.any(1)
    return taken, read_interactions(np.argwhere(taken))


@pytest.mark.parametrize(
    "given",
    [PAIRS, iter(PAIRS), COLUMNS, pl.DataFrame(COLUMNS), pl.DataFrame(COLUMNS).to_dicts()],
    ids=["pairs", "iterator", "columns", "frame", "objects"],
)
def test_a_history_adds_its_arms_to_an_empty_catalogue_and_a_repeat_changes_nothing(given):
    recommender = Recommender("popular")
    assert recommender.import_interactions(given) == 3
    assert recommender.import_interactions(PAIRS) == 0
    assert not recommender.observe("u2", "boots")
    assert recommender.scores() == {"boots": 2, "7": 1}
    assert recommender.summary()["rounds"] == 0


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("orders.csv", "pairs, or a table"),
        ({"customer": [1], "arm": [2]}, "this one has"),
        ({"user": [1, 2], "arm": [2]}, "same length"),
        ([("u1", "a"), ("u1",)], "number 2"),
        ([("u1", "a"), {"u1", "b"}], "number 2"),
        (np.array(3), "pairs, or a table"),
        pytest.param(
            pl.LazyFrame(COLUMNS), "collect it", marks=pytest.mark.filterwarnings("ignore:Determin")
        ),
        ([(1, "a"), (True, "b")], "interaction 2: user"),
        ([("u1", "a"), ("u1", None)], "interaction 2: arm"),
    ],
)
def test_a_bad_history_is_refused_whole_with_its_cause(given, cause):
    recommender = Recommender("popular")
    with pytest.raises(InvalidInput, match=cause):
        recommender.import_interactions(given)
    assert recommender.scores() == {}


def test_old_orders_do_not_put_discontinued_items_on_offer(caplog):
    recommender = Recommender("popular", ["boots"])
    assert recommender.import_interactions(PAIRS) == 2
    assert "skipped 1 of 3 interactions" in caplog.text
    with pytest.raises(InvalidInput, match="unknown arm '7'"):
        recommender.observe("u1", 7)
    assert list(recommender.scores()) == ["boots"]


def test_an_interaction_is_one_show_and_counts_as_rewarded():
    recommender = Recommender("random", ["a", "b"], 0)
    assert recommender.observe("u1", "a")
    assert recommender.decide("u1", slots=2, skip_rewarded=True).arms == ["b"]
    assert [recommender.decide("u1", eligible=["a"], max_shows=2).arms for _ in "12"] == [["a"], []]


def test_with_few_arms_the_factors_give_back_the_covariance():
    taken, history = random_history(300)
    factors = ArmFactors()
    factors.apply(fit_factors(history), history.arms, ())
    vectors = factors.vectors([str(arm) for arm in range(20)])
    assert vectors @ vectors.T == pytest.approx(np.cov(taken.T, bias=True), abs=1e-4)


def test_a_much_shorter_history_leaves_the_factors_and_a_like_one_replaces_them():
    factors, users = ArmFactors(), []
    for seed, count in enumerate([300, 100, 250]):
        history = random_history(count, seed)[1]
        factors.apply(fit_factors(history), history.arms, ())
        users.append(factors.users())
    assert users == [300, 300, 250]


def test_a_history_whose_arms_are_all_skipped_leaves_the_factors():
    recommender = Recommender("collaborative", range(20), seed=0)
    recommender.import_interactions(np.argwhere(random_history(100)[0]))
    before = recommender.scores(5)
    of_other_arms = np.argwhere(random_history(100, seed=1)[0]) + 1000
    assert recommender.import_interactions(of_other_arms) == 0
    assert recommender.scores(5) == before


def test_an_imported_history_survives_saving(tmp_path):
    recommender = Recommender("collaborative", seed=0)
    recommender.import_interactions(np.argwhere(random_history(100)[0]))
    recommender.save(tmp_path / "saved")
    restored = Recommender.load(tmp_path / "saved")
    for each in recommender, restored:
        each.add_arms({"3": {"shelf": "shoes"}})  # which builds its row again from the catalogue
    assert restored.scores(5) == recommender.scores(5) != recommender.scores(6)
