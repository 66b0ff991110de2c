"""Checking that nothing was lost or counted twice: the reference join against the stored state.

Each partition is judged as of its own latest snapshot, so workers may run meanwhile.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from evenhand.agents.worker.processing.partition_processor import round_key
from evenhand.bandits.errors import InvalidInput, StateMismatch
from evenhand.bandits.policies.spec import parse_spec
from evenhand.operations.audit.catalogue_history import CatalogueHistory, SnapshotArms
from evenhand.operations.audit.decision_rules import AppliedRules, broken_rules
from evenhand.operations.audit.interaction_recount import interaction_differences
from evenhand.operations.audit.loaded_models import LoadedModels
from evenhand.operations.audit.recount import Difference, PolicyRecount, describe, is_close
from evenhand.operations.audit.reference_join import (
    ForwardingTracker,
    JoinedDecision,
    Key,
    Outcome,
    ReferenceJoin,
)
from evenhand.operations.audit.show_recount import ShowRecount
from evenhand.operations.stored_state import StoredState
from evenhand.operations.topic_reader import TopicReader, open_topics
from evenhand.streams.events import NO_CONTEXT_OFFSET, Record, decode_context
from evenhand.streams.headers import SHED, EventOrigin, timeout_of
from evenhand.streams.settings import Settings
from evenhand.streams.state.manifest import Manifest

_EXAMPLES = 3


class AuditFinding(msgspec.Struct):
    """The differences of one kind in one partition."""

    partition: int
    check: str
    count: int = 0
    examples: list[str] = []


class PolicyTotals(msgspec.Struct):
    rounds: int = 0
    reward: float = 0.0
    sums_checked: bool = True  # the model's own, beside the counts


class AuditReport(msgspec.Struct):
    """The totals are the log's, over the partitions that could be verified."""

    verdict: Literal["agrees", "differs", "unverifiable"] = "agrees"
    findings: list[AuditFinding] = []
    unverifiable: list[str] = []
    decisions: int = 0  # effective ones
    outcomes: dict[str, int] = msgspec.field(default_factory=lambda: {f.value: 0 for f in Outcome})
    users: int = 0
    policies: dict[str, PolicyTotals] = {}
    unread: int = 0  # events that came after the snapshots, and so were not audited
    empty_rows: int = 0  # decisions that their rules left with no arm, and so with no outcome


def audit(settings: Settings) -> AuditReport:
    """Recompute what the log implies, and compare it with every partition's stored state."""
    findings: dict[tuple[int, str], AuditFinding] = {}
    with open_topics(settings) as topic_reader:
        history = CatalogueHistory(settings.max_columns)
        partitions = [
            _PartitionAudit(topic_reader, history, number)
            for number in range(topic_reader.partitions)
        ]
        differences = [(each.number, each.differences()) for each in partitions]
        differences += [(each.number, each.lost_in_forwarding(partitions)) for each in partitions]
        for number, found in differences:
            for check, detail in found:
                finding = findings.setdefault((number, check), AuditFinding(number, check))
                finding.count += 1
                finding.examples += [detail] if finding.count <= _EXAMPLES else []
    return _merge([each.report for each in partitions], list(findings.values()))


def _merge(reports: list[AuditReport], findings: list[AuditFinding]) -> AuditReport:
    unverifiable = [reason for report in reports for reason in report.unverifiable]
    policies: dict[str, PolicyTotals] = defaultdict(PolicyTotals)
    for label, totals in (each for report in reports for each in report.policies.items()):
        policies[label].rounds += totals.rounds
        policies[label].reward += totals.reward
        policies[label].sums_checked &= totals.sums_checked
    return AuditReport(
        verdict="differs" if findings else "unverifiable" if unverifiable else "agrees",
        findings=findings,
        unverifiable=unverifiable,
        decisions=sum(report.decisions for report in reports),
        outcomes={f.value: sum(report.outcomes[f.value] for report in reports) for f in Outcome},
        users=sum(report.users for report in reports),
        policies=dict(policies),
        unread=sum(report.unread for report in reports),
        empty_rows=sum(report.empty_rows for report in reports),
    )


class _PartitionAudit:
    """`report` has this partition's totals once its `differences` have been read."""

    def __init__(self, topic_reader: TopicReader, history: CatalogueHistory, number: int) -> None:
        self.number = number
        self.report = AuditReport()
        self._topic_reader, self._history = topic_reader, history
        self._progress = Manifest().progress
        self._forwarding: dict[str, ForwardingTracker] = {}  # of the topics that were read

    def differences(self) -> Iterator[Difference]:
        topic_reader, history, number = self._topic_reader, self._history, self.number
        try:
            snapshot = topic_reader.snapshot(number)
            stored = StoredState(snapshot, with_sums=True)
        except StateMismatch as error:
            yield "state", str(error)
            return
        manifest = snapshot.manifest or Manifest()
        progress = self._progress = manifest.progress
        for kind in ("contexts", "rewards"):
            self.report.unread += max(
                0, topic_reader.span(kind, number).stop - getattr(progress, kind)
            )
        if snapshot.manifest is None:
            # Read again: a first worker may have come since, and it saves before it decides.
            if (
                topic_reader.span("decisions", number).stop
                and not topic_reader.snapshot(number).manifest
            ):
                yield "state", "there are decisions, but no snapshot"
            return
        if not self._is_whole("decisions", "rewards", "catalogue"):
            return
        history.read(topic_reader.records("catalogue", 0, history.end))  # now it has all they hold
        if history.end < progress.catalogue:
            yield "state", f"{topic_reader.topics.catalogue} lacks changes that the state has"
            return
        reference = ReferenceJoin(manifest, number, topic_reader.partitions)
        rejected = topic_reader.rejected("rewards", number)
        reference.read_feedback(
            topic_reader.records("rewards", number, stop=progress.rewards), rejected
        )
        arms = SnapshotArms(history, progress.catalogue_version)
        loaded = LoadedModels(topic_reader.records("models", number), progress.loads, arms)
        if progress.loads and not self._is_whole("models"):
            return
        if not loaded.is_whole():
            lacking = f"{topic_reader.topics.models} lacks a model that was loaded"
            self.report.unverifiable.append(f"partition {number}: {lacking}")
            return
        later_feedback = topic_reader.records("rewards", number, progress.rewards)
        expected = _ExpectedState(
            manifest, history, arms, loaded, reference.interactions, later_feedback
        )
        found = list(
            expected.add_decisions(
                reference, reference.entries(topic_reader.records("decisions", number)), rejected
            )
        )
        if not self._is_whole("decisions", "rewards"):  # retention may strike during the read
            return
        self._forwarding["rewards"] = reference.forwarding
        self.report = replace(expected.totals(), unread=self.report.unread)
        yield from found
        yield from expected.differences(stored)
        if self._is_whole("contexts", "rejected"):
            yield from self._check_contexts(expected)
            for offset in reference.arm_events:
                if offset not in rejected and (number, offset) not in history.sources:
                    event = f"the change of arms at offset {offset} of rewards"
                    yield "unanswered", f"{event} was neither made nor rejected"

    def lost_in_forwarding(self, partitions: list["_PartitionAudit"]) -> Iterator[Difference]:
        """Find the misplaced events that never reached their home partition."""
        for kind, forwarding in self._forwarding.items():
            missing: dict[int, set[int]] = defaultdict(set)
            for offset, home in forwarding.misplaced.items():
                there = partitions[home]._forwarding.get(kind)
                if there and (self.number, offset) not in there.forwarded:
                    missing[home].add(offset)
            for home, offsets in missing.items():
                unread = getattr(partitions[home]._progress, kind)
                for origin in map(EventOrigin.of, self._topic_reader.records(kind, home, unread)):
                    if origin and origin.partition == self.number:
                        offsets.discard(origin.offset)
                for offset in sorted(offsets):
                    yield "forwarding", f"offset {offset} of {kind} never reached partition {home}"

    def _is_whole(self, *kinds: str) -> bool:
        topic_reader, cuts = self._topic_reader, []
        for kind in kinds:
            if kind == "rejected":
                start = max(span.start for span in topic_reader.spans(kind))
            else:
                start = topic_reader.span(kind, 0 if kind == "catalogue" else self.number).start
            cuts += (
                [f"{getattr(topic_reader.topics, kind)} before offset {start:,}"] if start else []
            )
        if cuts:
            gone = " and ".join(cuts)
            self.report.unverifiable.append(f"partition {self.number}: retention deleted {gone}")
        return not cuts

    def _check_contexts(self, expected: "_ExpectedState") -> Iterator[Difference]:
        topic_reader, number = self._topic_reader, self.number
        rejected = topic_reader.rejected("contexts", number)
        forwarding = self._forwarding["contexts"] = ForwardingTracker(
            number, topic_reader.partitions
        )
        for record in topic_reader.records("contexts", number, stop=self._progress.contexts):
            offset, is_repeat = record.offset, forwarding.time_of(record) is None
            if rejected.get(offset) == SHED and timeout_of(record) is None:
                yield "unanswered", f"the context at offset {offset} was shed, yet had no deadline"
            if applied := expected.offsets.get(offset):
                yield from _compare_rules(applied, record)
            if (
                offset in expected.offsets
                or offset in rejected
                or is_repeat
                or record.value is None
            ):
                continue
            try:
                context = decode_context(record.value)
            except InvalidInput:
                yield "unanswered", f"the invalid context at offset {offset} was not rejected"
                continue
            key = context.user, context.id
            first, _ = expected.decided.get(key, (offset, 0))
            if forwarding.is_home(context, record) and first >= offset:
                yield "unanswered", f"{_name(key)} has neither a decision nor a rejection"


class _ExpectedState:
    """What one partition's entries add up to."""

    def __init__(
        self,
        manifest: Manifest,
        history: CatalogueHistory,
        arms: SnapshotArms,
        loaded: LoadedModels,
        interactions: Mapping[Any, Mapping[str, int | None]],
        later_feedback: Iterable[Record],
    ) -> None:
        # Of the contexts that have a decision. Format 1 had no rules.
        self.offsets: dict[int, AppliedRules | None] = {}
        self.decided: dict[Key, tuple[int, int]] = {}  # the first offset, and the last deadline
        self._stats, self._history, self._loaded = manifest.stats, history, loaded
        self._shows = ShowRecount(history, arms, interactions, later_feedback)
        self._arms, self._interactions = arms, interactions
        self._decisions = 0
        self._outcomes: Counter[Outcome] = Counter()
        self._open: dict[bytes, Key] = {}
        self._users: set[str | None] = {None}
        self._possible_users: set[str | None] = set()
        self._recounts = {
            label: PolicyRecount(
                parse_spec(text), history.latest, arms, manifest.config.feature_rules
            )
            for label, text in manifest.config.policies.items()
        }
        for label in manifest.config.ever_shadows:
            self._recounts[label].leave_sums_unchecked()
        for label, sums in loaded.sums.items():
            self._recounts[label].start_from(loaded.applied[label], sums)

    def add_decisions(
        self,
        reference: ReferenceJoin,
        entries: Iterator[JoinedDecision],
        rejected: Mapping[int, str],
    ) -> Iterator[Difference]:
        for entry in entries:
            decision = entry.decision
            key = decision.user, decision.id
            first, deadline = self.decided.get(key, (source := decision.source_offset(), -1))
            if decision.time <= deadline:
                yield "doubled", f"{_name(key)} has two effective decisions within the wait"
            self.decided[key] = min(first, source), entry.deadline
            self._decisions += 1
            if source != NO_CONTEXT_OFFSET:
                self.offsets[source] = AppliedRules.of(decision) if decision.catalogue else None
            broken = broken_rules(decision, self._history) if decision.catalogue else ()
            for how in (*broken, *self._shows.add(entry)):
                yield "rules", f"{_name(key)} {how}"
            self._outcomes[entry.outcome] += bool(decision.arms)
            if not entry.is_forgotten:
                self._users.add(decision.user)
            if decision.policy not in self._recounts:
                yield "rounds", f"the state lacks {decision.policy}, which decided {_name(key)}"
            elif entry.rewards:
                self._recounts[decision.policy].count(entry)
            elif entry.outcome is Outcome.OPEN:
                self._open[round_key(*key)] = key
        self._add_warm_starts(reference, rejected)
        for user, own in self._interactions.items():
            is_sure = any(offset is not None for offset in own.values())
            (self._users if is_sure else self._possible_users).add(user)
        self._possible_users |= self._loaded.users - reference.forgotten.keys()

    def _add_warm_starts(self, reference: ReferenceJoin, rejected: Mapping[int, str]) -> None:
        # A row that was rejected for an arm may be read again after a crash, with the arm back,
        # or with room for it in the catalogue.
        doubtful = [
            row
            for row in reference.rejected_rows
            if rejected[row.offset] in ("arms", "eligible")
            or not all(self._history.was_always_offered(str(arm)) for arm in row.logged.arms)
        ]
        for row in doubtful:
            self._possible_users.add(row.user)
            for label in self._recounts.keys() & row.logged.policies:
                self._recounts[label].leave_unchecked(map(str, row.logged.arms))
        for row in reference.warm_start_rows:
            if row.time >= reference.forgotten.get(row.user, -1):
                self._users.add(row.user)
            for label in self._recounts.keys() & row.logged.policies:
                self._recounts[label].learn_logged(row)

    def differences(self, stored: StoredState) -> Iterator[Difference]:
        stats = self._stats
        for label, recount in self._recounts.items():
            yield from recount.differences(stored)
            logged, (held, _) = (recount.rounds, recount.reward), stats.totals[label]
            if logged[0] != held[0] or not is_close(logged[1], held[1], logged[0]):
                yield "rounds", f"{label}, as reported: {describe(logged, held)}"
        for how in self._shows.differences(stored, self._recounts, self._loaded.shows):
            yield "shows", how
        for how in interaction_differences(
            self._interactions, self._arms, stored, self._recounts, self._loaded.shows
        ):
            yield "interactions", how
        for user in stored.users:
            if user not in self._users and user not in self._possible_users:
                yield "users", f"the state names {user!r}, who is forgotten or was never seen"
        for digest in self._open.keys() - stored.open_keys:
            yield "open", f"{_name(self._open[digest])} is open in the log, and not in the state"
        for digest in stored.open_keys - self._open.keys():
            yield "open", f"the decision {digest.hex()} is open in the state, and not in the log"
        counts = stats.outcomes | {Outcome.OPEN.value: stats.open_decisions}
        for outcome in Outcome:
            if (count := self._outcomes[outcome]) != (theirs := counts.get(outcome.value, 0)):
                yield (
                    "outcomes",
                    f"{count:,} are {outcome.value} in the log, {theirs:,} in the state",
                )

    def totals(self) -> AuditReport:
        return AuditReport(
            decisions=self._decisions,
            outcomes={outcome.value: self._outcomes[outcome] for outcome in Outcome},
            users=len(self._users) - 1,
            empty_rows=self._decisions - self._outcomes.total(),
            policies={
                label: PolicyTotals(recount.rounds, recount.reward, recount.checks_sums)
                for label, recount in self._recounts.items()
            },
        )


def _compare_rules(applied: AppliedRules, record: Record) -> Iterator[Difference]:
    try:
        context = decode_context(record.value or b"")
        for how in applied.differences(context):
            yield "rules", f"{_name((context.user, context.id))} {how}"
    except InvalidInput:
        yield "rules", f"the invalid context at offset {record.offset} has a decision"


def _name(key: Key) -> str:
    user, id = key
    return f"id {id!r}" if user is None else f"id {id!r} of user {user!r}"
