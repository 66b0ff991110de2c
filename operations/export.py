"""The settled rounds of a name, as a log in the order in which they were decided.

It is also the way out when the stored state is beyond use, so it needs only a manifest's terms,
and can do without those. It reads to the end of the log, past what the workers have read.
"""

import heapq
import sys
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

import msgspec
from msgspec.structs import replace

from evenhand.agents.takeover import terms_of
from evenhand.bandits.catalogue import Catalogue
from evenhand.bandits.errors import StateMismatch, unknown
from evenhand.bandits.features import FeatureRules
from evenhand.operations.archive import Archive, open_archive
from evenhand.operations.ledger import Fate, Ledger
from evenhand.replay.logs import LoggedRound, log_format, write_log
from evenhand.streams.changes import decode_change
from evenhand.streams.events import encode
from evenhand.streams.manifest import Manifest, Progress, WorkerConfig, feature_rules_of
from evenhand.streams.settings import Settings


class Exported(msgspec.Struct):
    """How many rounds were written, and how many were left out, by reason."""

    rounds: int = 0
    open: int = 0
    forgotten: int = 0
    cut_short: int = 0  # retention may have deleted their rewards
    warnings: list[str] = []


class _Spooled(msgspec.Struct, array_like=True, gc=False):
    decided_at: int
    eligible: list[Any] | None
    round: LoggedRound


class _PartitionSummary(NamedTuple):
    policies: set[str]  # all that the partition knows
    left_out: Counter[str]  # by the name of the field of `Exported`
    warnings: list[str]


def export(
    settings: Settings, path: Path, labels: Sequence[str] = (), format: str | None = None
) -> Exported:
    """Write the rounds of the policies with these `labels`; by default, of all."""
    log_format(path, format)
    with open_archive(settings, strict=False) as archive, ExitStack() as files:
        manifests, warnings = zip(
            *(_manifest(archive, number) for number in range(archive.partitions)), strict=True
        )
        # A file for each partition, so that only one's rewards are in memory at a time.
        spools = [files.enter_context(TemporaryFile()) for _ in manifests]
        summaries = [
            _spool(archive, number, manifest, labels, spools[number])
            for number, manifest in enumerate(manifests)
        ]
        policies = {label for summary in summaries for label in summary.policies}
        for label in labels:
            if label not in policies:
                raise unknown("policy", label, sorted(policies))
        rules = settings.features  # those given to this command go before the workers'
        if rules == FeatureRules():
            rules = feature_rules_of(manifests, rules)
        merged = heapq.merge(*map(_read, spools), key=lambda each: each.decided_at)
        said = [*chain(*warnings, *(summary.warnings for summary in summaries))]
        if not archive.spans("catalogue"):
            said.append("the catalogue was deleted, so rounds may lack some eligible arms")
        rounds = write_log(path, map(_Offers(archive).complete, merged), format, rules)
    left_out = sum((summary.left_out for summary in summaries), Counter[str]())
    return Exported(rounds, **left_out, warnings=list(dict.fromkeys(said)))


def _spool(
    archive: Archive, number: int, manifest: Manifest, labels: Sequence[str], spool: IO[bytes]
) -> _PartitionSummary:
    """Write one partition's rounds."""
    ledger, policies = Ledger(manifest, number, archive.partitions), set(manifest.config.policies)
    left_out: Counter[str] = Counter()
    # The ledger gets no decision that is newer than the rewards, which may hold a forget.
    decisions = archive.span("decisions", number)
    ledger.hear(archive.records("rewards", number))
    whole_since = 0
    if archive.span("rewards", number).start:
        first = next(archive.records("rewards", number), None)
        whole_since = first.timestamp if first else sys.maxsize
    for entry in ledger.entries(archive.records("decisions", number, stop=decisions.stop)):
        decision = entry.decision
        policies.add(decision.policy)
        if entry.fate is Fate.CANCELLED or (labels and decision.policy not in labels):
            continue
        if entry.is_forgotten:
            left_out["forgotten"] += 1
        elif decision.time < whole_since:
            left_out["cut_short"] += 1
        elif entry.fate is Fate.OPEN:
            left_out["open"] += 1
        else:
            round_ = LoggedRound(
                id=decision.id,
                user=decision.user,
                policy=decision.policy,
                time=decision.time,
                features=decision.features,
                arms=list(decision.arms),
                propensities=list(decision.propensities),
                rewards=list(entry.rewards),
            )
            spool.write(encode(_Spooled(entry.decided_at, decision.eligible, round_)) + b"\n")
    warning = "retention has cut the log short, so its oldest rounds are missing"
    return _PartitionSummary(
        policies, left_out, [warning] if whole_since or decisions.start else []
    )


def _read(spool: IO[bytes]) -> Iterator[_Spooled]:
    spool.seek(0)
    return map(msgspec.json.Decoder(_Spooled).decode, spool)


def _manifest(archive: Archive, number: int) -> tuple[Manifest, list[str]]:
    """Return the terms and the horizon, from the first place that has them, and any warnings."""
    warnings: list[str] = []
    for kind in ("state", "shares"):
        with suppress(StateMismatch):
            if manifest := archive.snapshot(number, (), kind).manifest:
                return replace(manifest, progress=_to_the_end(manifest.progress.horizon)), warnings
        if archive.span("decisions", number):
            warnings.append(f"the snapshots in {getattr(archive.topics, kind)} cannot be read")
    settings = archive.settings
    if archive.span("decisions", number):
        warnings.append(
            "rounds were settled by this command's wait, settle, default_reward and reward_range; "
            "they must be those that the workers had"
        )
    config = WorkerConfig(terms=[(0, terms_of(settings))], reward_range=settings.reward_range)
    return Manifest(progress=_to_the_end(round(1000 * time.time())), config=config), warnings


def _to_the_end(horizon: int) -> Progress:
    return Progress(contexts=sys.maxsize, rewards=sys.maxsize, horizon=horizon)


class _Offers:
    """Replays the catalogue beside the rounds, to say which arms each one could have had."""

    def __init__(self, archive: Archive) -> None:
        records = archive.records("catalogue", 0)
        self._changes = deque((each.timestamp, decode_change(each.value)) for each in records)
        self._catalogue = Catalogue()
        self._offered: list[str] = []

    def complete(self, spooled: _Spooled) -> LoggedRound:
        catalogue, round_ = self._catalogue, spooled.round
        while self._changes and self._changes[0][0] <= spooled.decided_at:
            catalogue.apply(self._changes.popleft()[1])
            self._offered = [arm for arm in catalogue.arms if arm not in catalogue.retired]
        eligible, described = self._offered, {}
        if spooled.eligible is not None:
            items = [each if isinstance(each, dict) else {"id": each} for each in spooled.eligible]
            described = {str(item["id"]): item.get("features") for item in items}
            eligible = [arm for arm in described if arm not in catalogue.retired]
        # An arm may be shown in the moment between its retirement and the worker's hearing of it.
        round_.eligible = eligible + [arm for arm in round_.arms if arm not in eligible]
        if catalogue.traits or any(described.values()):
            features = ((a, described.get(a) or catalogue.traits.get(a)) for a in round_.eligible)
            round_.arm_features = {arm: held for arm, held in features if held}
        return round_
