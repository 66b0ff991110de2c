"""Every partition's latest share, as workers, the monitor and the commands all follow them."""

from collections.abc import Iterable

from evenhand.streams.state.manifest import Manifest
from evenhand.streams.state.snapshots import SnapshotReader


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
