"""The files that people in the field have: logs of clicks, play counts, matrices and the like."""

import numpy as np
import pytest

from evenhand import simulate
from evenhand.bandits.errors import InvalidInput
from evenhand.experiments.baselines import baselines
from evenhand.replay.datasets import DatasetOptions, load_dataset
from evenhand.replay.experiment import plan_experiment
from evenhand.replay.tables import read_table
from evenhand.replay.traffic import Traffic

CLICKS = (
    "USER_ID,ITEM_ID,TIMESTAMP\n"
    "b,tea,1700000030\na,jam,1700000010\na,tea,1700000040\nc,jam,1700000020\n"
)
EVENTS = "USER_ID,ITEM_ID,EVENT_TYPE\na,tea,view\na,jam,buy\nb,tea,Buy\nb,tea,view\n"
PLAYS = "userID\tartistID\tweight\n" + "".join(
    f"{row // 5}\t{row % 7}\t{90_000 // (row + 1) ** 2 + 1}\n" for row in range(100)
)
MUSHROOMS = "p,x,s,n\ne,x,s,y\ne,b,s,w\np,x,y,w\ne,x,s,n\n"
ADS = "Ad 1,Ad 2\n0,1\n0,0\n1,1\n"


@pytest.fixture
def load(tmp_path):
    def load(text, **options):
        (tmp_path / "data.csv").write_text(text, encoding="utf-8")
        return load_dataset(str(tmp_path / "data.csv"), DatasetOptions(**options))

    return load


def paying(dataset):
    return {
        f"{dataset.users[dataset.row_users[row]]}:{dataset.arms[arm]}"
        for row, arm in zip(*dataset.payoffs.nonzero(), strict=True)
    }


def visits(dataset, **fields):
    requests = Traffic(dataset, plan_experiment(dataset, **fields)).requests()
    return [(request.user, request.time) for request in requests]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (CLICKS, {}),
        (CLICKS.partition("\n")[2], {}),
        (CLICKS.replace("USER_ID,ITEM_ID,TIMESTAMP", "user_id:token,item_id:token,at:float"), {}),
        ("b,tea\na,jam\na,tea\nc,jam\na,jam\n", {"header": False}),
        ("user,item,rating\nb,tea,1\na,jam,5\na,tea,\nc,jam,2\n", {"interactions": True}),
    ],
)
def test_each_row_of_a_log_with_no_ratings_pays(load, text, options):
    dataset = load(text, **options)
    assert paying(dataset) == {"a:jam", "a:tea", "b:tea", "c:jam"}
    assert (
        "An item pays 1 if the user has a row with it. Other pairs (33.3%) pay 0." in dataset.notes
    )


def test_times_that_were_not_followed_are_named_with_their_flag(load):
    note = "Users are drawn at random; --by-time follows column 'TIMESTAMP'."
    assert note in load(CLICKS).notes
    assert note not in load(CLICKS, by_time=True).notes


def test_every_event_type_pays_unless_some_are_picked(load):
    assert paying(load(EVENTS)) == {"a:tea", "a:jam", "b:tea"}
    assert paying(load(EVENTS, event_type=("buy",))) == {"a:jam", "b:tea"}


@pytest.mark.parametrize(("yes", "no"), [("1", "0"), ("1.0", "-1.0"), ("True", "False")])
def test_misses_are_not_taken_for_interactions(load, yes, no):
    text = f"user,item,clicked\na,tea,{yes}\na,jam,{no}\n"
    with pytest.raises(InvalidInput, match=r"give --rating 'clicked'; .* give --interactions"):
        load(text)
    assert paying(load(text, rating="clicked")) == {"a:tea"}


def test_play_counts_are_not_taken_for_ratings(load):
    assert load(PLAYS).payoffs.sum() == 100
    with pytest.raises(InvalidInput, match=r"only 1 of its 100 values .* Give --threshold 0 to"):
        load(PLAYS, rating="weight")
    notes = load(PLAYS, rating="weight", threshold=10_000).notes
    assert notes[-1].startswith("A rating above 10000 pays 1, as 3 of the arms' 100 ratings do.")


def test_rare_clicks_are_not_taken_for_counts(load):
    text = "user,item,score\n" + "".join(f"{n},{n % 2},{int(n == 7)}\n" for n in range(100))
    assert paying(load(text)) == {"7:1"}


@pytest.mark.parametrize(
    ("later", "earlier"),
    [
        ("1700000000", "999999999"),
        ("2024-01-01T10:00:00Z", "2024-01-01T11:00:00+02:00"),
        ("2024-01-01 10:00:00.5", "2024-01-01 10:00"),
        ("01/02/2024", "31/01/2024"),
        ("2/1/2024 9:00 PM", "1/31/2024 11:00 AM"),
        ("1 Feb 2024", "2 Jan 2024"),
        ("1 Feb 2024 18:43:00", "01-Feb-2024 9:00"),
    ],
)
def test_of_two_ratings_the_later_counts_wherever_it_stands(load, later, earlier):
    lines = [f"a,tea,5,{later}", f"a,tea,1,{earlier}", f"a,jam,1,{earlier}"]
    for order in (lines, lines[::-1]):
        assert paying(load("\n".join(["user,item,rating,time", *order]))) == {"a:tea"}


def test_with_unclear_times_the_later_line_counts_and_a_note_says_so(load):
    dataset = load("user,item,rating,date\na,x,1,01/02/2024\na,x,5,02/01/2024\na,y,1,\n")
    assert paying(dataset) == {"a:x"}
    assert any("not by time" in note and "line 2" in note for note in dataset.notes)


def test_a_run_can_follow_the_files_own_time(load):
    in_order = [(user, 1_700_000_010 + 10 * n) for n, user in enumerate("acba")]
    assert visits(load(CLICKS, by_time=True)) == in_order
    assert visits(load(CLICKS.replace("0\n", "0000\n"), by_time=True)) == in_order  # milliseconds
    assert visits(load(CLICKS, by_time=True), rounds=5) == [*in_order, in_order[0]]
    assert visits(load(CLICKS, by_time=True, history=0.4)) == in_order[1:3]


@pytest.mark.parametrize("times", [(3, 1, 2), (4e10 + 3, 4e10 + 1, 4e10 + 2e9), (1.7e9, 1.6e9, "")])
def test_times_that_are_not_all_known_and_past_only_give_the_order(load, times):
    text = "who,y,ts\nb,tea,{}\na,jam,{}\nc,tea,{}\n".format(*times)
    dataset = load(text, label="y", user="who", by_time=True)
    assert visits(dataset) == [(user, None) for user in ("acb" if times[0] == 3 else "abc")]
    assert paying(dataset) == {"a:jam", "b:tea", "c:tea"} and not dataset.columns


def test_a_simulation_by_time_has_a_round_for_each_line(load, tmp_path):
    dataset = load(CLICKS, by_time=True)
    result = simulate(tmp_path / "data.csv", ["random"], by_time=True)
    assert result["policies"]["random"]["rounds"] == 4
    # `a` comes twice and likes both items, while the others like one each.
    assert set(baselines(dataset, plan_experiment(dataset)).values()) == {0.75}
    with pytest.raises(InvalidInput, match="give it or --visits, not both"):
        plan_experiment(dataset, visits=2)


def test_text_with_no_header_keeps_its_first_row(load):
    for label in ("1", "p"):
        with pytest.raises(InvalidInput, match=r"line 1 could be a header or .* give --no-header"):
            load(MUSHROOMS, label=label)
    assert load(MUSHROOMS, label="1", header=False).payoffs.sum(0).tolist() == [3, 2]
    assert len(load("Mushrooms\n" + MUSHROOMS, label="1", header=False)) == 5
    assert load(MUSHROOMS, label="p", header=True).payoffs.sum(0).tolist() == [3, 1]


def test_a_slight_doubt_about_the_header_is_noted(tmp_path):
    (path := tmp_path / "data.csv").write_text("kind,colour,size\ntea,colour,big\njam,red,small\n")
    assert read_table(path, ["kind"]).notes == []
    [note] = read_table(path, []).notes
    assert "though 'colour' is also a value in its column. If it is data, give --no-header" in note


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (ADS, {}),
        ("Ad 1,Ad 2,Remarks\n0,1,new\n0,0,\n1,1,odd\n", {"matrix": True}),
        ("Ad 1,Ad 2,Remarks\n0,1,\n0,0,\n1,1,odd\n", {}),
        (",Ad 1,Ad 2\n0,0,1\n1,0,0\n2,1,1\n", {}),
        ("date;Ad 1;Ad 2\n2024-01-01;no;yes\n2024-01-02;;no\n2024-01-03;yes;yes\n", {}),
        ("Ad 1,Ad 2\n-3,7.5\n2,0\n9,2.5\n", {"matrix": True, "threshold": 2}),
    ],
)
def test_a_matrix_has_a_column_for_each_arm(load, text, options):
    dataset = load(text, **options)
    assert dataset.arms == ("Ad 1", "Ad 2") and not dataset.columns
    assert dataset.payoffs.tolist() == [[0, 1], [0, 0], [1, 1]]


def test_a_matrix_may_hold_users_or_chances_or_lack_a_header(load):
    assert paying(load("user,x,y\nann,0,1\nbob,1,0\nann,1,1\n")) == {"ann:x", "ann:y", "bob:x"}
    assert load("x,y\n0.25,1\n0,50%\n").payoffs.tolist() == [[0.25, 1], [0, 0.5]]
    assert np.array_equal(load("1,0,0\n0,1,0\n0,0,1\n" * 2).payoffs, [*np.eye(3)] * 2)


def test_recboles_types_are_followed(load, tmp_path):
    people = tmp_path / "shop.user"
    people.write_text(
        "user_id:token\tarea:token\tlikes:token_seq\tat:float_seq\n"
        "1\t75\tjazz go\t0 1\n2\t13\t\t1 0\n"
    )
    ratings = "user_id:token\titem_id:token\trating:float\n1\t7\t5\n2\t8\t1\n"
    dataset = load(ratings, user_features=people, user="user_id:token")
    assert paying(dataset) == {"1:7"}
    assert dataset.context(0) == {"area=75": 1, "at[1]": 1, "likes=go": 1, "likes=jazz": 1}


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("user,item\na,Boots\nb,boots \n", {}),
        ("user,item,rating\na,Boots,1\nb,boots,5\n", {}),
        ("age,y\n1,Boots\n2, boots\n", {"label": "y"}),
    ],
)
def test_arms_that_differ_only_in_case_or_spaces_are_flagged(load, text, options):
    assert load(text, **options).notes[-1].endswith("stay separate: 'Boots' and 'boots'.")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CLICKS, {"threshold": 3}, "no rating column .* or leave out --threshold"),
        (CLICKS, {"interactions": True, "threshold": 3}, "does not apply to --interactions"),
        (CLICKS, {"event_type": ("buy",)}, "needs a column named event_type"),
        (CLICKS + "d,tea,soon\n", {"by_time": True}, "line 6: 'soon' .* is not a time"),
        (EVENTS, {"by_time": True}, "no time column .* name it with --time"),
        ("ann,tea\nbob,jam\n", {}, "If these are a row of data, give --no-header"),
        (ADS + "0,7\n", {}, "line 5: '7' in column 'Ad 2' is not a reward from 0 to 1"),
        (ADS + "0,x\n", {}, "line 5: 'x' in column 'Ad 2' is not a number"),
        (ADS, {"history": 0.5}, "--history does not apply to a matrix"),
        ("x,y\n0,0\n", {}, "no cell .* pays a reward"),
        ("x,y,kind\n0,1,cat\n1,0,dog\n", {}, "give --label for a table with a label"),
        ("x,y\n4,9\n", {}, "or --matrix for a column per arm"),
    ],
    ids=range(12),
)
def test_a_mistake_is_named(load, text, options, message):
    with pytest.raises(InvalidInput, match=message):
        load(text, **options)


@pytest.mark.parametrize(
    ("name", "hit", "miss"), [("clicks", "3", "0"), ("label:float", "1.000", "0.000")]
)
def test_counts_of_nothing_are_not_taken_for_interactions(load, name, hit, miss):
    with pytest.raises(InvalidInput, match="may say which rows were misses"):
        load(f"user,item,{name}\na,tea,{hit}\na,jam,{miss}\nb,jam,1\n")


def test_with_no_header_only_times_are_taken_for_times(load):
    assert paying(load("1,7,20240101\n1,8,20240301\n2,8,20241231\n")) == {"1:7", "1:8", "2:8"}
    assert paying(load("1,7,1,30\n1,7,5,20\n2,8,1,10\n")) == {"1:7"}  # the later line
