import json
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from evenhand.bandits.errors import InvalidInput
from evenhand.replay.arms import ArmColumns, TimeReader, read_arms
from tests.fuzz.strategies import examples

NINE = datetime(2024, 1, 31, 9, tzinfo=UTC)
MUG = {"price": 12.5, "stock": 0, "new": False, "tags": ["red", "blue"], "at": [0.5, 0, -1]}
TENT = {"price": 1280.75, "stock": 3, "new": True, "tags": ["red"], "at": [0.25, 1, 2]}
ARMS = [
    {"id": "007", "features": MUG, "published": NINE.timestamp()},
    {"id": "7", "features": TENT},
]
FLAT = [{"sku": "007", **MUG, "published": "2024-01-31T09:00Z"}, {"sku": 7, **TENT}]


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.fixture
def read(tmp_path):
    def read(content, zone=None, format=None, **columns):
        if content is not None:
            (tmp_path / "arms").write_text(content, "utf-8")
        return read_arms(tmp_path / "arms", ArmColumns(**columns), TimeReader(zone, format))

    return read


SAME = {
    "csv": "sku,price,stock,new,tags,at,published\n"
    '007,12.5,0,false,red|blue,"[0.5, 0, -1]",2024-01-31T09:00Z\n'
    '7,1280.75,3,true,red,"[0.25, 1, 2]",\n',
    "German": "Katalog\n\nProduct ID;price;stock;new;tags;at[0];at[1];at[2];Published At\n"
    "007;12,50 €;0;no;red|blue;0,5;0;-1;2024/01/31 10:00:00 +0100\n"
    "7;1.280,75 €;3;yes;red;0,25;1;2;NULL\n",
    "pandas": ",id,price,stock,new,tags,at,published\n"
    "0,007,12.5,0.0,False,\"['red', 'blue']\",[ 0.5  0.  -1. ],1706691600.0\n"
    "1,7,1280.75,3.0,True,['red'],[0.25 1.   2.  ],\n",
    "PostgreSQL": "id,price,stock,new,tags,at,published\n"
    '007,12.5,0,false,"{red,blue}","{0.5,0,-1}",2024-01-31 09:00:00+00\n'
    '7,1280.75,3,true,{red},"{0.25,1,2}",\n',
    "a column of JSON": f"id\tfeatures\tpublished\n007\t{json.dumps(MUG)}\t1706691600\n"
    f"7\t{json.dumps(TENT)}\t\n",
    "flat JSON lines": lines(*FLAT),
    "nested JSON lines": lines(*ARMS),
    "a JSON array": json.dumps(ARMS, indent=2),
    "a repeated row": lines(*ARMS, ARMS[0]),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_every_way_to_write_a_catalogue_gives_the_same_arms(read, content):
    file = read(content)
    assert file.arms == ARMS
    assert file.change.attributes["007"]["stock"] == file.change.attributes["007"]["new"] == [0]
    assert file.change.lifetimes == {"007": (NINE.timestamp(), None)}


def test_parquet_keeps_its_own_types(read, tmp_path):
    pl.DataFrame(
        {
            "id": [2**60 + 1, 2],
            "features": [MUG | {"at": [0.5, 0.0, -1.0]}, TENT | {"at": [0.25, 1.0, 2.0]}],
            "size": ["38", "40"],
            "cost": [Decimal("1.25"), None],
            "published": pl.Series([NINE, None]).dt.convert_time_zone("Asia/Tokyo"),
            "expires": [date(2024, 2, 1), None],
        }
    ).write_parquet(tmp_path / "arms")
    with pytest.raises(InvalidInput, match=r"row 1: expires .* no time zone; .* --timezone"):
        read(None)
    assert read(None, "UTC").arms[0] == {
        "id": str(2**60 + 1),
        "features": MUG | {"size": "38", "cost": 1.25},
        "published": NINE.timestamp(),
        "expires": NINE.timestamp() + 15 * 3600,
    }


def test_a_workbook_gives_its_own_dates_and_booleans(read, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "arms", {"default_date_format": "dd/mm/yy hh:mm"}) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["SKU", "new", "price", "Expires"])
        sheet.write_row(1, 0, [4006381333931, False, 1.125, datetime(2024, 1, 31, 10)])
    assert read(None, "Europe/Paris").arms == [
        {
            "id": "4006381333931",
            "features": {"new": False, "price": 1.125},
            "expires": NINE.timestamp(),
        }
    ]


@pytest.mark.parametrize(
    ("name", "cells", "flags", "values"),
    [
        ("zone", ["01", "12"], {}, ["01", "12"]),
        ("brand_id", ["12", "13.0"], {}, ["12", "13"]),
        ("size", ["38", "M", "L"], {}, ["38", "M", "L"]),
        ("size", ["38", "40", "L"], {"text": ["Size"]}, ["38", "40", "L"]),
        ("size", ["38|39", "40", ""], {}, [[38, 39], [40], None]),
        ("size", ["38|M", "40"], {}, [["38", "M"], ["40"]]),
        ("size", ["38,39", "40"], {"lists": ["size"]}, [[38, 39], [40]]),
        ("tags", ["a, b", "c"], {}, ["a, b", "c"]),
        ("tags", ["a, b", "c"], {"lists": ["tags"]}, [["a", "b"], ["c"]]),
        ("tags", ["['a' 'b c']", "[]"], {}, [["a", "b c"], None]),
        (
            "title",
            ["Boots | Acme", "[Sale] Mug", "1984"],
            {},
            ["Boots | Acme", "[Sale] Mug", "1984"],
        ),
        ("country", ["NA", "NO", "FR"], {}, ["NA", "NO", "FR"]),
        ("country", ["NO", "NO"], {"text": ["country"]}, ["NO", "NO"]),
        ("price", ["n/a", "3"], {}, [None, 3]),
        ("text", ["1 2 3 4 5 6 7 8"], {}, [[1, 2, 3, 4, 5, 6, 7, 8]]),
    ],
)
def test_a_column_means_what_its_cells_do_together(read, name, cells, flags, values):
    content = f"id\t{name}\n" + "".join(f"a{row}\t{cell}\n" for row, cell in enumerate(cells))
    assert [arm["features"].get(name) for arm in read(content, **flags).arms] == values


def test_many_numbered_columns_are_one_embedding_and_a_few_are_not(read):
    names = [f"e_{place}" for place in reversed(range(20))]
    content = f"id,side_1,side_2,{','.join(names)}\na,3,4,{','.join(n[2:] for n in names)}\n"
    assert read(content).arms[0]["features"] == {"side_1": 3, "side_2": 4, "e": [*range(20)]}
    assert read(content, ignore=["e"]).arms[0]["features"] == {"side_1": 3, "side_2": 4}


@pytest.mark.parametrize(
    ("text", "zone", "format"),
    [
        ("1706691600", None, None),
        ("2024-01-31 09:00:00 UTC", "Asia/Tokyo", None),
        ("2024-1-31 9:00", "UTC", None),
        ("2024-01-31T10:00", "+01:00", None),
        ("Wed, 31 Jan 2024 09:00:00 GMT", None, None),
        ("31 Jan 2024", "-09:00", None),
        ("31/01/2024 04:00", "America/New_York", "%d/%m/%Y %H:%M"),
        ("20240131", "-09:00", "%Y%m%d"),
    ],
)
def test_one_time_in_many_spellings(text, zone, format):
    assert TimeReader(zone, format).read(text, "time") == NINE.timestamp()


WRONG = {
    "name,price\na,1": "no column called 'id'; name the one that holds the ids with --id",
    "item_id,product_id\na,b": "'item_id' and 'product_id' could each be the id column",
    "id,price\na,1\n,2": "line 3: this arm has no id",
    "id,price\na,1\nb,1\na,2": "line 4: the id 'a' is also on line 2",
    "id,price\n4.00638E+12,1": "line 2: .* rounded by a spreadsheet",
    "id,price\na,1\nb,2\nc,ask": "line 4: 'ask' in column 'price' .* --text 'price'",
    "id,new\na,yes\nb,no\nc,soon": "line 4: 'soon' in column 'new' is not true or false",
    "id,ean\na,1\nb,4006381333931": "line 3: feature 'ean' .* --ignore 'ean', .* --text 'ean'",
    "id,expires\na,01/02/2024": "line 2: expires is '01/02/2024', .* --time-format",
    "id,expires\na,20240131": "line 2: expires is '20240131', .* --time-format",
    "id,expires\na,45322": "line 2: .* spreadsheet's count of days",
    "id,expires\na,1706691600000": "line 2: .* looks like milliseconds",
    "id,expires\na,2024-01-31": "line 2: .* no time zone; give one with --timezone",
    "id,Published\na,TRUE": "line 2: Published is 'TRUE', .* --ignore 'Published'",
    "id,published,expires\na,1706691601,1706691600": "line 2: .* expires before it is published",
    "id,e\na,[1 2 ... 9]": "line 2: the list in column 'e' was shortened",
    "id,e\na,[1 2]\nb,[3 4]\nc,[5": "line 4: .* opens a bracket",
    "id,e[0],e[1]\na,1,2\nb,3,": r"line 3: an empty cell in column 'e\[1\]'",
    f"id\te\na\t{[1] * 40}\nb\t{[1] * 39}": "line 3: .* does not hold 40 numbers",
    lines({"id": "a"}, {"price": 1}): "line 2: this arm has no id",
    lines({"id": True}): "line 1: the id takes an integer or",
    lines({"id": "a", "features": {"code": {"ean": 10**12}}}): "line 1: .* --ignore 'code'$",
    lines({"id": "a", "size": 1, "features": {"size": 2}}): "line 1: 'size' is both inside",
}


@pytest.mark.parametrize(("content", "cause"), WRONG.items(), ids=range(len(WRONG)))
def test_a_fault_is_named_with_its_line_and_its_remedy(read, content, cause):
    with pytest.raises(InvalidInput, match=cause):
        read(content)


@pytest.mark.parametrize(
    "content",
    [
        "code,ean,size\na,4006381333931,38",
        'code\tfeatures\na\t{"ean": 4006381333931, "size": 38}',
        lines({"code": "a", "ean": 4006381333931, "size": 38}),
        lines({"code": "a", "features": {"ean": 4006381333931, "size": 38}}),
    ],
)
def test_the_flags_work_in_every_format(read, content):
    arms = read(content, id="Code", ignore=["EAN"], text=["size"]).arms
    assert arms == [{"id": "a", "features": {"size": "38"}}]
    with pytest.raises(InvalidInput, match="did you mean 'size'"):
        read(content, id="code", ignore=["sise"])


def test_what_is_inside_features_is_a_feature_whatever_its_name(read):
    arm = {"id": "a", "features": {"id": "x", "published": True}}
    assert read(lines(arm)).arms == [arm]


def test_an_emptied_row_loses_its_features_but_a_file_of_ids_changes_none(read):
    assert read("id,sale\na,true\nb,").change.arm_features == {"a": {"sale": 1}, "b": {}}
    assert read("id\na\nb").change.arm_features == {}


def test_the_notes_say_what_each_column_became(read):
    rows = "".join(f'{n},Mug {n},{n},"a, b",0{n % 2}\n' for n in range(1, 21))
    assert read(f"sku,title,price,tags,zone\n{rows}21,,,,\n").notes == [
        "Columns: id is 'sku'.",
        "Feature 'price': numbers from 1 to 20, missing for 1 of the arms.",
        "Feature 'tags': text, such as 'a, b', missing for 1 of the arms. "
        "If a cell holds several values, give --list 'tags'.",
        "Feature 'title': text, such as 'Mug 1', missing for 1 of the arms. "
        "Nearly every arm has its own, which teaches a model nothing: --ignore 'title'?",
        "Feature 'zone': text, such as '01', missing for 1 of the arms. "
        "These look like numbers, but `where` must give them in quotes.",
    ]


ODD_NAMES = ["features", "features.id", "expires", "e[0]", "e[1]", "a_id", "column 1", ""]
ODD_CELLS = [
    *("", "1", "007", "1.234", "true", "a|b", "|", "1e999", "9" * 400, "0001-01-01", "9999-12-31"),
    *("[", "[]", "{}", "[[1],[2]]", "[null]", "[NaN]", "{1:'a'}", "{'a',1}", "[b'a']", "['a',...]"),
]


@examples(150)
@given(
    names=st.lists(st.sampled_from(ODD_NAMES), min_size=2, max_size=2, unique=True),
    cells=st.lists(st.sampled_from(ODD_CELLS), min_size=4, max_size=4),
    flag=st.sampled_from(["ignore", "text", "lists"]),
)
def test_odd_cells_are_refused_or_lose_no_arm(read, names, cells, flag):
    content = "id\t{}\t{}\na\t{}\t{}\nb\t{}\t{}\n".format(*names, *cells)
    with suppress(InvalidInput):
        assert read(content, "America/New_York", **{flag: names[:1]}).change.offer == ["a", "b"]


def test_recboles_item_file(read):
    file = read("item_id:token\tyear:token\tclass:token_seq\tprice:float\n1\t1995\t3 14\t2.5\n")
    features = {"year": "1995", "class": ["3", "14"], "price": 2.5}
    assert file.arms == [{"id": "1", "features": features}]


def test_a_list_with_no_header_keeps_its_first_arm(read):
    with pytest.raises(InvalidInput, match="give --no-header and --id 1"):
        read("boots\nhat\n")
    assert [arm["id"] for arm in read("boots\nhat\n", id="1", header=False).arms] == [
        "boots",
        "hat",
    ]


def test_ids_that_differ_only_in_case_or_spaces_are_flagged(read):
    file = read(lines({"id": "Boots"}, {"id": "boots "}, {"id": "hat"}))
    assert len(file.arms) == 3 and "stay separate: 'Boots' and 'boots '." in " ".join(file.notes)


@pytest.mark.parametrize(("clock", "hour"), [("12:00 AM", 0), ("9:00:00 am", 9), ("9:00PM", 21)])
def test_a_twelve_hour_clock(clock, hour):
    assert TimeReader("UTC").read(f"1970-01-01 {clock}", "expires") == hour * 3600


def test_nan_inside_the_features_is_a_missing_value_as_it_is_outside(read):
    inside = {"id": "a", "features": {"price": float("nan"), "size": 2}}
    outside = {"id": "a", "price": float("nan"), "size": 2}
    expected = [{"id": "a", "features": {"size": 2}}]
    assert read(lines(inside)).arms == read(lines(outside)).arms == expected
