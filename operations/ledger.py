"""What one partition's decisions and rewards imply, worked out a second time.

The worker joins events as they come, across crashes and snapshots. The ledger has the whole log
before it, so it can state the rules plainly. It shares the events' format with the worker and
nothing else: keep it so, or `audit` would compare the worker with itself.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from enum import Enum
from typing import Any, NamedTuple

import msgspec

from evenhand.bandits.errors import InvalidInput
from evenhand.streams.events import (
    Context,
    DecisionEvent,
    Feedback,
    Logged,
    Record,
    decode_decision,
    decode_feedback,
    key_of,
    partition_of,
)
from evenhand.streams.headers import Origin
from evenhand.streams.manifest import Manifest

Key = tuple[Any, Any]  # the user and the id
Rewards = tuple[float, ...]  # one for each arm, in [0, 1]


class Fate(Enum):
    """The values are the names under which a manifest counts outcomes."""

    OPEN = "open"
    COUNTED = "counted"
    DEFAULTED = "defaulted"
    CANCELLED = "cancelled"  # or deferred, and never activated


class Entry(msgspec.Struct, gc=False):
    """An effective decision, and what became of it."""

    decision: DecisionEvent
    decided_at: int
    deadline: int
    fate: Fate
    rewards: Rewards  # empty, unless it has settled
    is_forgotten: bool  # it counts for everyone, but no longer for its user


class Lesson(NamedTuple):
    """A row of a warm start, which teaches the models and is in no measure."""

    user: Any
    time: int
    logged: Logged
    rewards: Rewards


class Arrivals:
    """Follows one partition of the contexts or the rewards, in order, to tell whose events are."""

    def __init__(self, number: int, partitions: int) -> None:
        self.strays: dict[int, int] = {}  # the homes of misplaced events, by offset
        self.forwarded: set[tuple[int, int]] = set()  # the partitions and offsets they came from
        self._number, self._partitions = number, partitions
        self._residents: set[Any] = set()
        self._last: dict[int, Origin] = {}

    def time_of(self, record: Record) -> int | None:
        """Return when a record first reached Kafka, or None if it was forwarded here before."""
        origin = Origin.of(record) if record.headers else None
        if origin is None:
            return record.timestamp
        last = self._last.get(origin.partition)
        if last and origin.offset <= last.offset and origin.time <= last.time:
            return None
        self._last[origin.partition] = origin
        self.forwarded.add((origin.partition, origin.offset))
        return origin.time

    def is_home(self, event: Context | Feedback, record: Record) -> bool:
        if event.user in self._residents:
            return True
        home = partition_of(key_of(event), self._partitions)
        if home == self._number and event.user is not None:
            self._residents.add(event.user)
        if home != self._number and Origin.of(record) is None:
            self.strays[record.offset] = home
        return home == self._number


class Ledger:
    """Give it the partition's rewards with `hear`, and then ask for the `entries`."""

    def __init__(self, manifest: Manifest, number: int, partitions: int) -> None:
        self.arrivals = Arrivals(number, partitions)
        self.forgotten: dict[Any, int] = {}  # when, by user
        self.lessons: list[Lesson] = []
        self._progress, self._config = manifest.progress, manifest.config
        self._signals: dict[Key, list[tuple[int, Feedback]]] = defaultdict(list)
        self._last_rows: dict[str, int] = {}

    def hear(self, records: Iterable[Record], rejected: Container[int] = ()) -> None:
        """Take in the rewards topic, from its start.

        Whether a warm start's row could be learned depended on the catalogue and the settings of
        the day, so for those rows alone the workers' word is taken: the `rejected` offsets.
        """
        for record in records:
            if record.offset >= self._progress.rewards:
                break
            time = self.arrivals.time_of(record)
            if time is None or record.value is None:
                continue
            try:
                feedback = decode_feedback(record.value)
            except InvalidInput:
                continue
            # A misplaced signal meets no decision here, so it need not be told apart. That also
            # keeps an export right after someone has changed the number of partitions.
            user, is_home = feedback.user, self.arrivals.is_home(feedback, record)
            if feedback.type == "forget":
                self.forgotten[user] = max(time, self.forgotten.get(user, time))
            elif feedback.logged is None or feedback.type != "logged":
                self._signals[user, feedback.id].append((time, feedback))
            elif is_home and record.offset not in rejected:
                self._take_lesson(feedback, feedback.logged, time)

    def entries(self, records: Iterable[Record]) -> Iterator[Entry]:
        """Yield the effective decisions that the progress covers, from the decisions topic."""
        (_, terms), *later = self._config.terms
        last = -1
        for record in records:
            try:
                decision = decode_decision(record.value or b"")
            except ValueError:
                continue  # no worker wrote this
            if decision.offset <= last:
                continue  # a frozen worker's second try
            last = decision.offset
            if last >= self._progress.contexts:
                break
            while later and later[0][0] <= last:
                _, terms = later.pop(0)
            deadline = record.timestamp + terms.wait
            is_forgotten = decision.time <= self.forgotten.get(decision.user, -1)
            fate, rewards = self._settle(decision, deadline, terms)
            yield Entry(decision, record.timestamp, deadline, fate, rewards, is_forgotten)

    def _settle(self, decision: DecisionEvent, deadline: int, terms: Any) -> tuple[Fate, Rewards]:
        rewards: Rewards = ()
        is_active = not decision.deferred
        for time, feedback in self._signals.get((decision.user, decision.id), ()):
            if not decision.time - terms.wait <= time <= deadline:
                continue
            if feedback.type == "cancel":
                return Fate.CANCELLED, ()
            if feedback.type == "activate":
                is_active = True
            elif not rewards:
                rewards = self._fit(feedback, decision.arms, terms.default_reward)
            if rewards and is_active and not terms.after_wait:
                return Fate.COUNTED, rewards
        if deadline >= self._progress.horizon:
            return Fate.OPEN, ()
        if not is_active:
            return Fate.CANCELLED, ()
        if rewards:
            return Fate.COUNTED, rewards
        return Fate.DEFAULTED, (terms.default_reward,) * len(decision.arms)

    def _fit(self, feedback: Feedback, arms: Sequence[str], default: float) -> Rewards:
        """Return each arm's reward, or nothing if the feedback is out of range or does not fit."""
        low, high = self._config.reward_range
        if feedback.reward is not None:
            reward = (feedback.reward - low) / (high - low)
            # One number cannot say which of several arms earned it, but can say that none did.
            fits = low <= feedback.reward <= high and (len(arms) == 1 or reward == default)
            return (reward,) * len(arms) if fits else ()
        given = feedback.rewards or {}
        if not all(arm in arms and low <= reward <= high for arm, reward in given.items()):
            return ()
        return tuple((given[arm] - low) / (high - low) if arm in given else default for arm in arms)

    def _take_lesson(self, feedback: Feedback, logged: Logged, time: int) -> None:
        default = self._config.terms[-1][1].default_reward
        rewards = self._fit(feedback, [str(arm) for arm in logged.arms], default)
        if rewards and logged.row > self._last_rows.get(log := logged.log[:64], -1):
            self._last_rows[log] = logged.row
            self.lessons.append(Lesson(feedback.user, time, logged, rewards))
