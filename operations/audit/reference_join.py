"""What one partition's decisions and rewards imply, worked out a second time.

The worker joins events as they come, across crashes and snapshots. The reference join has the whole
log before it, so it can state the rules plainly. It shares the events' format with the worker and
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
from evenhand.streams.headers import EventOrigin
from evenhand.streams.state.manifest import Manifest

Key = tuple[Any, Any]  # the user and the id
Rewards = tuple[float, ...]  # one for each arm, in [0, 1]


class Outcome(Enum):
    """The values are the names under which a manifest counts outcomes."""

    OPEN = "open"
    COUNTED = "counted"
    DEFAULTED = "defaulted"
    CANCELLED = "cancelled"  # or deferred, and never activated


class JoinedDecision(msgspec.Struct, gc=False):
    """An effective decision, and what became of it."""

    decision: DecisionEvent
    decided_at: int
    deadline: int
    outcome: Outcome
    rewards: Rewards  # empty, unless it has settled
    is_forgotten: bool  # it counts for everyone, but no longer for its user


class WarmStartRow(NamedTuple):
    """A row of a warm start, which teaches the models and is in no measure."""

    user: Any
    time: int
    logged: Logged
    rewards: Rewards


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


class ReferenceJoin:
    """Give it the partition's rewards with `read_feedback`, and then ask for the `entries`."""

    def __init__(self, manifest: Manifest, number: int, partitions: int) -> None:
        self.forwarding = ForwardingTracker(number, partitions)
        self.forgotten: dict[Any, int] = {}  # when, by user
        self.warm_start_rows: list[WarmStartRow] = []
        self._progress, self._config = manifest.progress, manifest.config
        self._signals: dict[Key, list[tuple[int, Feedback]]] = defaultdict(list)
        self._last_rows: dict[str, int] = {}

    def read_feedback(self, records: Iterable[Record], rejected: Container[int] = ()) -> None:
        """Take in the rewards topic, from its start.

        Whether a warm start's row could be learned depended on the catalogue and the settings of
        the day, so for those rows alone the workers' word is taken: the `rejected` offsets.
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
            # A misplaced signal meets no decision here, so it need not be told apart. That also
            # keeps an export right after someone has changed the number of partitions.
            user, is_home = feedback.user, self.forwarding.is_home(feedback, record)
            if feedback.type == "forget":
                self.forgotten[user] = max(time, self.forgotten.get(user, time))
            elif feedback.logged is None or feedback.type != "logged":
                self._signals[user, feedback.id].append((time, feedback))
            elif is_home and record.offset not in rejected:
                self._on_warm_start_row(feedback, feedback.logged, time)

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
            if last >= self._progress.contexts:
                break
            while later and later[0][0] <= last:
                _, join_config = later.pop(0)
            deadline = record.timestamp + join_config.wait
            is_forgotten = decision.time <= self.forgotten.get(decision.user, -1)
            outcome, rewards = self._settle(decision, deadline, join_config)
            yield JoinedDecision(
                decision, record.timestamp, deadline, outcome, rewards, is_forgotten
            )

    def _settle(
        self, decision: DecisionEvent, deadline: int, join_config: Any
    ) -> tuple[Outcome, Rewards]:
        rewards: Rewards = ()
        is_active = not decision.deferred
        for time, feedback in self._signals.get((decision.user, decision.id), ()):
            if not decision.time - join_config.wait <= time <= deadline:
                continue
            if feedback.type == "cancel":
                return Outcome.CANCELLED, ()
            if feedback.type == "activate":
                is_active = True
            elif not rewards:
                rewards = self._fit(feedback, decision.arms, join_config.default_reward)
            if rewards and is_active and not join_config.after_wait:
                return Outcome.COUNTED, rewards
        if deadline >= self._progress.horizon:
            return Outcome.OPEN, ()
        if not is_active:
            return Outcome.CANCELLED, ()
        if rewards:
            return Outcome.COUNTED, rewards
        return Outcome.DEFAULTED, (join_config.default_reward,) * len(decision.arms)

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

    def _on_warm_start_row(self, feedback: Feedback, logged: Logged, time: int) -> None:
        default = self._config.join_configs[-1][1].default_reward
        rewards = self._fit(feedback, [str(arm) for arm in logged.arms], default)
        if rewards and logged.row > self._last_rows.get(log := logged.log[:64], -1):
            self._last_rows[log] = logged.row
            self.warm_start_rows.append(WarmStartRow(feedback.user, time, logged, rewards))
