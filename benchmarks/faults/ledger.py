"""What the callers were told, and whether the log and the workers' totals bear it out."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from evenhand.streams.events import FIRST_NUMBER

Event = dict[str, Any]
RewardName = tuple[str | None, str | None]  # its arm and its event, if it names them
ReadLog = Callable[[str], Iterable[Any]]  # the records of "decisions" or "rewards"

_EXAMPLES = 5


class Answer(msgspec.Struct, frozen=True, gc=False):
    """The fields that an answer over HTTP shares with a record of the decisions topic."""

    id: str
    user: str | None
    policy: str | None
    arms: tuple[str, ...]
    propensities: tuple[float | None, ...]


class LoggedAnswer(Answer, frozen=True, gc=False):
    offset: int
    context_offset: int | None = None

    def as_answered(self) -> Answer:
        return Answer(self.id, self.user, self.policy, self.arms, self.propensities)


class _LoggedFeedback(msgspec.Struct, gc=False):
    id: str = ""
    type: str = "reward"
    arm: str | None = None
    event: str | None = None


class _Effective(NamedTuple):
    answer: Answer
    deadline: int
    place: str


class OffsetRule:
    """The documented rule, apart from the product's own filter, which it checks."""

    def __init__(self) -> None:
        self.skipped = 0
        self._highest: dict[int, int] = {}

    def effective(self, record: Any) -> LoggedAnswer | None:
        decision = _decode_decision(record.value)
        if decision.offset <= self._highest.get(record.partition, -1):
            self.skipped += 1
            return None
        self._highest[record.partition] = decision.offset
        return decision


class Ledger:
    """Ids are unique across users, and no other traffic goes to the policies in `labels`."""

    def __init__(self, labels: set[str]) -> None:
        self.labels = labels
        self.answers: dict[str, Answer] = {}
        self.fallbacks: set[str] = set()  # an id is in both if a retry fell back
        self.abandoned: set[str] = set()  # a try got no answer, so it may have fallen back
        self.rewards: dict[str, dict[RewardName, float]] = defaultdict(dict)
        self.counts: Counter[str] = Counter()

    def note_answer(self, answer: Answer) -> None:
        first = self.answers.setdefault(answer.id, answer)
        assert first == answer, f"one id got two decisions: {first} and {answer}"

    def note_reward(self, event: Event, worth: float) -> None:
        self.rewards[event["id"]][event.get("arm"), event.get("event")] = worth

    def compare(self, read: ReadLog, wait: float, totals: dict[str, Any]) -> dict[str, int]:
        """Raise AssertionError unless all agrees. `totals` are the lifetime measures, by label."""
        comparison = _Comparison(self, read, round(1000 * wait))
        found: dict[str, list[str]] = defaultdict(list)
        for kind, detail in comparison.differences(totals):
            found[kind].append(detail)
        assert not found, "".join(
            f"\n{len(details):,} times {kind}:\n  " + "\n  ".join(details[:_EXAMPLES])
            for kind, details in found.items()
        )
        return dict(comparison.counts)


class _Comparison:
    def __init__(self, ledger: Ledger, read: ReadLog, wait_ms: int) -> None:
        self.counts: Counter[str] = Counter()
        self._ledger, self._records, self._wait_ms = ledger, read, wait_ms
        self._effective: dict[str, _Effective] = {}  # of the ledger's policies
        self._cancels: dict[str, int] = {}  # when each first reached Kafka
        self._arrivals: dict[tuple[str, RewardName], int] = {}

    def differences(self, totals: dict[str, Any]) -> Iterator[tuple[str, str]]:
        yield from self._read_decisions()
        self._read_feedback()
        yield from self._compare_answers()
        yield from self._compare_totals(totals)

    def _read_decisions(self) -> Iterator[tuple[str, str]]:
        rule, seen = OffsetRule(), set()
        for record in self._records("decisions"):
            if (decision := rule.effective(record)) is None:
                continue
            place = f"offset {record.offset} of partition {record.partition}"
            if decision.id in seen:
                yield "an id has a second effective decision", f"{decision} at {place}"
            seen.add(decision.id)
            self.counts[f"decisions by {decision.policy}"] += 1
            if decision.offset >= FIRST_NUMBER and decision.context_offset is None:
                self.counts["decisions made in the process that was asked"] += 1
            if decision.policy in self._ledger.labels:
                deadline = record.timestamp + self._wait_ms
                self._effective[decision.id] = _Effective(decision.as_answered(), deadline, place)
        self.counts["decisions"], self.counts["decisions skipped"] = len(seen), rule.skipped

    def _read_feedback(self) -> None:
        for record in self._records("rewards"):
            feedback = _decode_feedback(record.value)
            if feedback.type == "cancel":
                self._cancels.setdefault(feedback.id, record.timestamp)
            elif feedback.id in self._ledger.rewards:
                name = feedback.arm, feedback.event
                self._arrivals.setdefault((feedback.id, name), record.timestamp)

    def _compare_answers(self) -> Iterator[tuple[str, str]]:
        ledger = self._ledger
        for id, answer in ledger.answers.items():
            logged = self._effective.get(id)
            if logged is None or logged.answer != answer:
                yield "an answer is not the effective decision", f"{answer}, but {logged}"
            elif not (answer.arms and self._is_cancelled(id)):
                continue
            elif id in ledger.fallbacks or id in ledger.abandoned:
                self.counts["answers cancelled by another try"] += 1
            else:
                early = logged.deadline - self._wait_ms - self._cancels[id]
                yield "an answer was cancelled", f"{id} at {logged.place}, at {-early:+} ms"
        for id in ledger.fallbacks - self._cancels.keys():
            yield "a fallback was not cancelled", id
        for id in self._effective.keys() - ledger.answers.keys() - ledger.fallbacks:
            yield "a decision reached no caller", f"{id} at {self._effective[id].place}"
        for id, rewards in ledger.rewards.items():
            for name in rewards:
                if (id, name) not in self._arrivals:
                    yield "an accepted reward is not in the log", f"{id} {name}"

    def _compare_totals(self, totals: dict[str, Any]) -> Iterator[tuple[str, str]]:
        earned: dict[str | None, list[float]] = defaultdict(list)
        for id, (answer, deadline, _) in self._effective.items():
            if answer.arms and not self._is_cancelled(id):
                earned[answer.policy].append(self._best_arm_earns(id, deadline))
        for label in self._ledger.labels:
            rounds, reward, held = len(earned[label]), math.fsum(earned[label]), totals[label]
            counted = held.rounds * held.accuracy if held.rounds else 0.0
            if rounds != held.rounds or abs(reward - counted) > 1e-3:
                yield (
                    "a policy's totals are not the callers'",
                    f"{label} has {held.rounds:,} rounds that earned {counted:,.3f}, "
                    f"and the callers {rounds:,} that earned {reward:,.3f}",
                )

    def _best_arm_earns(self, id: str, deadline: int) -> float:
        by_arm: dict[str | None, float] = defaultdict(float)
        for name, worth in self._ledger.rewards.get(id, {}).items():
            is_in_time = self._arrivals.get((id, name), math.inf) <= deadline
            self.counts["rewards counted" if is_in_time else "rewards after the wait"] += 1
            by_arm[name[0]] += worth * is_in_time
        return max(by_arm.values(), default=0.0)

    def _is_cancelled(self, id: str) -> bool:
        return self._cancels.get(id, math.inf) <= self._effective[id].deadline


_decode_decision = msgspec.json.Decoder(LoggedAnswer).decode
_decode_feedback = msgspec.json.Decoder(_LoggedFeedback).decode
