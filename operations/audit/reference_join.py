"""What one partition's decisions and rewards imply, worked out a second time.

The worker joins events as they come, across crashes and snapshots. The reference join has the whole
log before it, so it can state the rules plainly. It shares the events' format with the worker and
nothing else: keep it so, or `audit` would compare the worker with itself.
"""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from enum import Enum
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec

from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.inputs.ids import as_id
from evenhand.bandits.join.reward_join import MAX_EVENTS, JoinConfig
from evenhand.streams.events import (
    ARM_EVENTS,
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
from evenhand.streams.headers import EventOrigin
from evenhand.streams.state.manifest import Manifest

Key = tuple[Any, Any]  # the user and the id
Rewards = tuple[float, ...]  # one for each arm, in [0, 1]

_ROUNDING = 1e-9


class Outcome(Enum):
    """The values are the names under which a manifest counts outcomes."""

    OPEN = "open"
    COUNTED = "counted"
    DEFAULTED = "defaulted"
    CANCELLED = "cancelled"  # or deferred and never activated, or an empty row


class JoinedDecision(msgspec.Struct, gc=False):
    """An effective decision, and what became of it."""

    decision: DecisionEvent
    decided_at: int
    deadline: int
    outcome: Outcome
    rewards: Rewards  # empty, unless it has settled
    is_forgotten: bool  # it counts for everyone, but no longer for its user
    paid_at: dict[str, int] = {}  # by arm, the offset of the reward that took it past the default
    may_be_erased: bool = False  # it followed a forget, which may have been read after it settled


class WarmStartRow(NamedTuple):
    """A row of a warm start, which teaches the models and is in no measure."""

    user: Any
    time: int
    logged: Logged
    rewards: Rewards
    offset: int


class ForwardingTracker:
    """Follows one partition of the contexts or the rewards, to tell which were forwarded."""

    def __init__(self, number: int, partitions: int) -> None:
        self.misplaced: dict[int, int] = {}  # the homes of misplaced events, by offset
        self.forwarded: set[tuple[int, int]] = set()  # the partitions and offsets they came from
        self._number, self._partitions = number, partitions
        self._own_users: set[Any] = set()
        self._last: dict[int, EventOrigin] = {}

    def time_of(self, record: Record) -> int | None:
        """Return when a record first reached Kafka, or None if it was forwarded here before."""
        origin = EventOrigin.of(record) if record.headers else None
        if origin is None:
            return record.timestamp
        last = self._last.get(origin.partition)
        if last and origin.offset <= last.offset and origin.time <= last.time:
            return None
        self._last[origin.partition] = origin
        self.forwarded.add((origin.partition, origin.offset))
        return origin.time

    def is_home(self, event: Context | Feedback, record: Record) -> bool:
        if event.user in self._own_users:
            return True
        home = partition_of(key_of(event), self._partitions)
        if home == self._number and event.user is not None:
            self._own_users.add(event.user)
        if home != self._number and EventOrigin.of(record) is None:
            self.misplaced[record.offset] = home
        return home == self._number


class _Signal(NamedTuple):
    time: int
    offset: int
    feedback: Feedback


class _Earnings:
    """What the arms of one decision have earned so far."""

    def __init__(self, arms: Sequence[str], config: JoinConfig, low: float, high: float) -> None:
        self.rewards: Rewards = ()
        self._arms, self._config, self._low, self._high = arms, config, low, high
        self._events: dict[str, dict[str, float]] = {arm: {} for arm in arms}  # in caller's units

    def add(self, event: str, earned: float | dict[str, float]) -> None:
        """Take a reward, unless it is out of range, does not fit the arms, or is a repeat."""
        events = self._events
        if not isinstance(earned, dict):
            # One number cannot say which of several arms earned it, but can say that none did.
            if len(self._arms) != 1 and self._scaled(earned) != self._config.default_reward:
                return
            earned = dict.fromkeys(self._arms, earned)
        fits = all(arm in events and self._low <= n <= self._high for arm, n in earned.items())
        if not fits or (self.rewards and self._config.aggregate == "first"):
            return
        new = [arm for arm in earned if event not in events[arm]]
        if all(len(events[arm]) < MAX_EVENTS for arm in new):
            for arm in new:
                events[arm][event] = earned[arm]
            self.rewards = tuple(map(self._total, self._arms))

    def _total(self, arm: str) -> float:
        if not (values := self._events[arm].values()):
            return self._config.default_reward
        total = math.fsum(values) if self._config.aggregate == "sum" else max(values)
        return self._scaled(min(self._high, max(self._low, total)))

    def _scaled(self, reward: float) -> float:
        return (reward - self._low) / (self._high - self._low)


class ReferenceJoin:
    """Give it the partition's rewards with `read_feedback`, and then ask for the `entries`."""

    def __init__(self, manifest: Manifest, number: int, partitions: int) -> None:
        self.forwarding = ForwardingTracker(number, partitions)
        self.forgotten: dict[Any, int] = {}  # when, by user
        self.warm_start_rows: list[WarmStartRow] = []
        self.rejected_rows: list[WarmStartRow] = []
        self.arm_events: list[int] = []  # their offsets
        # By user and arm, the offset of the first; None if it was rejected, wholly or in part.
        self.interactions: dict[Any, dict[str, int | None]] = defaultdict(dict)
        self._progress, self._config = manifest.progress, manifest.config
        self._signals: dict[Key, list[_Signal]] = defaultdict(list)
        self._last_rows: dict[str, int] = {}
        self._last_forgets: dict[Any, Record] = {}

    def read_feedback(self, records: Iterable[Record], rejected: Container[int] = ()) -> None:
        """Take in the rewards topic, from its start.

        Whether a warm start's row or an interaction could be learned depended on the catalogue of
        the day, so for those alone the workers' word is taken: the `rejected` offsets.
        """
        for record in records:
            if record.offset >= self._progress.rewards:
                break
            time = self.forwarding.time_of(record)
            if time is None or record.value is None:
                continue
            try:
                feedback = decode_feedback(record.value)
            except InvalidInput:
                continue
            if feedback.type in ARM_EVENTS:  # any partition is their home
                self.arm_events.append(record.offset)
                continue
            # A misplaced signal meets no decision here, so it need not be told apart. That also
            # keeps an export right after someone has changed the number of partitions.
            user, is_home = feedback.user, self.forwarding.is_home(feedback, record)
            if feedback.type == "forget":
                self.forgotten[user] = max(time, self.forgotten.get(user, time))
                self._last_forgets[user] = record
                self.interactions.pop(user, None)
            elif feedback.type == "interaction":
                if is_home and time > self.forgotten.get(user, -1):
                    self._on_interaction(feedback, record.offset, rejected)
            elif feedback.logged is None or feedback.type != "logged":
                self._signals[user, feedback.id].append(_Signal(time, record.offset, feedback))
            elif is_home:
                self._on_warm_start_row(feedback, feedback.logged, time, record.offset, rejected)

    def entries(self, records: Iterable[Record]) -> Iterator[JoinedDecision]:
        """Yield the effective decisions that the progress covers, from the decisions topic."""
        (_, join_config), *later = self._config.join_configs
        last = -1
        for record in records:
            try:
                decision = decode_decision(record.value or b"")
            except ValueError:
                continue  # no worker wrote this
            if decision.offset <= last:
                continue  # a frozen worker's second try
            last = decision.offset
            if last >= self._progress.next_decision():
                break
            while later and later[0][0] <= last:
                _, join_config = later.pop(0)
            deadline = record.timestamp + join_config.wait
            is_forgotten = decision.time <= self.forgotten.get(decision.user, -1)
            entry = JoinedDecision(
                decision, record.timestamp, deadline, Outcome.CANCELLED, (), is_forgotten
            )
            if decision.arms:
                entry.outcome, entry.rewards = self._settle(entry, join_config)
            entry.may_be_erased = not is_forgotten and self._could_settle_before_forget(entry)
            yield entry

    def _could_settle_before_forget(self, entry: JoinedDecision) -> bool:
        """The log does not say whether the worker read the context or the forget first."""
        if (forget := self._last_forgets.get(entry.decision.user)) is None:
            return False
        signals = self._signals.get((entry.decision.user, entry.decision.id), ())
        is_late = forget.timestamp > entry.deadline  # as a forwarded one can be
        return is_late or any(signal.offset < forget.offset for signal in signals)

    def _settle(self, entry: JoinedDecision, config: JoinConfig) -> tuple[Outcome, Rewards]:
        """Return what became of a decision, and fill in its `paid_at` on the way."""
        decision = entry.decision
        earnings = _Earnings(decision.arms, config, *self._config.reward_range)
        is_active = not decision.deferred
        ends_early = config.aggregate == "first" and not config.after_wait
        for time, offset, feedback in self._signals.get((decision.user, decision.id), ()):
            if not decision.time - config.wait <= time <= entry.deadline:
                continue
            if feedback.type == "cancel":
                return Outcome.CANCELLED, ()
            if feedback.type == "activate":
                is_active = True
            elif named := self._event_and_reward(feedback, offset):
                earnings.add(*named)
                if time > entry.decided_at:  # an earlier one may be read before its arms are known
                    self._note_paid(entry, earnings.rewards, offset)
            if earnings.rewards and is_active and ends_early:
                return Outcome.COUNTED, earnings.rewards
        if entry.deadline >= self._progress.horizon:
            return Outcome.OPEN, ()
        if not is_active:
            return Outcome.CANCELLED, ()
        if earnings.rewards:
            return Outcome.COUNTED, earnings.rewards
        return Outcome.DEFAULTED, (config.default_reward,) * len(decision.arms)

    def _note_paid(self, entry: JoinedDecision, rewards: Rewards, offset: int) -> None:
        default = max(config.default_reward for _, config in self._config.join_configs)
        for arm, reward in zip(entry.decision.arms, rewards, strict=False):
            if reward > default + _ROUNDING:
                entry.paid_at.setdefault(arm, offset)

    def _event_and_reward(self, feedback: Feedback, offset: int) -> tuple[str, Any] | None:
        """Return a reward's name and worth, or None if it is not valid."""
        try:
            event = "" if feedback.event in (None, "") else as_id(feedback.event, "event")
            arm = None if feedback.arm is None else as_id(feedback.arm, "arm")
        except InvalidInput:
            return None
        if feedback.rewards is not None:
            return event, feedback.rewards
        earned, history = feedback.reward, self._config.reward_events
        if earned is None and event and (known := bisect_right(history, offset, key=itemgetter(0))):
            earned = history[known - 1][1].get(event)
        return None if earned is None else (event, earned if arm is None else {arm: earned})

    def _on_interaction(self, feedback: Feedback, offset: int, rejected: Container[int]) -> None:
        own = self.interactions[feedback.user]
        for arm in feedback.arms:
            if own.get(arm) is None:
                own[arm] = None if offset in rejected else offset

    def _on_warm_start_row(
        self, feedback: Feedback, logged: Logged, time: int, offset: int, rejected: Container[int]
    ) -> None:
        arms, config = [str(arm) for arm in logged.arms], self._config.join_configs[-1][1]
        earnings = _Earnings(arms, config, *self._config.reward_range)
        earnings.add("", (feedback.rewards or {}) if feedback.reward is None else feedback.reward)
        row = WarmStartRow(feedback.user, time, logged, earnings.rewards, offset)
        if row.rewards and offset in rejected:
            self.rejected_rows.append(row)
        elif row.rewards and logged.row > self._last_rows.get(log := logged.log[:64], -1):
            self._last_rows[log] = logged.row
            self.warm_start_rows.append(row)
