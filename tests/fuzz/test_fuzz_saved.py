"""Files that `Recommender.save` wrote."""

import msgspec
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from evenhand import Recommender
from tests.fuzz.strategies import altered, damaged, examples, unless_refused

STORABLE = st.sampled_from(
    [None, True, -1, 0, 1, 9, 2**40, 2**64 - 1, 0.5, "", "a", "O", "<i4", b"", b"\xff" * 12, [], {}]
)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A file's bytes. It has settled decisions, and an open one for each of the ids 4 and 5."""
    recommender = Recommender(arms={"a": {"price": 3}, "b": {}}, seed=0, wait=3)
    for number in range(1, 6):
        recommender.decide(f"user {number % 2}", {"x": number})
        if number < 4:
            recommender.reward(number, 1)
    recommender.save(path := tmp_path_factory.mktemp("saved") / "model")
    return path.read_bytes()


@examples(150)
@given(data=st.data())
def test_a_damaged_file_is_refused_or_holds_what_was_saved(tmp_path, saved, data):
    (path := tmp_path / "model").write_bytes(data.draw(damaged(saved)))
    if recommender := unless_refused(Recommender.load, path):
        recommender.save(path)
        assert path.read_bytes() == saved


@examples(150)
@given(data=st.data())
def test_a_file_with_a_true_checksum_of_other_content(tmp_path, saved, data):
    head, _, body = saved.partition(b"\n")
    content = zstandard.decompress(body)
    changed = altered(msgspec.msgpack.decode(content), STORABLE).map(encode_if_unicode)
    body = zstandard.ZstdCompressor(write_checksum=True).compress(data.draw(changed))
    (path := tmp_path / "model").write_bytes(head + b"\n" + body)
    if recommender := unless_refused(Recommender.load, path):
        # The checksum is all that vouches for the numbers inside, so no kernel is run on them.
        recommender.save(path)
        first = path.read_bytes()
        Recommender.load(path).save(path)
        assert path.read_bytes() == first


def encode_if_unicode(value):
    try:
        return msgspec.msgpack.encode(value)
    except UnicodeEncodeError:
        return b""
