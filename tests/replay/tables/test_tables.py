"""However a table was saved, it reads the same or is refused with the cause."""

import bz2
import gzip
import json
import lzma
from io import BytesIO
from pathlib import Path
from zipfile import ZipFile

import polars as pl
import pytest
import xlsxwriter
import zstandard

from evenhand.bandits.errors import InvalidInput
from evenhand.replay.tables import read_table
from evenhand.replay.tables.decoding import decode

HEADER = ["user", "city", "spend"]
ROWS = [["007", "Orléans", 1234.5], ["7", "Le Mans", None], ["8", None, 0.25]]
CSV = "user,city,spend\n007,Orléans,1234.5\n7,Le Mans,\n8,,0.25\n"
FRENCH = CSV.replace(",", ";").replace(".", ",")
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]


def zipped(files):
    with ZipFile(content := BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return content.getvalue()


def workbook(**sheets):
    with xlsxwriter.Workbook(content := BytesIO()) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)
    return content.getvalue()


def parquet(frame):
    frame.write_parquet(content := BytesIO())
    return content.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(content, expect=("user",)):
        path = tmp_path / "table"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, expect)

    return read


SAME = {
    "clean": CSV,
    "tabs": CSV.replace(",", "\t"),
    "bars": CSV.replace(",", "|"),
    "double colons": CSV.replace(",", "::"),
    "decimal commas": FRENCH,
    "thousands points": FRENCH.replace("1234", "1.234"),
    "thousands spaces": FRENCH.replace("1234", "1\u202f234"),
    "thousands commas": CSV.replace("1234.5", '"$1,234.50"'),
    "percent": CSV.replace("0.25", "25%"),
    "n/a": CSV.replace("Mans,", "Mans,#N/A"),
    "bom": CSV.encode("utf-8-sig"),
    "latin-1": FRENCH.encode("latin-1"),
    "utf-16": CSV.encode("utf-16"),
    "utf-16 with no mark": CSV.encode("utf-16-be"),
    "split accents": CSV.replace("é", "e\u0301"),
    "no-break space": CSV.replace("Le ", "Le\xa0"),
    "crlf": CSV.replace("\n", "\r\n"),
    "cr": CSV.replace("\n", "\r"),
    "empty rows": "\n" + CSV.replace("\n", "\n,,\n \n"),
    "spaces": CSV.replace(",", ", ").replace("Le Mans", '"Le Mans"'),
    "spare separators": CSV.replace("\n", ",\n"),
    "title": "Sales, by user\n\n" + CSV,
    "titles with commas": "Sales, by user\nMay, 2025\nParis, France\n" + FRENCH,
    "export details": "User:,me,\nDate:,today,\n" + CSV,
    "groups over the header": "who,where,money\n" + CSV,
    "excel's hint": "sep=;\n" + FRENCH,
    "header's case": CSV.replace("user,city", "USER , City"),
    "units": CSV.replace("spend\n", "spend\n-,-,$\n"),
    "one unit": CSV.replace("spend\n", "spend\n,,$\n"),
    "copied from Markdown": f"```csv\n{CSV}```\n",
    "totals": CSV + "Total,,1234.75\n",
    "a count at the foot": CSV + "Total: 3 rows,,\n",
    "joined files": CSV.replace("\n8", "\nuser,city,spend\n8"),
    "gzip": gzip.compress(CSV.encode()),
    "bzip2": bz2.compress(CSV.encode()),
    "xz": lzma.compress(CSV.encode()),
    "zstd": zstandard.compress(CSV[:9].encode()) + zstandard.compress(CSV[9:].encode()),
    "zip": zipped({"a.csv": CSV, "__MACOSX/._a.csv": ""}),
    "json lines": "\n".join(map(json.dumps, RECORDS)),
    "json array": json.dumps(RECORDS, indent=1),
    "parquet": parquet(pl.DataFrame(RECORDS)),
    "gzipped parquet": gzip.compress(parquet(pl.DataFrame(RECORDS))),
    "xlsx": workbook(data=[HEADER, *ROWS]),
    "xlsx with notes": workbook(notes=[["text"]] * 30, data=[["Title"], [], HEADER, *ROWS]),
    "zipped xlsx": zipped({"a.xlsx": workbook(data=[HEADER, *ROWS])}),
}


@pytest.mark.parametrize("name", SAME)
def test_every_way_of_saving_reads_the_same(read, name):
    table = read(SAME[name])
    user, city, spend = map(table.column, HEADER)
    columns = table.ids(user), table.text(city), table.numbers(spend)
    assert [list(row) for row in zip(*columns, strict=True)] == ROWS
    assert table.frame.width == 3


REFUSED = {
    "": "no rows of data",
    "user,spend\n": "no rows of data",
    CSV + "9,Paris, 5e,1\n": "line 5: expected 3 fields and found 4",
    CSV + "9,Paris, 5e,\n": "line 5: expected 3 fields and found 4",
    "user,spend\n1,2,5\n2,3,5\n": "line 2: expected 2 fields and found 3",
    CSV + "9,Par": "line 5: expected 3 fields and found 2",
    CSV + '9,"Paris,1\n10,Nice,2\n': "line 5: a quoted value is not closed",
    CSV + '9,"Saint\nMalo",1\n10,Nice,lots\n': "line 7: 'lots' in column 'spend' is not a number",
    CSV + "9,Nice,1e999\n": "'1e999' in column 'spend' is not a number",
    CSV + '9,Nice,"1,5"\n': "line 5: '1,5' in column 'spend' is not a number",
    "user,spend\n1,$5\n2,€5\n": "is not a number",
    "user;spend\n1;1.234\n2;5\n": "line 2: '1.234' in column 'spend' could hold decimals",
    "user\tspend\n1\t950\n2\t1.234\n": "line 3: '1.234' in column 'spend' could hold decimals",
    'user,spend\n1,5\n2,"1,234"\n': "line 3: '1,234' in column 'spend' could hold decimals",
    "user,spend\n1.23457E+15,1\n": "id rounded by a spreadsheet",
    "user,spend,Spend\n1,2,3\n": "2 columns named 'spend'",
    "user,spent\n1,2\n": "unknown column 'spend'; did you mean 'spent'",
    "user,^a$\n1,2\n": "cannot be read; rename it",
    '{"user": 1, "spend": 2}\n\n{"user": 2,': "line 3: not JSON",
    '{"user": 1, "spend": 2}\n[1]': "line 2: expected a JSON object",
    '{"user": [1], "spend": 2}': "holds lists",
    '{"user": 1, "spend": Infinity}': "is not a number",
    "user,spend\n、,1\n".encode("shift_jis"): "line 2: not UTF-8",
    gzip.compress(CSV.encode(), mtime=0)[:-12]: "cannot unpack",
    zstandard.compress(CSV.encode())[:-4]: "cut short",
    zipped({"a.csv": CSV, "b.csv": CSV}): "holds 2 files",
    SAME["parquet"][:-20]: "as Parquet",
    SAME["xlsx"][:-99]: "cannot unpack",
    workbook(data=[[], ["Title"], HEADER, ["1", "Nice", "lots"]]): "row 4: 'lots'",
    b"\x7fELF\x02\x01\x01": "is not CSV",
}


@pytest.mark.parametrize(("content", "cause"), REFUSED.items(), ids=REFUSED.values())
def test_what_cannot_be_read_for_sure_is_refused(read, content, cause):
    with pytest.raises(InvalidInput, match=cause):
        table = read(content)
        table.ids(table.column("user"))
        table.numbers(table.column("spend"))


@pytest.mark.parametrize(
    ("content", "value"),
    [
        ("user,spend\n1,1.234\n", 1.234),
        ("user\tspend\n1\t1.234\n", 1.234),
        ("user;spend;tax\n1;1.234;0.5\n", 1.234),
        ("user;spend;tax\n1;1.234;0,5\n", 1234),
        ("user;spend;tax\n1;1,234;0,5\n", 1.234),
        ('user,spend,tax\n1,"1,234",0.5\n', 1234),
        (parquet(pl.DataFrame({"spend": [3.7]}, {"spend": pl.Float32})), 3.7),
    ],
    ids=range(7),
)
def test_the_rest_of_the_file_settles_a_doubtful_number(read, content, value):
    assert read(content).numbers("spend").to_list() == [value]


def test_an_integer_and_its_string_are_one_id_but_a_padded_one_is_not(read):
    users = [7, "7", 7.0, "007", 2**63 + 1]
    table = read("\n".join(json.dumps({"user": user}) for user in users))
    assert table.ids("user").to_list() == ["7", "7", "7", "007", str(2**63 + 1)]


@pytest.mark.parametrize(
    ("written", "meant"),
    [("1.960000000000000000e+02", "196"), ("１２", "12"), ("12,0", "12"), ("1.000", "1.000")],
)
def test_a_whole_number_is_the_same_id_however_it_is_spelt(read, written, meant):
    assert read(f"user;spend\n{written};1\n5;1\n").ids("user").to_list() == [meant, "5"]


def test_what_a_program_writes_for_no_value_is_no_id(read):
    table = read("user,spend\nann,1\nNULL,1\n\\N,1\n#N/A,1\nNaN,1\nNan,1\n#go,1\n")
    assert table.ids("user").to_list() == ["ann", None, None, None, None, "Nan", "#go"]


@pytest.mark.parametrize("save", [json.dumps, lambda records: parquet(pl.DataFrame(records))])
def test_lists_of_so_many_numbers_are_a_vector_and_other_lists_are_values(read, save):
    table = read(save([{"at": [0.5, 2.0], "saw": [7]}, {"at": None, "saw": [7, 8]}]))
    assert table.frame.to_dict(as_series=False) == {
        "at[0]": [0.5, None],
        "at[1]": [2, None],
        "saw": [["7"], ["7", "8"]],
    }


@pytest.mark.parametrize("separator", [",", "\t", " ", "  ", "::"])
def test_a_file_with_no_header_keeps_its_first_row(read, separator):
    table = read("ann,10,5\nbob,20,3\n".replace(",", separator))
    assert table.text("1").to_list() == ["ann", "bob"]
    assert table.notes == ["table has no header, so its columns go by number."]


@pytest.mark.parametrize("first", ["NaN", "n/a", "７"])
def test_an_odd_number_does_not_make_the_first_row_a_header(read, first):
    assert len(read(f"{first},10,5\n8,20,3\n9,20,3\n")) == 3


def test_an_unnamed_index_is_a_column_and_not_a_reason_to_skip_the_header(read):
    assert read(",a,b\n0,x,1\n1,y,2\n", expect=()).frame.columns == ["column 1", "a", "b"]


def test_a_quote_in_plain_tsv_is_a_character(read):
    assert read('user\tname\n1\t"Weird Al" Yankovic\n').text("name")[0] == '"Weird Al" Yankovic'


@pytest.mark.parametrize(
    "encoding", ["utf-8", "cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
@pytest.mark.parametrize("word", ["é", "café", "x", "ÉTÉ", "€5", "Straße", "a\x1fé"])
def test_the_shortest_files_keep_their_text(word, encoding):
    assert decode(Path("table"), f"id\n{word}".encode(encoding))[0] == f"id\n{word}"


def test_one_accent_at_the_end_of_a_long_file_settles_its_encoding(read):
    content = ("user\n" + "ann\n" * 100_000 + "zoé").encode("cp1252")
    assert read(content).text("user")[-1] == "zoé"


def test_text_in_another_encoding_is_shown_as_it_was_read(read):
    [note] = read("user,spend\nМосква,1\n".encode("cp1251")).notes
    assert "line 2 has 'Ìîñêâà'. If that is wrong, save the file as UTF-8." in note


def test_whatever_is_skipped_or_guessed_is_noted(read):
    table = read(("Sales\n" + CSV + "Total,,1\n").encode("latin-1"))
    assert table.notes == [
        "table is not UTF-8; read it as Latin-1 (Windows-1252), in which line 3 has 'Orléans'. "
        "If that is wrong, save the file as UTF-8.",
        "Skipped what stands above line 2 ('Sales').",
        "Skipped the totals on line 6.",
    ]
