"""Proving that nothing was lost and nothing counted twice: the ledger against the stored state.

Each partition is judged as of its own latest snapshot, so workers may run meanwhile.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Literal

import msgspec
from msgspec.structs import replace

from evenhand.agents.shard import round_key
from evenhand.bandits.catalogue import Catalogue
from evenhand.bandits.errors import InvalidInput, StateMismatch
from evenhand.bandits.spec import parse_spec
from evenhand.operations.archive import Archive, open_archive
from evenhand.operations.ledger import Arrivals, Entry, Fate, Key, Ledger
from evenhand.operations.recount import Difference, Recount, describe, is_close
from evenhand.operations.stored import Stored
from evenhand.streams.events import decode_context
from evenhand.streams.headers import SHED, Origin, timeout_of
from evenhand.streams.manifest import Manifest
from evenhand.streams.settings import Settings

_EXAMPLES = 3


class Finding(msgspec.Struct):
    """The differences of one kind in one partition."""

    partition: int
    check: str
    count: int = 0
    examples: list[str] = []


class PolicyTotals(msgspec.Struct):
    rounds: int = 0
    reward: float = 0.0
    sums_checked: bool = True  # the model's own, beside the counts


class Report(msgspec.Struct):
    """The totals are the log's, over the partitions that could be verified."""

    verdict: Literal["agrees", "differs", "unverifiable"] = "agrees"
    findings: list[Finding] = []
    unverifiable: list[str] = []
    decisions: int = 0  # effective ones
    outcomes: dict[str, int] = msgspec.field(default_factory=lambda: {f.value: 0 for f in Fate})
    users: int = 0
    policies: dict[str, PolicyTotals] = {}
    unread: int = 0  # events that came after the snapshots, and so were not audited


def audit(settings: Settings) -> Report:
    """Recompute what the log implies, and compare it with every partition's stored state."""
    findings: dict[tuple[int, str], Finding] = {}
    with open_archive(settings) as archive:
        partitions = [_Partition(archive, number) for number in range(archive.partitions)]
        differences = [(each.number, each.differences()) for each in partitions]
        differences += [(each.number, each.lost_strays(partitions)) for each in partitions]
        for number, found in differences:
            for check, detail in found:
                finding = findings.setdefault((number, check), Finding(number, check))
                finding.count += 1
                finding.examples += [detail] if finding.count <= _EXAMPLES else []
    return _merge([each.report for each in partitions], list(findings.values()))


def _merge(reports: list[Report], findings: list[Finding]) -> Report:
    unverifiable = [reason for report in reports for reason in report.unverifiable]
    policies: dict[str, PolicyTotals] = defaultdict(PolicyTotals)
    for label, totals in (each for report in reports for each in report.policies.items()):
        policies[label].rounds += totals.rounds
        policies[label].reward += totals.reward
        policies[label].sums_checked &= totals.sums_checked
    return Report(
        verdict="differs" if findings else "unverifiable" if unverifiable else "agrees",
        findings=findings,
        unverifiable=unverifiable,
        decisions=sum(report.decisions for report in reports),
        outcomes={f.value: sum(report.outcomes[f.value] for report in reports) for f in Fate},
        users=sum(report.users for report in reports),
        policies=dict(policies),
        unread=sum(report.unread for report in reports),
    )


class _Partition:
    """`report` has this partition's totals once its `differences` have been read."""

    def __init__(self, archive: Archive, number: int) -> None:
        self.number = number
        self.report = Report()
        self._archive = archive
        self._progress = Manifest().progress
        self._arrivals: dict[str, Arrivals] = {}  # of the topics that were read

    def differences(self) -> Iterator[Difference]:
        archive, number = self._archive, self.number
        try:
            snapshot = archive.snapshot(number)
            stored, catalogue = Stored(snapshot, with_sums=True), archive.catalogue()
        except StateMismatch as error:
            yield "state", str(error)
            return
        manifest = snapshot.manifest or Manifest()
        progress = self._progress = manifest.progress
        for kind in ("contexts", "rewards"):
            self.report.unread += max(0, archive.span(kind, number).stop - getattr(progress, kind))
        if snapshot.manifest is None:
            # Read again: a first worker may have come since, and it saves before it decides.
            if archive.span("decisions", number).stop and not archive.snapshot(number).manifest:
                yield "state", "there are decisions, but no snapshot"
            return
        if not self._is_whole("decisions", "rewards"):
            return
        ledger = Ledger(manifest, number, archive.partitions)
        rejected = archive.rejected("rewards", number)
        ledger.hear(archive.records("rewards", number, stop=progress.rewards), rejected)
        books = _Books(manifest, catalogue)
        found = list(books.post(ledger, ledger.entries(archive.records("decisions", number))))
        if not self._is_whole("decisions", "rewards"):  # retention may strike during the read
            return
        self._arrivals["rewards"] = ledger.arrivals
        self.report = replace(books.totals(), unread=self.report.unread)
        yield from found
        yield from books.differences(stored)
        if self._is_whole("contexts", "rejected"):
            yield from self._unanswered(books)

    def lost_strays(self, partitions: list["_Partition"]) -> Iterator[Difference]:
        """Find the misplaced events that never reached their home partition."""
        for kind, arrivals in self._arrivals.items():
            missing: dict[int, set[int]] = defaultdict(set)
            for offset, home in arrivals.strays.items():
                there = partitions[home]._arrivals.get(kind)
                if there and (self.number, offset) not in there.forwarded:
                    missing[home].add(offset)
            for home, offsets in missing.items():
                unread = getattr(partitions[home]._progress, kind)
                for origin in map(Origin.of, self._archive.records(kind, home, unread)):
                    if origin and origin.partition == self.number:
                        offsets.discard(origin.offset)
                for offset in sorted(offsets):
                    yield "forwarding", f"offset {offset} of {kind} never reached partition {home}"

    def _is_whole(self, *kinds: str) -> bool:
        archive, cuts = self._archive, []
        for kind in kinds:
            if kind == "rejected":
                start = max(span.start for span in archive.spans(kind))
            else:
                start = archive.span(kind, self.number).start
            cuts += [f"{getattr(archive.topics, kind)} before offset {start:,}"] if start else []
        if cuts:
            gone = " and ".join(cuts)
            self.report.unverifiable.append(f"partition {self.number}: retention deleted {gone}")
        return not cuts

    def _unanswered(self, books: "_Books") -> Iterator[Difference]:
        archive, number = self._archive, self.number
        rejected = archive.rejected("contexts", number)
        arrivals = self._arrivals["contexts"] = Arrivals(number, archive.partitions)
        for record in archive.records("contexts", number, stop=self._progress.contexts):
            offset, is_repeat = record.offset, arrivals.time_of(record) is None
            if rejected.get(offset) == SHED and timeout_of(record) is None:
                yield "unanswered", f"the context at offset {offset} was shed, yet had no deadline"
            if offset in books.offsets or offset in rejected or is_repeat or record.value is None:
                continue
            try:
                context = decode_context(record.value)
            except InvalidInput:
                yield "unanswered", f"the invalid context at offset {offset} was not rejected"
                continue
            key = context.user, context.id
            first, _ = books.decided.get(key, (offset, 0))
            if arrivals.is_home(context, record) and first >= offset:
                yield "unanswered", f"{_name(key)} has neither a decision nor a rejection"


class _Books:
    """What one partition's entries add up to."""

    def __init__(self, manifest: Manifest, catalogue: Catalogue) -> None:
        self.offsets: set[int] = set()  # of the contexts that have a decision
        self.decided: dict[Key, tuple[int, int]] = {}  # the first offset, and the last deadline
        self._stats = manifest.stats
        self._fates: Counter[Fate] = Counter()
        self._open: dict[bytes, Key] = {}
        self._users: set[str | None] = {None}
        self._recounts = {
            label: Recount(parse_spec(text), catalogue, manifest.config.feature_rules)
            for label, text in manifest.config.policies.items()
        }

    def post(self, ledger: Ledger, entries: Iterator[Entry]) -> Iterator[Difference]:
        for entry in entries:
            decision = entry.decision
            key = decision.user, decision.id
            first, deadline = self.decided.get(key, (decision.offset, -1))
            if decision.time <= deadline:
                yield "doubled", f"{_name(key)} has two effective decisions within the wait"
            self.decided[key] = first, entry.deadline
            self.offsets.add(decision.offset)
            self._fates[entry.fate] += 1
            if not entry.is_forgotten:
                self._users.add(decision.user)
            if decision.policy not in self._recounts:
                yield "rounds", f"the state lacks {decision.policy}, which decided {_name(key)}"
            elif entry.rewards:
                self._recounts[decision.policy].count(entry)
            elif entry.fate is Fate.OPEN:
                self._open[round_key(*key)] = key
        for lesson in ledger.lessons:
            if lesson.time >= ledger.forgotten.get(lesson.user, -1):
                self._users.add(lesson.user)
            for label in self._recounts.keys() & lesson.logged.policies:
                self._recounts[label].teach(lesson)

    def differences(self, stored: Stored) -> Iterator[Difference]:
        stats = self._stats
        for label, recount in self._recounts.items():
            yield from recount.differences(stored)
            logged, (held, _) = (recount.rounds, recount.reward), stats.totals[label]
            if logged[0] != held[0] or not is_close(logged[1], held[1], logged[0]):
                yield "rounds", f"{label}, as reported: {describe(logged, held)}"
        for user in stored.users:
            if user not in self._users:
                yield "users", f"the state names {user!r}, who is forgotten or was never seen"
        for digest in self._open.keys() - stored.open_keys:
            yield "open", f"{_name(self._open[digest])} is open in the log, and not in the state"
        for digest in stored.open_keys - self._open.keys():
            yield "open", f"the decision {digest.hex()} is open in the state, and not in the log"
        counts = stats.outcomes | {Fate.OPEN.value: stats.open_decisions}
        for fate in Fate:
            if (count := self._fates[fate]) != (theirs := counts.get(fate.value, 0)):
                yield "outcomes", f"{count:,} are {fate.value} in the log, {theirs:,} in the state"

    def totals(self) -> Report:
        return Report(
            decisions=len(self.offsets),
            outcomes={fate.value: self._fates[fate] for fate in Fate},
            users=len(self._users) - 1,
            policies={
                label: PolicyTotals(recount.rounds, recount.reward, recount.checks_sums)
                for label, recount in self._recounts.items()
            },
        )


def _name(key: Key) -> str:
    user, id = key
    return f"id {id!r}" if user is None else f"id {id!r} of user {user!r}"
