"""What keeps a large catalogue quick and small gives the same answers as the plain way."""

import msgspec
import numpy as np
import pytest

from evenhand.bandits.catalogue import live_rows, packed_mapping
from evenhand.bandits.catalogue.catalogue import Catalogue
from evenhand.bandits.catalogue.change import CatalogueChange, offering
from evenhand.bandits.inputs.rules import parse_rules
from evenhand.streams.state.manifest import Manifest
from evenhand.streams.state.shares import CatalogueCheckpoint, encode_checkpoint, restore_catalogue
from evenhand.streams.state.snapshots import (
    CATALOGUE,
    SnapshotPlanner,
    SnapshotReader,
    SnapshotSegment,
)

FILTERS = [
    ({"shelf": ["a", "b"]}, lambda arm: arm["shelf"] in "ab"),
    ({"shelf": {"not": "a"}, "price": 3}, lambda arm: arm["shelf"] != "a" and arm["price"] == 3),
    ({"price": {"min": 2, "max": 5}}, lambda arm: 2 <= arm["price"] <= 5),
    ({"tags": ["x", 1]}, lambda arm: bool({"x", 1} & set(arm["tags"]))),
]


@pytest.fixture(autouse=True)
def few_arms_count_as_many(monkeypatch):
    monkeypatch.setattr(packed_mapping, "_MOST_UNPACKED", 10)
    monkeypatch.setattr(live_rows, "_FEW_ROWS", 0)
    monkeypatch.setattr(live_rows, "_STRIDE", 4)


def changing_catalogue(changes=40):
    """After each change, yield the catalogue and the features of its arms."""
    draws, catalogue, held = np.random.default_rng(0), Catalogue(), {}
    for _ in range(changes):
        added, deleted, retired = ([f"a{n}" for n in draws.choice(300, k)] for k in (20, 5, 2))
        arms = [
            {
                "id": arm,
                "features": {
                    "shelf": "abcd"[draws.integers(4)],
                    "price": int(draws.integers(8)),
                    "tags": ["x", "y", 1, 2][draws.integers(4) :: 3],
                    "text": draws.normal(size=40),
                },
                "published": (start := int(draws.integers(60))),
                "expires": start + int(draws.integers(1, 40)),
            }
            for arm in added
        ]
        catalogue.apply(offering(arms))
        catalogue.apply(CatalogueChange(delete=deleted, retire=retired))
        held |= {arm["id"]: arm["features"] for arm in arms}
        held = {arm: features for arm, features in held.items() if arm not in deleted}
        yield catalogue, held


def test_where_follows_every_change_though_it_is_asked_only_now_and_then():
    for step, (catalogue, held) in enumerate(changing_catalogue()):
        for where, meets in FILTERS[step % 3 :] * 2:
            rows = np.flatnonzero(catalogue.attribute_index.matches(parse_rules(where).where))
            found = {catalogue.arms.ids[row] for row in rows}
            assert found == {arm for arm, features in held.items() if meets(features)}


def test_live_rows_are_right_at_times_in_any_order():
    draws = np.random.default_rng(1)
    for catalogue, _ in changing_catalogue():
        for time in (draws.integers(-5, 100) + draws.integers(-4, 5, 30).cumsum() / 2).tolist():
            plainly = catalogue.arms.is_offered(slice(None), time)
            assert catalogue.live_rows.at(time).tolist() == plainly.tolist()


def test_packed_features_are_stored_as_plain_ones_are_and_come_back_whole():
    *_, (catalogue, _) = changing_catalogue(5)
    packed = encode_checkpoint(7, catalogue)
    plain = msgspec.msgpack.encode(CatalogueCheckpoint(7, catalogue.as_change(), catalogue.state()))
    assert msgspec.msgpack.decode(b"".join(packed)) == msgspec.msgpack.decode(plain)
    plan = SnapshotPlanner(0).plan({CATALOGUE: SnapshotSegment(packed, True)}, Manifest())
    share, restored = SnapshotReader(), Catalogue()
    for offset, record in enumerate([*plan.chunks, plan.manifest]):
        share.take(offset, *record)
    assert restore_catalogue(restored, share) == 7
    assert share.is_whole() and not any(share.records[key] for key, _ in plan.chunks)
    assert restored.as_change() == catalogue.as_change()
    assert restored.arms.attributes == catalogue.arms.attributes


def test_a_tombstone_lasts_from_the_latest_deletion():
    catalogue, day = Catalogue(), 86_400
    for time in (0, 10 * day):
        catalogue.apply(CatalogueChange(offer=["a"], time=time))
        catalogue.apply(CatalogueChange(delete=["a"], time=time))
    catalogue.apply(CatalogueChange(time=23 * day))
    assert list(catalogue.arms.tombstones) == ["a"]
    catalogue.apply(CatalogueChange(time=24 * day))
    assert not catalogue.arms.tombstones


@pytest.mark.parametrize("size", [0, 1, 1_500_000])
def test_a_segment_of_any_size_comes_back_from_its_chunks(size):
    value = np.random.default_rng(0).bytes(size)
    segment = SnapshotSegment(msgspec.msgpack.encode(value), True)
    plan, share = SnapshotPlanner(0).plan({CATALOGUE: segment}, Manifest()), SnapshotReader()
    for offset, record in enumerate([*plan.chunks, plan.manifest]):
        share.take(offset, *record)
    assert len(plan.chunks) == 1 + size // 2**19
    assert list(share.segments(CATALOGUE, bytes)) == [value]
