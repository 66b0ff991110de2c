"""A snapshot's manifest: where a partition stands, and which chunks hold its state.

Nothing in it grows with the traffic, so it always fits in one record.
"""

from collections.abc import Iterable
from typing import Any

import msgspec

from evenhand.bandits.catalogue.eviction import TrafficClock
from evenhand.bandits.errors import StateMismatch
from evenhand.bandits.inputs.features import FeatureRules
from evenhand.bandits.join.reward_join import JoinConfig
from evenhand.bandits.metrics.off_policy.weighted_sums import WeightedSums
from evenhand.bandits.metrics.requests import RequestCounts
from evenhand.streams.state.high_water_marks import LAST_ROW, HighWaterMarks

FORMAT = 2

Totals = tuple[int, float]  # rounds and reward


class AppliedLoad(msgspec.Struct, frozen=True):
    """A model that was loaded, and the offsets from which it has learned since."""

    id: str
    contexts: int  # a decision's `offset`
    rewards: int


class Progress(msgspec.Struct, kw_only=True):
    """How far a partition has read. Times are milliseconds on the broker's clock."""

    contexts: int = 0  # the next offset to read
    rewards: int = 0
    decisions: int = 0  # where the decisions begin that this snapshot does not cover
    catalogue: int = 0
    read_through: int = 0  # every event of this partition up to then is handled or forwarded
    horizon: int = 0  # every decision with a deadline before then has settled
    catalogue_version: int = 0  # as of which the rows are the arms'
    clock: TrafficClock = msgspec.field(default_factory=TrafficClock)
    loads: dict[str, AppliedLoad] = {}  # the latest, by policy
    next_number: int = 0  # past the last decision's, once they are numbered

    def next_decision(self) -> int:
        """Return the `offset` below which it covers every effective decision, and no other."""
        return max(self.contexts, self.next_number)

    def has_loaded(self, label: str, id: str) -> bool:
        return label in self.loads and self.loads[label].id == id


class WorkerConfig(msgspec.Struct, frozen=True, kw_only=True):
    """The settings that a partition's owner runs with, and the earlier ones that still matter."""

    policies: dict[str, str] = {}  # as written, by label; retired ones too
    serving: list[str] = []
    shadows: list[str] = []
    ever_shadows: list[str] = []  # these have learned rounds that the log gives to others
    # Each holds from a decision's `offset` on.
    join_configs: list[tuple[int, JoinConfig]] = msgspec.field(default=[], name="terms")
    reward_range: tuple[float, float] = (0.0, 1.0)
    feature_rules: list[FeatureRules] = []  # each that has been in force, in order
    model_memory: float = 0.0
    partitions: int = 0  # of the name, if known
    owner: str = ""
    max_shows: int | None = None
    skip_rewarded: bool = False
    reward_events: list[tuple[int, dict[str, float]]] = []  # each from a reward's offset on

    def current_reward_events(self) -> dict[str, float]:
        return self.reward_events[-1][1] if self.reward_events else {}


class PartitionStats(msgspec.Struct, frozen=True, kw_only=True):
    """The counts that others need without opening the snapshot."""

    open_decisions: int = 0
    outcomes: dict[str, int] = {}
    zero_rewards: bool = False  # whether one has ever come
    totals: dict[str, tuple[Totals, Totals]] = {}  # by label: lifetime and recent
    judged_over: int = 0  # how many rounds, in all partitions, its users were judged against
    shadow_sums: dict[str, WeightedSums] = {}
    requests: RequestCounts = msgspec.field(default_factory=RequestCounts)


class Manifest(msgspec.Struct, kw_only=True):
    """As made with no arguments, it describes a partition that has never been saved."""

    epoch: int = -1  # the offset of its writer's claim
    number: int = 0
    time: int = 0
    streams: dict[str, tuple[int, int]] = {}  # the range of each stream's chunks
    progress: Progress = msgspec.field(default_factory=Progress)
    config: WorkerConfig = msgspec.field(default_factory=WorkerConfig)
    stats: PartitionStats = msgspec.field(default_factory=PartitionStats)
    inline_marks: HighWaterMarks | None = None  # format 1 had no stream for them


class _Versioned(msgspec.Struct):
    format: int


class _StoredManifest(_Versioned):
    epoch: int
    number: int
    time: int
    streams: dict[str, tuple[int, int]]
    progress: dict[str, Any]  # the fields of the progress, the config and the stats together


def encode_manifest(manifest: Manifest) -> bytes:
    groups = msgspec.to_builtins([manifest.progress, manifest.config, manifest.stats])
    fields = {name: value for group in groups for name, value in group.items()}
    head = manifest.epoch, manifest.number, manifest.time, manifest.streams
    return msgspec.json.encode(_StoredManifest(FORMAT, *head, fields))


def decode_manifest(value: bytes) -> Manifest:
    try:
        found = msgspec.json.decode(value, type=_Versioned).format
        if not 1 <= found <= FORMAT:
            problem = f"the stored state is in format {found}, not {FORMAT}; upgrade evenhand"
            raise StateMismatch(problem)
        stored = msgspec.json.decode(value, type=_StoredManifest)
        return Manifest(
            epoch=stored.epoch,
            number=stored.number,
            time=stored.time,
            streams=stored.streams,
            progress=msgspec.convert(stored.progress, Progress),
            config=msgspec.convert(stored.progress, WorkerConfig),
            stats=msgspec.convert(stored.progress, PartitionStats),
            inline_marks=_inline_marks(stored) if found == 1 else None,
        )
    except msgspec.DecodeError as error:
        raise damaged(f"a manifest cannot be read ({error})") from None


def _inline_marks(stored: _StoredManifest) -> HighWaterMarks:
    held = msgspec.convert(stored.progress, HighWaterMarks)
    held.marks = {source: min(mark, LAST_ROW) for source, mark in held.marks.items()}
    return held


def feature_rules_of(manifests: Iterable[Manifest], default: FeatureRules) -> FeatureRules:
    """Return the rules that the workers run with, or `default` if none has said."""
    return next((m.config.feature_rules[-1] for m in manifests if m.config.feature_rules), default)


def damaged(what: str) -> StateMismatch:
    return StateMismatch(
        f"the stored state is damaged: {what}. Keep the log with `evenhand export`, run "
        "`evenhand reset`, and warm-start from the export"
    )
