"""The settled rounds of a name, as a log in the order in which they were decided.

It is also the way out when the stored state is beyond use, so it needs only a manifest's config,
and can do without those. It reads to the end of the log, past what the workers have read.
"""

import heapq
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, NamedTuple

import msgspec
from msgspec.structs import replace

from evenhand.agents.worker.takeover import join_config_of
from evenhand.bandits.errors import StateMismatch, unknown
from evenhand.bandits.inputs.features import FeatureRules
from evenhand.operations.audit.reference_join import Outcome, ReferenceJoin
from evenhand.operations.topic_reader import TopicReader, open_topics
from evenhand.replay.logs import LoggedRound, log_format, write_compact_log, write_log
from evenhand.replay.logs.catalogue_replay import CatalogueReplay, SettledRound
from evenhand.streams.events import encode
from evenhand.streams.settings import Settings
from evenhand.streams.state.manifest import Manifest, Progress, WorkerConfig, feature_rules_of


class ExportResult(msgspec.Struct):
    """How many rounds were written, and how many were left out, by reason."""

    rounds: int = 0
    open: int = 0
    forgotten: int = 0
    cut_short: int = 0  # retention may have deleted their rewards
    warnings: list[str] = []


class _PartitionSummary(NamedTuple):
    policies: set[str]  # all that the partition knows
    left_out: Counter[str]  # by the name of the field of `ExportResult`
    warnings: list[str]


def export(
    settings: Settings,
    path: Path,
    labels: Sequence[str] = (),
    format: str | None = None,
    compact: bool = False,
) -> ExportResult:
    """Write the rounds of the policies with these `labels`; by default, of all."""
    log_format(path, format, compact)
    with open_topics(settings, strict=False) as topic_reader, ExitStack() as files:
        manifests, warnings = zip(
            *(settling_manifest(topic_reader, number) for number in range(topic_reader.partitions)),
            strict=True,
        )
        # A file for each partition, so that only one's rewards are in memory at a time.
        spools = [files.enter_context(TemporaryFile()) for _ in manifests]
        summaries = [
            _spool(topic_reader, number, manifest, labels, spools[number])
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
        if not topic_reader.spans("catalogue"):
            said.append("the catalogue was deleted, so rounds may lack some eligible arms")
        whole = map(CatalogueReplay(topic_reader.records("catalogue", 0)).complete, merged)
        if compact:
            rounds = write_compact_log(path, whole)
        else:
            rounds = write_log(path, (each.round for each in whole), format, rules)
    left_out = sum((summary.left_out for summary in summaries), Counter[str]())
    return ExportResult(rounds, **left_out, warnings=list(dict.fromkeys(said)))


def _spool(
    topic_reader: TopicReader,
    number: int,
    manifest: Manifest,
    labels: Sequence[str],
    spool: IO[bytes],
) -> _PartitionSummary:
    """Write one partition's rounds."""
    reference, policies = (
        ReferenceJoin(manifest, number, topic_reader.partitions),
        set(manifest.config.policies),
    )
    left_out: Counter[str] = Counter()
    # The reference join gets no decision that is newer than the rewards, which may hold a forget.
    decisions = topic_reader.span("decisions", number)
    reference.read_feedback(topic_reader.records("rewards", number))
    whole_since = rewards_whole_since(topic_reader, number)
    for entry in reference.entries(topic_reader.records("decisions", number, stop=decisions.stop)):
        decision = entry.decision
        policies.add(decision.policy)
        if entry.outcome is Outcome.CANCELLED or (labels and decision.policy not in labels):
            continue
        if not decision.arms:  # the rules left nothing to show, so there was no round
            continue
        if entry.is_forgotten:
            left_out["forgotten"] += 1
        elif decision.time < whole_since:
            left_out["cut_short"] += 1
        elif entry.outcome is Outcome.OPEN:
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
            offer = decision.eligible, decision.catalogue, decision.rules, decision.blocked
            settled = SettledRound(round_, entry.decided_at, *offer, decision.shortlist)
            spool.write(encode(settled) + b"\n")
    warning = "retention has cut the log short, so its oldest rounds are missing"
    return _PartitionSummary(
        policies, left_out, [warning] if whole_since or decisions.start else []
    )


def rewards_whole_since(topic_reader: TopicReader, number: int) -> int:
    """Return the time from which retention has deleted none of a partition's rewards."""
    if not topic_reader.span("rewards", number).start:
        return 0
    first = next(topic_reader.records("rewards", number), None)
    return int(first.timestamp) if first else sys.maxsize


def _read(spool: IO[bytes]) -> Iterator[SettledRound]:
    spool.seek(0)
    return map(msgspec.json.Decoder(SettledRound).decode, spool)


def settling_manifest(topic_reader: TopicReader, number: int) -> tuple[Manifest, list[str]]:
    """Return the config and horizon, from the first place that has them, and any warnings."""
    warnings: list[str] = []
    for kind in ("state", "shares"):
        with suppress(StateMismatch):
            if manifest := topic_reader.snapshot(number, (), kind).manifest:
                return replace(manifest, progress=_to_the_end(manifest.progress.horizon)), warnings
        if topic_reader.span("decisions", number):
            warnings.append(f"the snapshots in {getattr(topic_reader.topics, kind)} cannot be read")
    settings = topic_reader.settings
    if topic_reader.span("decisions", number):
        warnings.append(
            "rounds were settled by this command's wait, settle, default_reward, reward_range, "
            "aggregate and reward_events; they must be those that the workers had"
        )
    config = WorkerConfig(
        join_configs=[(0, join_config_of(settings))],
        reward_range=settings.reward_range,
        reward_events=[(0, settings.reward_events)],
    )
    return Manifest(progress=_to_the_end(round(1000 * time.time())), config=config), warnings


def _to_the_end(horizon: int) -> Progress:
    return Progress(contexts=sys.maxsize, rewards=sys.maxsize, horizon=horizon)
