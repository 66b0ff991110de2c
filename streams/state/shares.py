"""Every partition's latest share, as workers, the monitor and the commands all follow them."""

import secrets
from collections.abc import Iterable
from typing import Any

import msgspec

from evenhand.bandits.catalogue.catalogue import Catalogue, CatalogueState
from evenhand.bandits.catalogue.change import CatalogueChange
from evenhand.bandits.catalogue.eviction import TrafficClock, earliest
from evenhand.bandits.numeric.layout import Ints
from evenhand.bandits.numeric.stored_array import StoredArray
from evenhand.streams.state.manifest import Manifest
from evenhand.streams.state.snapshots import CATALOGUE, NAMED, SnapshotReader


class _PackedChange(CatalogueChange):
    """Leaves each arm's features encoded, since all at once they could take gigabytes."""

    arm_features: dict[str, msgspec.Raw] = msgspec.field(default={}, name="traits")  # type: ignore[assignment]


class CatalogueCheckpoint(msgspec.Struct):
    """The catalogue as the changes before `offset` left it. The first partition stores it."""

    offset: int
    base: CatalogueChange
    state: CatalogueState


class _PackedCheckpoint(CatalogueCheckpoint):
    base: _PackedChange


def encode_checkpoint(offset: int, catalogue: Catalogue) -> list[bytes]:
    """Return a `CatalogueCheckpoint` in pieces, most of which the catalogue holds anyway."""
    base: Any = catalogue.as_change(with_features=False)
    base.arm_features = msgspec.Raw(gap := secrets.token_bytes(16))
    checkpoint = CatalogueCheckpoint(offset, base, catalogue.state())
    before, after = msgspec.msgpack.encode(checkpoint).split(gap)
    return [before, *catalogue.arms.features.pieces(), after]


def restore_catalogue(catalogue: Catalogue, first_share: SnapshotReader) -> int:
    """Fill an empty catalogue from the checkpoint, if any. Return the offset to read on from."""
    is_whole = first_share.is_whole()
    checkpoints = list(first_share.segments(CATALOGUE, _PackedCheckpoint)) if is_whole else []
    first_share.stop_holding(CATALOGUE)  # from here on, the changes themselves are followed
    for checkpoint in checkpoints:
        catalogue.restore(checkpoint.base, checkpoint.state)
        return int(checkpoint.offset)
    return 0


class LatestShares:
    """Give each record of `.shares` to the reader of its partition."""

    def __init__(self, partitions: int, streams: Iterable[str]) -> None:
        self._readers = [SnapshotReader(streams) for _ in range(partitions)]

    def __len__(self) -> int:
        return len(self._readers)

    def __getitem__(self, partition: int) -> SnapshotReader:
        return self._readers[partition]

    def latest(self) -> dict[int, Manifest]:
        """Return the manifest of each partition that has one."""
        return {n: share.manifest for n, share in enumerate(self._readers) if share.manifest}

    def complete(self) -> list[Manifest]:
        """Return every partition's manifest, or none at all while any is missing."""
        latest = self.latest()
        return list(latest.values()) if len(latest) == len(self) else []

    def traffic_clock(self) -> TrafficClock:
        return earliest([manifest.progress.clock for manifest in self.latest().values()])

    def last_named(self) -> list[Ints]:
        """Return each partition's `LastNamed.times`, where it has stored them."""
        whole = (share for share in self._readers if share.is_whole())
        return [block.values() for share in whole for block in share.segments(NAMED, StoredArray)]
