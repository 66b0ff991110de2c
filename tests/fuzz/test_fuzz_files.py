"""Tables and logs, in every format."""

import bz2
import csv
import gzip
import json
import lzma
from io import BytesIO, StringIO
from zipfile import ZipFile

import polars as pl
import xlsxwriter
import zstandard
from hypothesis import example, given
from hypothesis import strategies as st

from evenhand import Recommender, read_log
from evenhand.replay.tables import read_table
from tests.fuzz.strategies import altered, as_json, damaged, examples, scalars, unless_refused
from tests.replay.logs.test_compact import LINES as COMPACT_LINES

GRID = [
    ["user", "arm", "reward", "propensity", "city", "spend"],
    ["007", "a", 1, 0.5, "Orléans", "1,234.5"],
    ["7", "b", 0, 0.25, "Le Mans", None],
    ["8", "a", 0, 1, None, 0.25],
]
RECORDS = [
    dict(zip(GRID[0], row, strict=True)) | {"eligible": ["a", "b"], "home": {"at": [1, n]}}
    for n, row in enumerate(GRID[1:])
]
NATIVE = [
    {"id": 1, "user": "u", "time": 1, "features": {"x": 1}, "arms": ["a"], "reward": 1},
    {
        "features": '{"x": 2}',
        "eligible": ["a", "b"],
        "arm_features": {"a": {"price": 3}},
        "arms": ["a", "b"],
        "propensities": [0.5, None],
        "rewards": [1, 0],
    },
]
_SHARED = {"FromUrl": [{"x": 1}], "_multi": [{"_tag": "a", "j": [{"y": 1}]}, {"i": {"id": "b"}}]}
DSJSON = [
    {"_label_cost": -1, "_label_probability": 0.5, "_label_Action": 1, "c": _SHARED, "_user": "u"},
    {
        "Timestamp": "2026-01-01T00:00:00.0000000Z",
        "EventId": "e2",
        "c": _SHARED,
        "_outcomes": [{"_label_cost": 0, "_a": [n], "_p": [0.5]} for n in (0, 1)],
    },
    {"RewardValue": 1, "EventId": "e0"},
]


def rows_of(grid):
    return [row if isinstance(row, list) else [row] for row in grid]


def delimited(grid, separator=",", encoding="utf-8"):
    csv.writer(text := StringIO(), delimiter=separator).writerows(rows_of(grid))
    return text.getvalue().encode(encoding, "replace")


def json_lines(records):
    return b"\n".join(map(as_json, records))


def workbook(grid):
    with xlsxwriter.Workbook(content := BytesIO(), {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(rows_of(grid)):
            cells = [cell if cell in (None, 0, 1, 0.5) else ascii(cell).strip("'") for cell in row]
            sheet.write_row(number, 0, cells)
    return content.getvalue()


def zipped(files):
    with ZipFile(content := BytesIO(), "w") as topic_reader:
        for name, data in files.items():
            topic_reader.writestr(name, data)
    return content.getvalue()


def parquet(records):
    pl.DataFrame(records, strict=False).write_parquet(content := BytesIO())
    return content.getvalue()


def unzipped(content):
    with ZipFile(BytesIO(content)) as topic_reader:
        return {name: topic_reader.read(name) for name in topic_reader.namelist()}


CSV, PARTS, SHEET = delimited(GRID), unzipped(workbook(GRID)), "xl/worksheets/sheet1.xml"
COMPRESSED = [
    *(gzip.compress(CSV, mtime=0), bz2.compress(CSV), lzma.compress(CSV)),
    *(zstandard.compress(CSV), zipped({"table.csv": CSV})),
]
grids = altered(GRID, scalars)
TEXT = st.one_of(
    st.builds(
        delimited, grids, st.sampled_from(",;\t| "), st.sampled_from(["utf-8", "utf-16", "cp1252"])
    ),
    damaged(CSV),
    damaged(b"sep=;\n" + delimited(GRID, ";")),
    st.sampled_from(COMPRESSED).flatmap(damaged),
)
WORKBOOKS = st.one_of(
    grids.map(workbook),
    damaged(zipped(PARTS)),
    damaged(PARTS[SHEET]).map(lambda sheet: zipped(PARTS | {SHEET: sheet})),
)


def json_files(records):
    changed = altered(records)
    return changed.map(json_lines) | changed.map(as_json) | damaged(json_lines(records))


def check_table(path, content):
    path.write_bytes(content)
    if (table := unless_refused(read_table, path, ["user", "arm"])) is not None:
        assert len(table) == len(table.places) > 0
        for column in table.frame.columns:
            for take in (table.text, table.ids, table.numbers):
                cells = unless_refused(take, column)
                assert cells is None or len(cells) == len(table)
    check_log(path, content)


def check_log(path, content):
    path.write_bytes(content)
    recommender = Recommender(seed=0)
    if (log := unless_refused(read_log, path)) and unless_refused(recommender.warm_start, log):
        recommender.save(path)
        assert Recommender.load(path).decide() == recommender.decide()


@examples(50)
@given(content=TEXT)
def test_delimited_text(tmp_path, content):
    check_table(tmp_path / "table", content)


@examples(40)
@example(content=as_json({"": 1, "unnamed": 2}))
@given(content=json_files(RECORDS))
def test_json_tables(tmp_path, content):
    check_table(tmp_path / "table", content)


@examples(25)
@given(content=WORKBOOKS)
def test_workbooks(tmp_path, content):
    check_table(tmp_path / "table", content)


@examples(25)
@example(content=parquet({"arm": ["a"], "time": pl.Series([2**62]).cast(pl.Datetime("ms"))}))
@example(content=parquet({"arms": [["a"]], "time": pl.Series([10**15]).cast(pl.Datetime("ms"))}))
@given(content=damaged(parquet(RECORDS)) | damaged(parquet(NATIVE[1:])))
def test_parquet(tmp_path, content):
    check_table(tmp_path / "table", content)


@examples(100)
@example(content=as_json(NATIVE[0] | {"features": '{"a":' + "[" * 5000}))
@given(content=json_files(NATIVE))
def test_native_logs(tmp_path, content):
    check_log(tmp_path / "log", content)


@examples(100)
@given(content=json_files([json.loads(line) for line in COMPACT_LINES]))
def test_compact_logs(tmp_path, content):
    check_log(tmp_path / "log", content)


@examples(100)
@example(content=as_json(DSJSON[0] | {"Timestamp": "\udce9"}))
@given(content=json_files(DSJSON))
def test_dsjson_logs(tmp_path, content):
    check_log(tmp_path / "log", content)
