"""A whole system as its catalogue and shares show it: what the monitor and the commands read."""

import math
import time
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

from kafka import KafkaConsumer

from evenhand.bandits.catalogue.catalogue import Catalogue
from evenhand.bandits.metrics.measures import PartitionCounts, PolicyMeasures, measure, plays_by_row
from evenhand.bandits.metrics.off_policy.shadow_estimate import ShadowEstimate
from evenhand.bandits.metrics.off_policy.weighted_sums import WeightedSums
from evenhand.bandits.numeric.layout import Ints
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
        self._summaries: dict[int, tuple[Any, Summary]] = {}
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
        scale = next((m.config.reward_range for m in self.shares.latest().values()), (0.0, 1.0))
        now = self.shares.traffic_clock().now(time.time)
        shadows = {label for m in self.shares.latest().values() for label in m.config.ever_shadows}
        shadows -= self.serving()
        return {
            label: PolicyMeasures(
                *(measure(span, self.catalogue, segments, scale, now) for span in spans)
            )
            for label, spans in self._counts().items()
            if label not in shadows or any(counts.rounds for counts in spans[0])
        }

    def shadow_estimates(self) -> dict[str, ShadowEstimate]:
        """Merge the partitions' sums, for each policy that runs in shadow now."""
        totals: dict[str, WeightedSums] = {}
        for manifest in self.shares.latest().values():
            for label, sums in manifest.stats.shadow_sums.items():
                totals[label] = totals.get(label, WeightedSums()) + sums
        return {label: ShadowEstimate.of(sums) for label, sums in totals.items()}

    def serving(self) -> set[str]:
        """Return the labels of the policies that some partition still runs."""
        return {label for each in self.shares.latest().values() for label in each.config.serving}

    def arm_plays(self) -> Ints:
        """Return the settled plays of all policies, by row."""
        counts = (each for lifetime, _ in self._counts().values() for each in lifetime)
        return plays_by_row(counts, self.catalogue.arms)

    def _counts(self) -> dict[str, list[tuple[PartitionCounts, ...]]]:
        """Return each policy's counts by span, lifetime and then recent, and then by partition."""
        summaries = [self._summary(partition) for partition in self.shares.latest()]
        return {
            label: list(zip(*(each[label] for each in summaries if label in each), strict=True))
            for label in dict.fromkeys(label for summary in summaries for label in summary)
        }

    def _summary(self, partition: int) -> Summary:
        share = self.shares[partition]
        assert share.manifest is not None
        version = (share.manifest.epoch, share.manifest.streams[SUMMARY])
        held, summary = self._summaries.get(partition, (None, {}))
        is_known = share.manifest.progress.catalogue_version <= self.catalogue.version
        if version != held and is_known and share.is_whole():
            [summary] = share.segments(SUMMARY, Summary)
            for counts in chain(*summary.values()):
                counts.catalogue_version = share.manifest.progress.catalogue_version
            self._summaries[partition] = version, summary
        return summary

    def _take(self, records: Iterable[Any]) -> None:
        for record in records:
            if record.topic == self._topics.catalogue:
                self.catalogue.apply(decode_change(record.value))
                self.catalogue_end = record.offset + 1
            else:
                self.shares[record.partition].take(record.offset, record.key, record.value)
                self._reported_at[record.partition] = time.monotonic()
