"""Finding and downloading a dataset's files, against a server on loopback."""

import gzip
import hashlib
import os
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from zipfile import ZipFile

import pytest

from evenhand.bandits.errors import Failure, InvalidInput
from evenhand.replay.datasets import is_available, load_dataset
from evenhand.replay.datasets.builtin.downloads import DatasetFiles, Download
from tests.support import free_port

CONTENT = b"1,2,3\n"
SHA256 = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EVENHAND_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("EVENHAND_DATA", raising=False)
    return tmp_path / "cache" / "data"


@pytest.fixture
def site(tmp_path):
    (tmp_path / "plain.txt").write_bytes(CONTENT)
    with ZipFile(tmp_path / "packed.zip", "w") as archive:
        archive.writestr("inner/table.gz", gzip.compress(CONTENT))
        archive.writestr("readme", "unwanted")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_files_are_checked_unpacked_and_downloaded_once(site, cache, capsys):
    downloads = (
        Download(f"{site}/plain.txt", f"sha256:{SHA256}"),
        Download(f"{site}/packed.zip", members={"inner/table.gz": SHA256}),
    )
    files = DatasetFiles("toy", ("plain.txt", "table.gz"), downloads)
    assert files.find() is None
    assert files.fetch() == cache / "toy"
    assert {path.name for path in cache.rglob("*")} == {"toy", "plain.txt", "table.gz"}
    assert (cache / "toy" / "plain.txt").read_bytes() == CONTENT
    printed = capsys.readouterr()
    assert "Downloading plain.txt" in printed.err
    assert printed.out == ""

    assert files.fetch() == cache / "toy"
    assert capsys.readouterr().err == ""  # the server logs each request there


@pytest.mark.parametrize(
    ("path", "checks", "cause"),
    [
        ("plain.txt", {"checksum": "sha256:" + "0" * 64}, "does not match"),
        ("packed.zip", {"members": {"inner/table.gz": "0" * 64}}, "does not match"),
        ("packed.zip", {"members": {"moved": None}}, "no item named"),
        ("plain.txt", {"members": {"table": None}}, "not a zip"),
        ("gone.zip", {}, "404"),
    ],
)
def test_a_failed_download_keeps_nothing_and_says_where_to_put_it(site, cache, path, checks, cause):
    good = Download(f"{site}/plain.txt", f"sha256:{SHA256}")
    with pytest.raises(Failure, match=cause) as failure:
        DatasetFiles("toy", ("*",), (good, Download(f"{site}/{path}", **checks))).fetch()
    assert f"Put these in {cache / 'toy'}" in str(failure.value)
    assert not any(path.is_file() for path in cache.rglob("*"))


def test_an_unreachable_server_is_one_short_reason():
    url = f"http://127.0.0.1:{free_port()}/plain.txt"
    with pytest.raises(Failure, match=rf"{url}: \[Errno \d+\] Connection refused\n"):
        DatasetFiles("toy", ("*",), (Download(url),)).fetch()


def test_every_folder_of_the_search_path_is_tried(tmp_path, monkeypatch):
    assert not is_available("movielens")
    (tmp_path / "empty" / "ml-100k").mkdir(parents=True)
    (tmp_path / "ml-100k").mkdir()
    ratings = tmp_path / "ml-100k" / "u.data"
    ratings.write_text("1\t10\t5\t0\n2\t20\t3\t0\n")
    monkeypatch.setenv("EVENHAND_DATA", f"{tmp_path / 'empty'}{os.pathsep}{tmp_path}")
    assert is_available("movielens")
    assert load_dataset("movielens").payoffs.tolist() == [[1, 0], [0, 0]]

    ratings.write_text("<html>Sign in</html>")
    with pytest.raises(InvalidInput, match="ml-100k are not as published"):
        load_dataset("movielens")
