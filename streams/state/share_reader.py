"""A whole system as its catalogue and shares show it: what the monitor and the commands read."""

import math
import time
from collections.abc import Iterable, Sequence
from typing import Any

from kafka import KafkaConsumer
from msgspec.structs import replace

from evenhand.bandits.catalogue.catalogue import Catalogue
from evenhand.bandits.metrics.measures import PartitionCounts, PolicyMeasures, measure
from evenhand.streams.kafka import connections
from evenhand.streams.kafka.topics import Topics
from evenhand.streams.settings import Settings
from evenhand.streams.state.catalogue_records import decode_change
from evenhand.streams.state.high_water_marks import HighWaterMarks
from evenhand.streams.state.manifest import Progress
from evenhand.streams.state.shares import LatestShares, restore_catalogue
from evenhand.streams.state.snapshots import CATALOGUE, MARKS, NAMED, SUMMARY

Summary = dict[str, tuple[PartitionCounts, PartitionCounts]]  # by label: lifetime and recent

_SILENCE_INTERVALS = 5


class ShareReader:
    """Follows a name's catalogue and shares. Call `update` to take in what is new."""

    def __init__(
        self, settings: Settings, partitions: int, streams: Iterable[str] = (SUMMARY, MARKS, NAMED)
    ):
        self.catalogue = Catalogue(settings.max_columns)
        self.shares = LatestShares(partitions, (*streams, CATALOGUE))
        self.catalogue_end = 0  # the offset up to which changes are applied
        self._silence = _SILENCE_INTERVALS * max(1.0, settings.snapshot_interval)
        self._reported_at = [0.0] * partitions
        self._topics = Topics.of(settings.name)
        self._summaries: dict[int, tuple[Any, int, Summary]] = {}
        self._reader: KafkaConsumer = connections.consumer(
            settings, max_partition_fetch_bytes=4 << 20
        )
        # Shares first, so that the catalogue has every arm that they count.
        spans = connections.bounds(self._reader, self._topics.shares)
        self._take(connections.read(self._reader, spans))
        self.catalogue_end = restore_catalogue(self.catalogue, self.shares[0])
        for place, held in connections.bounds(self._reader, self._topics.catalogue).items():
            spans[place] = range(max(held.start, self.catalogue_end), held.stop)
            self._take(connections.read(self._reader, {place: spans[place]}))
        self._reader.assign(list(spans))
        self._reader.resume(*spans)
        for place, span in spans.items():
            self._reader.seek(place, span.stop)

    def __enter__(self) -> "ShareReader":
        return self

    def __exit__(self, *_: object) -> None:
        self._reader.close()

    def update(self, seconds: float = 0.0) -> None:
        """Take in what has come, waiting up to `seconds` if nothing has."""
        for records in self._reader.poll(timeout_ms=int(1000 * seconds)).values():
            self._take(records)

    def progress(self) -> list[Progress]:
        """Return every partition's progress, or none at all while any is missing."""
        return [manifest.progress for manifest in self.shares.complete()]

    def marks(self, partition: int) -> HighWaterMarks:
        share = self.shares[partition]
        while share.manifest and not share.is_whole():
            self.update(0.1)
        return share.marks()

    def age(self) -> float:
        """Return the seconds since the quietest partition reported, by this machine's clock."""
        oldest = min((manifest.time for manifest in self.shares.complete()), default=-math.inf)
        return max(0.0, time.time() - oldest / 1000)

    def is_live(self) -> bool:
        """Say whether every partition has reported lately. This needs no agreement of clocks."""
        return time.monotonic() - min(self._reported_at) < self._silence

    def is_exact(self) -> bool:
        """Say whether every partition has judged its users against the totals as they now stand."""
        stats = [manifest.stats for manifest in self.shares.complete()]
        rounds = sum(lifetime[0] for each in stats for lifetime, _ in each.totals.values())
        return bool(stats) and all(each.judged_over == rounds for each in stats)

    def policy_measures(self, segments: Sequence[str] = ()) -> dict[str, PolicyMeasures]:
        """Merge the partitions' counts, for each policy that serves or has served."""
        summaries = [self._summary(partition) for partition in self.shares.latest()]
        arms, columns = self.catalogue.arms.offered(), self.catalogue.columns.names
        scale = next((m.config.reward_range for m in self.shares.latest().values()), (0.0, 1.0))
        policy_measures = {}
        for label in dict.fromkeys(label for summary in summaries for label in summary):
            lifetime, recent = zip(
                *(each[label] for each in summaries if label in each), strict=True
            )
            policy_measures[label] = PolicyMeasures(
                *(measure(span, arms, columns, segments, scale) for span in (lifetime, recent))
            )
        return policy_measures

    def _summary(self, partition: int) -> Summary:
        share = self.shares[partition]
        assert share.manifest is not None
        version = (share.manifest.epoch, share.manifest.streams[SUMMARY])
        held, as_of, summary = self._summaries.get(partition, (None, 0, {}))
        is_known = share.manifest.progress.catalogue_version <= self.catalogue.version
        if version != held and is_known and share.is_whole():
            [summary] = share.segments(SUMMARY, Summary)
            as_of = share.manifest.progress.catalogue_version
            self._summaries[partition] = version, as_of, summary

        def by_arm(counts: PartitionCounts) -> PartitionCounts:
            return replace(counts, arm_plays=self.catalogue.arms.by_arm(counts.arm_plays, as_of))

        return {label: (by_arm(both[0]), by_arm(both[1])) for label, both in summary.items()}

    def _take(self, records: Iterable[Any]) -> None:
        for record in records:
            if record.topic == self._topics.catalogue:
                self.catalogue.apply(decode_change(record.value))
                self.catalogue_end = record.offset + 1
            else:
                self.shares[record.partition].take(record.offset, record.key, record.value)
                self._reported_at[record.partition] = time.monotonic()
