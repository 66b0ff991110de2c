"""Reading a file of interactions."""

import pytest

from evenhand import InvalidInput
from evenhand.replay.tables.interactions import read_interaction_table

EVENTS = "USER_ID,ITEM_ID,EVENT_TYPE,TIMESTAMP\n7,007,View,1\n7,b,purchase,2\n8,b,view,3\n"


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (path := tmp_path / "history.csv").write_text(text)
        table, notes = read_interaction_table(path, **options)
        return table.rows(), " ".join(notes)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "USER_ID,ITEM_ID,TIMESTAMP\n7,12,1700000000\n8,13,1700000001\n",
        "SKU;Customer ID\n12;7\n13;8\n",
        "7\t12\t5\t881250949\n8\t13\t3\t891717742\n",
        '{"user": 7, "arm": 12}\n{"user": 8, "arm": 13}\n',
    ],
)
def test_the_usual_files_need_no_flags(read, text):
    assert read(text)[0] == [("7", "12"), ("8", "13")]


def test_every_event_type_counts_unless_some_are_picked(read):
    rows, notes = read(EVENTS)
    assert rows == [("7", "007"), ("7", "b"), ("8", "b")]
    assert "'view' (2), 'purchase' (1)" in notes
    rows, notes = read(EVENTS, event_types=["VIEW"])
    assert rows == [("7", "007"), ("8", "b")] and "other event types: 'purchase' (1)" in notes


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("user,item,timestamp\n7,c,30\n7,a,9\n7,d,\n7,b,9\n", {}),
        (
            "user,item,when\n7,d,2024-02-01\n7,a,2024-01-01\n7,b,2024-01-01\n7,c,2024-01-01T01:00Z\n",
            {"time": "when"},
        ),
        ("7,d,1700000009\n7,a,1700000001\n7,b,1700000002\n7,c,1700000003\n", {}),
        ("user_id:token\titem_id:token\ttimestamp:float\n7\tb\t2\n7\ta\t1\n7\td\t4\n7\tc\t3\n", {}),
        ("ann,a\nann,b\nann,c\nann,d\n", {"header": False}),
    ],
)
def test_the_oldest_come_first(read, text, options):
    assert [arm for _, arm in read(text, **options)[0]] == ["a", "b", "c", "d"]


def test_unclear_times_keep_the_files_order_unless_they_were_asked_for(read):
    text = "user,item,date\n7,b,01/02/2024\n7,a,02/01/2024\n"
    rows, notes = read(text)
    assert rows == [("7", "b"), ("7", "a")] and "in the file's order, and not by time" in notes
    with pytest.raises(InvalidInput, match=r"line 2: '01/02/2024' .* its day or its month first"):
        read(text, time="date")


def test_arms_that_differ_only_in_case_or_spaces_are_flagged(read):
    rows, notes = read("user,item\n7,Boots\n8,boots \n8,sun hat\n9,sunhat\n9,scarf\n")
    assert len({arm for _, arm in rows}) == 5
    assert "stay separate: 'Boots' and 'boots'; 'sun hat' and 'sunhat'." in notes


def test_rows_without_an_id_and_columns_that_are_not_used_are_named(read):
    rows, notes = read("who,what,clicked\nann,tea,0\n,jam,1\n", user="who", arm="what")
    assert rows == [("ann", "tea")]
    assert "Skipped 1 row with no 'who', starting at line 3" in notes and "'clicked'" in notes


@pytest.mark.parametrize(
    ("text", "options", "problem"),
    [
        ("user,what\nann,tea\n", {}, "no arm column among user, what; name it with --arm"),
        (EVENTS, {"event_types": ["purchases"]}, "did you mean 'purchase'"),
        ("user,item\nann,tea\n", {"event_types": ["buy"]}, "needs a column named event_type"),
        (EVENTS, {"arm": "user_id"}, "cannot serve as both --user and --arm"),
    ],
)
def test_what_cannot_be_read_is_explained(read, text, options, problem):
    with pytest.raises(InvalidInput, match=problem):
        read(text, **options)
