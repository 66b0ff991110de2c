"""Who comes, what they may be shown, and what it earns them."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from evenhand.bandits.errors import InvalidInput
from evenhand.replay.datasets import DatasetOptions, load_dataset
from evenhand.replay.environment import RewardFunction
from evenhand.replay.experiment import Experiment, plan_experiment
from evenhand.replay.traffic import Traffic

NEWS, DAY = load_dataset("news"), 86_400
RATINGS = """user,item,rating,date
ann,tea,5,2024-03-01
ann,jam,1,2024-03-02
bob,jam,5,2024-02-01 09:00
cy,tea,5,
dee,oat,1,2024-01-01T00:00Z
dee,oat,5,2024-12-01
dee,tea,4,2024-12-01
"""


@pytest.fixture
def ratings(tmp_path):
    def load(text=RATINGS, **options):
        (tmp_path / "r.csv").write_text(text)
        return load_dataset(str(tmp_path / "r.csv"), DatasetOptions(**options))

    return load


def visitors(dataset, seed=0, **fields):
    traffic = Traffic(dataset, plan_experiment(dataset, **fields), seed)
    return [request.user for request in traffic.requests()]


@pytest.mark.parametrize("items", [None, "all"])
def test_a_history_is_what_paid_for_the_earliest_users_who_then_never_come(ratings, items):
    dataset = ratings(history=0.5, items=items)
    history = Traffic(dataset, Experiment()).history()
    assert history == [("dee", "oat"), ("dee", "tea"), ("bob", "jam")]
    assert set(visitors(dataset, rounds=50)) == {"ann", "cy"}
    assert visitors(dataset, rounds=3, in_order=True) == ["ann", "cy", "ann"]


def test_without_times_a_history_goes_by_id(ratings):
    text = RATINGS.replace("date", "when")
    assert set(visitors(ratings(text, history=0.5), visits=1)) == {"cy", "dee"}
    assert set(visitors(ratings(text, history=0.5, time="when"), visits=1)) == {"ann", "cy"}


def test_times_are_read_only_where_they_matter(ratings):
    text = RATINGS.replace("2024-03-02", "02/03/2024")
    assert len(ratings(text)) == 4
    with pytest.raises(InvalidInput, match="line 3: '02/03/2024' in column 'date' could have"):
        ratings(text, history=0.5)
    with pytest.raises(InvalidInput, match="leaves nobody in the history"):
        ratings(history=0.1)


def test_visits_bring_each_user_equally_often_in_an_order_that_the_seed_fixes(ratings):
    dataset = ratings()
    first = visitors(dataset, visits=5)
    assert Counter(first) == dict.fromkeys(dataset.users, 5)
    assert first == visitors(dataset, visits=5) != visitors(dataset, seed=1, visits=5)


def test_a_user_with_several_rows_visits_with_any_of_them(ratings):
    dataset = ratings("who,y\na,p\nb,q\na,q\na,p\n", label="y", user="who")
    rows = Counter(r.row for r in Traffic(dataset, plan_experiment(dataset, visits=30)).requests())
    assert rows[1] == 30 == rows[0] + rows[2] + rows[3]
    assert len(rows) == 4


def test_a_sparse_table_pays_as_the_dense_one_does(ratings):
    dense, sparse = ratings(), ratings(items="all")
    shown = [(round_, round_ % 4, ["oat", "tea", "jam", "unknown"]) for round_ in range(40)]
    expected = RewardFunction(dense, 3, drift=7, flip=0.2)(shown)
    assert RewardFunction(sparse, 3, drift=7, flip=0.2)(shown) == expected
    assert RewardFunction(sparse, 0)(shown[3:4]) == [1, 1, 0, 0]


def test_what_is_given_replaces_the_datasets_defaults():
    assert plan_experiment(NEWS) == Experiment(70_000, 5, 200, max_shows=1)
    assert plan_experiment(NEWS, slots=1, delay=0, max_shows=0, rounds=None) == Experiment(70_000)
    by_visits = replace(NEWS, defaults={"visits": 2})
    assert plan_experiment(by_visits).rounds == 40_000
    assert plan_experiment(by_visits, rounds=9) == Experiment(9)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"rounds": 5, "visits": 5}, "not both"),
        ({"candidates": 4}, "between the 5 slots and the 3,000 arms"),
        ({"visits": 10_000}, "lower --visits"),
        ({"slots": 0}, "slots is 0"),
    ],
)
def test_a_mistake_is_named(fields, message):
    with pytest.raises(InvalidInput, match=message):
        plan_experiment(NEWS, **fields)


def test_news_keeps_3000_articles_live_and_draws_candidates_among_them():
    traffic = Traffic(NEWS, plan_experiment(NEWS, rounds=10_001, candidates=100))
    arms = {arm["id"]: arm for arm in traffic.arms()}
    for request in traffic.requests():
        assert not arms.keys() & {arm["id"] for arm in request.new_arms}
        arms |= {arm["id"]: arm for arm in request.new_arms}
        if request.round % 100 == 0:
            live = {id for id, a in arms.items() if a["published"] <= request.time < a["expires"]}
            assert len(live) == 3000
            assert len(live & set(request.eligible)) == 100
    assert min(map(int, live)) == 300  # a day has passed


def test_a_click_on_news_has_the_chance_that_the_docs_give():
    traffic = Traffic(NEWS, Experiment(500), seed=2)
    *_, request = traffic.requests()
    arms, model = (
        [traffic.dataset.describe_arm(n) for n in (3001, 40, 900)],
        traffic.dataset.payoffs,
    )
    chances = [
        expit(
            model.appeals[int(arm["id"])]
            + np.dot(arm["features"]["embedding"], model.tastes[request.row])
            - 0.1 * (request.time - arm["published"]) / DAY
        )
        / np.sqrt(slot)
        for slot, arm in enumerate(arms, 1)
    ]
    shown = [arm["id"] for arm in arms] + ["0", "9999", "x"]  # expired, unpublished and unknown
    _, expected = RewardFunction(NEWS, 2).with_expected([(request.round, request.row, shown)])
    assert expected == pytest.approx([*chances, 0, 0, 0], rel=1e-4)
    assert (model.appeals.mean(), model.appeals.std()) == pytest.approx((-5, 0.5), abs=0.01)
    assert np.linalg.norm(arms[0]["features"]["embedding"]) == pytest.approx(1, abs=1e-4)


def test_each_seed_draws_its_own_news():
    other = NEWS.for_seed(1)
    assert other.describe_arm(0) != NEWS.describe_arm(0) == other.for_seed(0).describe_arm(0)
    assert other.fingerprint != NEWS.fingerprint
