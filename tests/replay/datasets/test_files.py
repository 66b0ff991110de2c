"""Someone's own table or ratings as a dataset."""

import json

import numpy as np
import polars as pl
import pytest

from evenhand.bandits.errors import InvalidInput
from evenhand.replay.datasets import DatasetOptions, is_available, load_dataset
from evenhand.replay.datasets.builtin.downloads import DatasetFiles
from tests.support import need

RATINGS = "userId,movieId,rating,time\n7,10,5,0\n007,10,3,0\n7,9,1,0\n8,9,4,0\n8,11,5,0\n"


@pytest.fixture
def load(tmp_path):
    def load(text, people=None, name="data.csv", **options):
        (tmp_path / name).write_text(text, encoding="utf-8")
        if people:
            options["user_features"] = tmp_path / "people"
            options["user_features"].write_text(people, encoding="utf-8")
        return load_dataset(str(tmp_path / name), DatasetOptions(**options))

    return load


@pytest.fixture
def encode(load):
    def encode(**columns):
        frame = pl.DataFrame(columns).with_columns(y=pl.int_range(pl.len()) % 2)
        return load(frame.write_csv(), label="y")

    return encode


def contexts(dataset):
    return [dataset.context(row) for row in range(len(dataset))]


def test_a_labelled_table(load):
    text = "Who,City,Member,Drink\na,Nice,yes,tea\nb,,no,coffee\nc,Nice,no,\na,Lyon,YES,tea\n"
    dataset = load(text, name="Mes données (2).CSV", label="drink", user="who")
    assert dataset.name == "Mes-donnees-2"
    assert dataset.arms == ("coffee", "tea")
    assert dataset.payoffs.tolist() == [[0, 1], [1, 0], [0, 1]]
    assert [dataset.users[user] for user in dataset.row_users] == ["a", "b", "a"]
    assert contexts(dataset) == [{"city=Nice": 1, "member": 1}, {}, {"city=Lyon": 1, "member": 1}]
    assert dataset.notes == (
        "Skipped 1 row with no 'Drink', starting at line 4 of Mes données (2).CSV.",
        "Column 'Drink': the label; 2 arms (coffee, tea).",
        "Column 'Who': 2 users.",
        "Column 'City': text, as 2 indicators.",
        "Column 'Member': kept as 0 or 1.",
    )


def test_numbers_of_any_size_fall_in_even_bins(encode):
    dataset = encode(size=[*(10.0 ** (30 * power) for power in range(10)), None])
    assert contexts(dataset) == [*({f"size=q{row // 2 + 1}": 1} for row in range(10)), {}]


def test_a_wide_table_is_scaled_to_fit_the_columns_that_a_model_names(encode):
    dataset = encode(**{f"x{index}": [-1e308, 0, 1e308, 5e307] for index in range(60)})
    assert dataset.features.toarray().T.tolist() == [[0, 0.5, 1, 0.75]] * 60


def test_a_column_of_nearly_one_value_keeps_its_exceptions(encode):
    dataset = encode(score=[10, 20, 30, 40, 50, 60] + [100] * 94)
    assert len({tuple(context.items()) for context in contexts(dataset)}) == 7


def test_rare_values_share_an_indicator(encode):
    dataset = encode(town=[f"t{row % 100}" for row in range(300)] + ["t99"] * 9)
    assert len(dataset.columns) == 50
    assert {"town=t99", "town=(other)"} <= set(dataset.columns)
    assert dataset.features.sum(axis=1).tolist() == [1] * 309


@pytest.mark.parametrize(
    ("name", "values", "note"),
    [
        ("email", [f"u{row}@example.org" for row in range(20)], "left out, as nearly every row"),
        ("orderId", [row * 7 for row in range(20)], "left out, as nearly every row"),
        ("n", range(20), "left out, as it only counts the rows"),
        ("day", ["31/01/2024", "01/02/2024"], "left out, as it holds dates"),
        ("land", ["FR", "FR"], "left out, as it has one value"),
        ("gap", ["n/a", ""], "left out, as it is empty"),
        ("land", ["NA", "FR"], "text, as 2 indicators"),
        ("tag", ["#jazz", "#go"], "text, as 2 indicators"),
        ("fee", [5, None], "one number or none, as 1 indicator"),
        ("debt", [*map(str, range(15)), "(5)", "(6)"], "left out, as '(5)' is no number, and"),
        ("area", ["01", "1", "44"], "codes, as 3 indicators"),
        ("kids", ["1", "2", "3+"], "text (since '3+' is no number)"),
        ("kids", [0, 2, 0, 3], "numbers, in 3 bins split after 0, 2"),
    ],
)
def test_each_column_gets_a_note(encode, name, values, note):
    assert encode(**{name: values}).notes[-1].startswith(f"Column {name!r}: {note}")


def test_one_stray_word_does_not_turn_numbers_into_text(encode):
    with pytest.raises(InvalidInput, match="line 32: 'about 5' in column 'age' is not a number"):
        encode(age=[*map(str, range(30)), "about 5"])


def test_lists_and_nested_objects(load):
    records = [
        {"y": "a", "likes": ["jazz", "go", "go"], "home": {"city": "Nice"}},
        {"y": "b", "likes": [], "home": None},
    ]
    dataset = load("\n".join(map(json.dumps, records)), label="y")
    assert contexts(dataset) == [{"home.city=Nice": 1, "likes=go": 1, "likes=jazz": 1}, {}]


def test_ratings_keep_the_most_rated_items_and_pay_strictly_above_the_threshold(load):
    dataset = load(RATINGS, threshold=3, items=2)
    assert (dataset.users, dataset.arms) == (("007", "7", "8"), ("9", "10"))
    assert dataset.payoffs.tolist() == [[0, 0], [0, 1], [1, 0]]
    assert dataset.facts == {"threshold": "3", "share unrated": "33.3%"}
    assert "Not used: 'time'." in dataset.notes


def test_the_last_rating_counts_and_the_threshold_defaults_to_the_middle(load):
    dataset = load("a,b,c\nu,x,10\nu,y,10\nu,x,0\n", user="a", item="b", rating="c")
    assert dataset.payoffs.tolist() == [[0, 1]]
    assert dataset.facts["threshold"] == "5"


def test_user_features_join_by_id(load):
    people = '{"user_id": 8, "city": "Nice"}\n' * 2 + '{"user_id": 7, "city": "Lyon"}\n'
    dataset = load(RATINGS, people)
    assert contexts(dataset) == [{}, {"city=Lyon": 1}, {"city=Nice": 1}]
    assert "people describes 2 of the 3 users." in dataset.notes

    labelled = load("who,y\n8,a\n7,b\n8,b\n", people, label="y", user="who")
    assert contexts(labelled) == [{"city=Nice": 1}, {"city=Lyon": 1}, {"city=Nice": 1}]


def test_movielens_read_as_anyones_file_equals_the_built_in():
    need(is_available("movielens"), "movielens is not here: evenhand datasets fetch movielens")
    own = load_dataset(str(DatasetFiles("ml-100k", ("u.data",), ()).find() / "u.data"))
    built_in = load_dataset("movielens")
    assert (own.users, own.arms, own.facts) == (built_in.users, built_in.arms, built_in.facts)
    assert np.array_equal(own.payoffs, built_in.payoffs)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (RATINGS, {"threshold": 5}, "they run from 1 to 5; lower --threshold"),
        (RATINGS, {"rating": "ratng"}, "did you mean 'rating'"),
        (RATINGS, {"user": "movieid"}, "cannot serve as both --user and --item"),
        (RATINGS, {"label": "rating", "items": 5}, "--items does not apply"),
        (RATINGS, {"label": "time"}, "holds one value"),
        (RATINGS, {"label": "rating", "people": "id,a\n7,x"}, "--user-features needs --user"),
        (RATINGS, {"people": "id,a\nu7,x"}, "none of the users: its ids look like 'u7'"),
        (RATINGS, {"people": "id,a\n7,x\n7,y"}, "line 3: '7' .* already has a different row"),
        (RATINGS, {"people": "name,a\nann,x"}, "unknown column 'userId'"),
        ("u,a,y\n1,x,p\n2,z,q", {"label": "y", "user": "u", "people": "u,a\n1,x\n2,z"}, "'a=x'"),
        ("age,drink\n31,tea\n", {}, "no user column among age, drink; .* or give --label"),
        ("user,item,rating\n1,2,\n", {}, "no row with a value in column 'rating'"),
        ("x,y\n" + "".join(f"1,{n}.5\n" for n in range(30)), {"label": "y"}, "30 different"),
    ],
    ids=range(13),
)
def test_a_mistake_is_named(load, text, options, message):
    with pytest.raises(InvalidInput, match=message):
        load(text, **options)
