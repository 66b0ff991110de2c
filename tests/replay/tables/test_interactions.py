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
