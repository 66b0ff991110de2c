"""Storing the catalogue whole now and then, so that a start costs what is live."""

import msgspec

from evenhand.agents.worker.model_replica import ModelReplica
from evenhand.bandits.numeric.stored_array import StoredArray
from evenhand.streams.state.shares import encode_checkpoint
from evenhand.streams.state.snapshots import CATALOGUE, NAMED, SnapshotSegment, size_of

_LEAST_BYTES = 64 << 10  # of changes, before another checkpoint is worth writing
_encode = msgspec.msgpack.Encoder().encode


class CatalogueCheckpointer:
    """Adds the catalogue's streams to one partition's snapshots."""

    def __init__(self, replica: ModelReplica, partition: int) -> None:
        self._replica, self._partition = replica, partition
        self._due_at = 0  # in bytes of changes that the replica has read
        self._named = b""
        replica.registry.merge_last_named()  # the former owner's are about to be replaced

    def segments(self) -> dict[str, SnapshotSegment]:
        replica, segments = self._replica, {}
        catalogue = replica.registry.catalogue
        # As with deltas: once the changes outweigh the whole, the whole replaces them.
        if self._partition == 0 and replica.catalogue_bytes >= self._due_at:
            pieces = encode_checkpoint(replica.catalogue_end, catalogue)
            segments[CATALOGUE] = segment = SnapshotSegment(pieces, is_base=True)
            self._due_at = replica.catalogue_bytes + max(_LEAST_BYTES, size_of(segment.data) // 2)
        # Which arms are idle matters only as the catalogue fills up.
        if catalogue.arms.implicit and 2 * len(catalogue.arms.row_of) >= catalogue.arms.max_arms:
            data = _encode(StoredArray.of(replica.registry.last_named.times))
            if data != self._named:
                segments[NAMED], self._named = SnapshotSegment(data, is_base=True), data
        return segments
