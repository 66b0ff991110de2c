"""The settled rounds of a name, as a log in the order in which they were decided.

It is also the way out when the stored state is beyond use, so it needs only a manifest's terms,
and can do without those. It reads to the end of the log, past what the workers have read.
"""

import heapq
import sys
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import msgspec
from msgspec.structs import replace

from evenhand.agents.takeover import terms_of
from evenhand.bandits.catalogue import Catalogue, Change
from evenhand.bandits.errors import StateMismatch, unknown
from evenhand.bandits.features import FeatureRules
from evenhand.operations.archive import Archive, open_archive
from evenhand.operations.ledger import Fate, Ledger
from evenhand.replay.logs import LoggedRound, log_format, write_log
from evenhand.streams.changes import decode_change
from evenhand.streams.events import encode
from evenhand.streams.manifest import Progress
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


def export(
    settings: Settings, path: Path, labels: Sequence[str] = (), format: str | None = None
) -> Exported:
    """Write the rounds of the policies with these `labels`; by default, of all."""
    log_format(path, format)
    exported = Exported()
    with open_archive(settings, strict=False) as archive, ExitStack() as files:
        # A file for each partition, so that only one's rewards are in memory at a time.
        spools = [files.enter_context(TemporaryFile()) for _ in range(archive.partitions)]
        policies: set[str] = set()
        rules = settings.features
        for number, spool in enumerate(spools):
            progress = _progress(archive, number, exported.warnings)
            policies |= _spool(archive, number, progress, labels, spool, exported)
            if progress.feature_rules and settings.features == FeatureRules():
                rules = progress.feature_rules[-1]
        for label in labels:
            if label not in policies:
                raise unknown("policy", label, sorted(policies))
        offers = _Offers(archive, exported.warnings)
        merged = heapq.merge(*map(_read, spools), key=lambda each: each.decided_at)
        exported.rounds = write_log(path, map(offers.complete, merged), format, rules)
    exported.warnings = list(dict.fromkeys(exported.warnings))
    return exported


def _spool(
    archive: Archive,
    number: int,
    progress: Progress,
    labels: Sequence[str],
    spool: IO[bytes],
    exported: Exported,
) -> set[str]:
    """Write one partition's rounds, and return the policies that it knows."""
    ledger, policies = Ledger(progress, number, archive.partitions), set(progress.policies)
    # The ledger gets no decision that is newer than the rewards, which may hold a forget.
    decisions = archive.span("decisions", number)
    ledger.hear(archive.records("rewards", number))
    whole_since = 0
    if archive.span("rewards", number).start:
        first = next(archive.records("rewards", number), None)
        whole_since = first.timestamp if first else sys.maxsize
    if whole_since or decisions.start:
        exported.warnings.append(
            "retention has cut the log short, so its oldest rounds are missing"
        )
    for entry in ledger.entries(archive.records("decisions", number, stop=decisions.stop)):
        decision = entry.decision
        policies.add(decision.policy)
        if entry.fate is Fate.CANCELLED or (labels and decision.policy not in labels):
            continue
        if entry.is_forgotten:
            exported.forgotten += 1
        elif decision.time < whole_since:
            exported.cut_short += 1
        elif entry.fate is Fate.OPEN:
            exported.open += 1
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
    return policies


def _read(spool: IO[bytes]) -> Iterator[_Spooled]:
    spool.seek(0)
    return map(msgspec.json.Decoder(_Spooled).decode, spool)


def _progress(archive: Archive, number: int, warnings: list[str]) -> Progress:
    """Return the terms and the horizon, from the first place that has them."""
    for kind in ("state", "shares"):
        with suppress(StateMismatch):
            if manifest := archive.snapshot(number, (), kind).manifest:
                return replace(manifest.progress, contexts=sys.maxsize, rewards=sys.maxsize)
        if archive.span("decisions", number):
            warnings.append(f"the snapshots in {getattr(archive.topics, kind)} cannot be read")
    settings = archive.settings
    if archive.span("decisions", number):
        warnings.append(
            "rounds were settled by this command's wait, settle, default_reward and reward_range; "
            "they must be those that the workers had"
        )
    return Progress(
        contexts=sys.maxsize,
        rewards=sys.maxsize,
        horizon=round(1000 * time.time()),
        terms=[(0, terms_of(settings))],
        reward_range=settings.reward_range,
    )


class _Offers:
    """Replays the catalogue beside the rounds, to say which arms each one could have had."""

    def __init__(self, archive: Archive, warnings: list[str]) -> None:
        self._catalogue, self._changes = Catalogue(), deque[tuple[int, Change]]()
        self._offered: list[str] = []
        if not archive.spans("catalogue"):
            warnings.append("the catalogue was deleted, so rounds may lack some eligible arms")
        for record in archive.records("catalogue", 0):
            try:
                self._changes.append((record.timestamp, decode_change(record.value)))
            except StateMismatch:
                warnings.append("the catalogue is damaged, so rounds may lack some eligible arms")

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
