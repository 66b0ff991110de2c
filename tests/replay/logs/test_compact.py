"""Reading the compact log. `VERSION_1` must give these rounds for ever, so never edit it."""

import bz2
import gzip
import lzma
import tracemalloc

import pytest
import zstandard

from evenhand import InvalidInput, read_log
from evenhand.replay.logs import lines, load_log, open_log

VERSION_1 = """\
{"format":"evenhand-compact-log","version":1}
{"type":"arm","id":"tote","position":2,"features":{"price":9.0},"attributes":{"price":[9.0]}}
{"type":"arm","id":"boots","position":0,"attributes":{"shelf":["shoes","sale"],"price":[0.0]}}
{"type":"arm","id":"été","position":1,"published":100.0,"expires":200.0}
{"type":"round","id":"e1","user":"u7","policy":"p","time":5,"features":{"age":31},\
"shown":["tote"],"propensities":[0.25],"rewards":[1.0],"candidates":3,"as_of":100.0}
{"type":"round","shown":["boots"],"rewards":[0],"candidates":2,"as_of":200.0}
{"type":"round","shown":["tote"],"rewards":[0],"candidates":2,"where":{"shelf":{"not":["sale"]}}}
{"type":"round","shown":["boots"],"rewards":[0],"candidates":1,"where":{"price":{"max":0.0}}}
{"type":"round","shown":["tote"],"rewards":[0],"candidates":1,"exclude":["été"],"blocked":["boots"]}
{"type":"round","shown":["tote","été"],"rewards":[0,1],"pinned":["tote"],"candidates":2}
{"type":"removal","id":"boots"}
{"type":"arm","id":"tote","position":0}
{"type":"round","shown":["tote"],"rewards":[0],"candidates":2}
{"type":"round","eligible":["x","tote"],"arm_features":{"x":{"a":1}},"shown":["x"],"rewards":[0],\
"candidates":2}
"""
LINES = VERSION_1.splitlines(keepends=True)
PACKERS = {
    "gzip": gzip.compress,
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "zstd": lambda data: zstandard.compress(data[:500]) + zstandard.compress(data[500:]),
}


def written(tmp_path, content):
    (path := tmp_path / "log").write_bytes(content if type(content) is bytes else content.encode())
    return path


def test_version_1_gives_the_same_rounds(tmp_path):
    path, priced = written(tmp_path, VERSION_1), {"tote": {"price": 9}}
    assert [(r.eligible, r.pinned, r.arm_features) for r in load_log(path).rounds] == [
        (["boots", "été", "tote"], [], priced),
        (["boots", "tote"], [], priced),
        (["été", "tote"], [], priced),
        (["boots"], [], {}),
        (["tote"], [], priced),
        (["boots", "été"], ["tote"], priced),
        (["tote", "été"], [], {}),
        (["x", "tote"], [], {"x": {"a": 1}}),
    ]
    first = {"user": "u7", "features": {"age": 31}, "arms": ["tote"], "propensities": [0.25]}
    first |= {"reward": 5, "reward_range": (1, 5)}
    assert read_log(path, reward_range=(1, 5))[0] == first
    assert read_log(path, arm_features=True)[0]["arm_features"] == priced


@pytest.mark.parametrize(
    "save",
    [
        *PACKERS.values(),
        lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"),
        lambda data: data.replace(b":1}", b":1.0}").replace(b'"position":2', b'"position":"2"'),
        lambda data: data.decode().encode("utf-16"),
        lambda data: data.decode().encode("cp1252"),
    ],
)
def test_it_reads_alike_however_it_was_saved(tmp_path, save, monkeypatch):
    expected = load_log(written(tmp_path, VERSION_1))
    monkeypatch.setattr(lines, "_CHUNK_BYTES", 1)
    log = load_log(written(tmp_path, save(VERSION_1.encode())))
    log.notes[:] = [note for note in log.notes if "is not UTF-8" not in note]
    assert log == expected


@pytest.mark.parametrize("packer", PACKERS)
def test_a_compressed_file_that_is_cut_short_is_refused(tmp_path, packer):
    with pytest.raises(InvalidInput, match="cannot unpack"):
        load_log(written(tmp_path, PACKERS[packer](VERSION_1.encode())[:-3]))


def test_joined_files_each_start_with_an_empty_catalogue(tmp_path):
    second = "".join([LINES[0], LINES[2], LINES[7].replace(',"where":{"price":{"max":0.0}}', "")])
    assert load_log(written(tmp_path, VERSION_1 + second)).rounds[-1].eligible == ["boots"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (VERSION_1.replace('"version":1', '"version":2'), "line 1: .*version 2.*upgrade"),
        (VERSION_1.replace('"version":1', '"version":"x"'), "line 1: .*at `version`"),
        ("".join(LINES[1:]), "line 1: this is from a compact log"),
        ("".join(LINES[4:]), "line 1: this is from a compact log"),
        ("".join(LINES[:2] + LINES[3:]), "line 4: the round had 3 candidates.*gives it 2"),
        ("".join(LINES[:4]), "holds no round"),
        (VERSION_1.replace('"removal"', '"removed"'), "line 11: .*'removed'"),
        (VERSION_1.replace('"max"', '"most"'), "line 8: where"),
        (VERSION_1.replace('"pinned":["tote"]', '"pinned":["été"]'), "line 10: pinned must"),
        (VERSION_1.replace('["boots"],"rewards"', '["été"],"rewards"'), "line 6: .*not among"),
    ],
)
def test_a_damaged_file_is_refused_with_the_place_and_the_cause(tmp_path, text, message):
    with pytest.raises(InvalidInput, match=message):
        load_log(written(tmp_path, text))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_json_lines_are_not_held_in_memory(tmp_path, pack, monkeypatch):
    monkeypatch.setattr(lines, "_CHUNK_BYTES", 4096)
    line = '{"arms":["a"],"rewards":[1],"features":{"text":"%s"}}\n' % ("x" * 10_000)
    path = written(tmp_path, pack(line.encode() * 1000))
    tracemalloc.start()
    try:
        assert sum(1 for _ in open_log(path)) == 1000
        assert tracemalloc.get_traced_memory()[1] < 1_000_000  # a tenth of the text
    finally:
        tracemalloc.stop()
