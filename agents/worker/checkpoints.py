"""Making a partition durable: capturing its snapshots, and writing them in a safe order."""

import asyncio
from collections.abc import Iterable
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from evenhand.agents.worker.processing.partition_processor import PartitionProcessor
from evenhand.bandits.metrics.measures import UnservedRule
from evenhand.bandits.metrics.tallies import LIFETIME
from evenhand.streams.kafka.batch_io import BatchWriter, FencedWriter, Message
from evenhand.streams.state.manifest import Manifest, PartitionStats, Totals
from evenhand.streams.state.share_reader import Summary
from evenhand.streams.state.snapshots import (
    FORGOTTEN,
    MARKS,
    OWNERS,
    PRIVATE,
    SUMMARY,
    SUMS,
    SnapshotPlanner,
    SnapshotSegment,
    stream_of,
)

_encode = msgspec.msgpack.Encoder().encode
_TotalsByLabel = dict[str, tuple[Totals, Totals]]  # lifetime and recent


class CapturedSnapshot(NamedTuple):
    """A snapshot that shares no memory with the processor."""

    segments: dict[str, SnapshotSegment]
    manifest: Manifest


class Checkpointer:
    """Capture and write in turn. After a failed write, the processor must be restored."""

    def __init__(
        self,
        snapshots: SnapshotPlanner,
        state: FencedWriter,
        writer: BatchWriter,
        shares: tuple[str, int],
        unserved: UnservedRule,
    ) -> None:
        self._snapshots, self._state, self._writer = snapshots, state, writer
        self._shares, self._unserved = shares, unserved
        self._summarised: object = None
        self._totals: _TotalsByLabel = {}
        self._marks = b""

    def capture(
        self, processor: PartitionProcessor, others: Iterable[Manifest]
    ) -> CapturedSnapshot:
        """Copy what changed. `others` are the latest manifests of the other partitions."""
        join, marks = processor.partition.join, processor.marks
        segments = self._state_segments(processor)
        elsewhere = [manifest.stats.totals for manifest in others]
        if segments or self._summarised != (processor.period, elsewhere):
            summary = self._summarise(processor, elsewhere)
            segments[SUMMARY] = SnapshotSegment(_encode(summary), is_base=True)
            self._summarised, self._totals = (processor.period, elsewhere), _totals_of(summary)
        marks.forgotten = {user: t for user, t in marks.forgotten.items() if t >= join.horizon}
        if (encoded := _encode(marks)) != self._marks:
            segments[MARKS], self._marks = SnapshotSegment(encoded, is_base=True), encoded
        everywhere = (both[0] for each in (*elsewhere, self._totals) for both in each.values())
        stats = PartitionStats(
            open_decisions=join.open_count,
            outcomes=dict(join.outcomes),
            zero_rewards=processor.has_zero_rewards,
            totals=self._totals,
            shadow_sums=dict(processor.shadows.sums),
            requests=processor.requests.copy(),
            judged_over=_add(everywhere)[0],
        )
        progress, time = replace(processor.progress, horizon=join.horizon), self._writer.time
        progress.catalogue_version = processor.partition.registry.catalogue.version
        progress.clock = replace(progress.clock)
        manifest = Manifest(time=time, progress=progress, config=processor.config, stats=stats)
        return CapturedSnapshot(segments, manifest)

    async def write(self, capture: CapturedSnapshot) -> None:
        plan = await asyncio.to_thread(self._snapshots.plan, *capture)
        capture.segments.clear()  # a large catalogue's would double the memory that writing takes
        tombstones: list[Message] = [(key, None) for key in plan.obsolete]
        # 1. The chunks: a crash here leaves the previous snapshot whole.
        await self._state.append(plan.chunks)
        # 2. The manifest, which makes them the state. If another worker has claimed the partition,
        #    this raises Fenced: the manifest does not count, and the old chunks are still needed.
        await self._state.append([plan.manifest])
        # 3. Only now the shares, so that no total is ever seen that a restore would take back.
        shared = [*plan.chunks, plan.manifest, *tombstones]
        await self._writer.write(*self._shares, [m for m in shared if not _is_private(m)])
        # 4. What was replaced. After a crash here, the next owner removes it.
        await self._state.append(tombstones)

    def _state_segments(self, processor: PartitionProcessor) -> dict[str, SnapshotSegment]:
        is_first, has_loaded = self._summarised is None, processor.has_loaded
        has_forgotten = processor.has_forgotten
        if not (is_first or has_forgotten or has_loaded or processor.partition.has_changed()):
            return {}
        all_sums = self._snapshots.wants_base(SUMS) or has_loaded
        # Old deltas would keep a forgotten user's rows.
        all_private = self._snapshots.wants_base(PRIVATE) or has_forgotten or has_loaded
        sums, private = processor.partition.dump(all_sums, all_private, sparse=True)
        processor.has_forgotten = processor.has_loaded = False
        # However small a base is, making it takes a pass over all the arms.
        arms = len(processor.partition.registry.catalogue.arms.ids)
        segments = {
            SUMS: SnapshotSegment(_encode(sums), all_sums, arms),
            PRIVATE: SnapshotSegment(_encode(private), all_private, arms),
        }
        if processor.forgotten and (is_first or has_forgotten):
            segments[FORGOTTEN] = SnapshotSegment(_encode(processor.forgotten), is_base=True)
        return segments

    def _summarise(self, processor: PartitionProcessor, elsewhere: list[_TotalsByLabel]) -> Summary:
        summary: Summary = {}
        for label, policy_partition in processor.partition.policies.items():
            theirs = [totals[label] for totals in elsewhere if label in totals]
            lifetime, recent = (
                policy_partition.counts(self._unserved, period, _add(each[span] for each in theirs))
                for span, period in enumerate((LIFETIME, processor.period))
            )
            summary[label] = lifetime, recent
        return summary


def _totals_of(summary: Summary) -> _TotalsByLabel:
    return {
        label: ((lifetime.rounds, lifetime.reward), (recent.rounds, recent.reward))
        for label, (lifetime, recent) in summary.items()
    }


def _add(totals: Iterable[Totals]) -> Totals:
    rounds, rewards = zip((0, 0.0), *totals, strict=True)
    return sum(rounds), sum(rewards)


def _is_private(message: Message) -> bool:
    return stream_of(message[0] or b"") in OWNERS
