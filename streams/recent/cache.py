"""Recent decisions by id, and how they ended, for callers who have only the id.

All that it holds is in the tail of the decisions and rewards topics. A worker holds that of its
partitions, and a gateway or `Client` that of the ids it has asked about. There is no I/O here.
"""

from collections import defaultdict
from itertools import chain
from typing import Any

import msgspec
from xxhash import xxh3_64_digest

from evenhand.bandits.inputs.rewards import Reward, rewards_by_slot, scale_reward
from evenhand.streams.events import (
    EffectiveDecisionFilter,
    Feedback,
    Record,
    decode_feedback,
    reward_of,
)
from evenhand.streams.kafka.topics import Topics
from evenhand.streams.recent.expiring_table import DecisionKey, ExpiringTable
from evenhand.streams.recent.reward_config import RewardConfig
from evenhand.streams.replies import Decided, IdHistory, Lookup
from evenhand.streams.settings import Settings

_MARGIN = 60.0  # seconds past the wait: for clocks that differ, and to tell late from unknown
_MOST_DIGEST_BYTES = 32_768  # of one decision's events; those beyond are taken for new ones


class _DecisionSummary(msgspec.Struct, gc=False):
    """What is read of a decision. Its features, which are most of its bytes, are skipped."""

    id: str
    user: str | None
    policy: str
    arms: list[str]
    propensities: list[float | None]
    time: int
    offset: int


_decode_decision = msgspec.json.Decoder(_DecisionSummary).decode


class DecisionCache:
    """Times are seconds since the epoch."""

    def __init__(self, settings: Settings) -> None:
        self._topics = Topics.of(settings.name)
        self._decisions = ExpiringTable[Decided](Decided)
        self._cancels = ExpiringTable[float](float)
        self._rewards = ExpiringTable[tuple[float, bytes]](tuple[float, bytes])
        self._effective: dict[int, EffectiveDecisionFilter] = defaultdict(EffectiveDecisionFilter)
        self._now = 0.0
        self.configure(RewardConfig.from_settings(settings))

    def configure(self, config: RewardConfig) -> None:
        self.config = config
        self._decisions.seconds = self._rewards.seconds = config.wait + _MARGIN
        self._cancels.seconds = config.wait + 2 * _MARGIN  # one may come before its context

    def retention(self) -> dict[str, float]:
        """Return how many seconds of each topic it takes to fill the cache."""
        topics = self._topics
        return {topics.decisions: self._decisions.seconds, topics.rewards: self._cancels.seconds}

    def on_record(self, place: tuple[str, int], record: Record) -> None:
        """Note a record of the decisions or rewards topic."""
        topic, partition = place
        try:
            if topic == self._topics.decisions:
                self._on_decision(partition, record)
            else:
                self._on_feedback(decode_feedback(record.value or b""), record.timestamp / 1000)
        except ValueError:
            pass  # the workers ignore or reject it

    def add_decision(self, key: DecisionKey, decided: Decided) -> None:
        self._decisions.add(key, decided.decided_at / 1000, decided)

    def add_cancel(self, key: DecisionKey, time: float) -> None:
        self._cancels.add(key, time, time)

    def histories(self, lookup: Lookup) -> list[IdHistory]:
        users = self.users(lookup.id) if lookup.partition is None else [lookup.user]
        tables = self._decisions, self._cancels, self._rewards
        rows: list[Any] = [[table.get((lookup.id, user)) for table in tables] for user in users]
        return [IdHistory(user, *row) for user, row in zip(users, rows, strict=True)]

    def add_history(self, id: str, history: IdHistory) -> None:
        key = id, history.user
        if history.decided:
            self.add_decision(key, history.decided)
        if history.cancelled_at is not None:
            self.add_cancel(key, history.cancelled_at)
        if history.rewarded:
            self._rewards.add(key, history.rewarded[0], history.rewarded)

    def expire(self, now: float) -> None:
        self._now = now
        for table in (self._decisions, self._cancels, self._rewards):
            table.expire(now)

    def get(self, key: DecisionKey) -> Decided | None:
        """Return a decision, unless its context is so old that a cancel may be forgotten."""
        decided = self._decisions.get(key)
        is_recent = decided and decided.asked_at / 1000 >= self._now - self._decisions.seconds
        return decided if is_recent else None

    def is_cancelled(self, key: DecisionKey) -> bool:
        return self._cancels.get(key) is not None

    def is_answered(self, key: DecisionKey) -> bool:
        return self.get(key) is not None or self.is_cancelled(key)

    def would_count(self, feedback: Feedback, time: float) -> bool:
        """Say whether a reward that reaches Kafka at `time` is in time, and no repeat."""
        (reward, event), key = self.check_reward(feedback), decision_key(feedback)
        decided = self._decisions.get(key)
        if (
            not (decided and decided.arms)
            or time > decided.decided_at / 1000 + self.config.wait
            or self.is_cancelled(key)
        ):
            return False
        if (rewarded := self._rewards.get(key)) is None:
            return True
        _, digests = rewarded
        if self.config.aggregate == "first" or _digest(event, None) in digests:
            return False
        arms = reward if isinstance(reward, dict) else decided.arms
        return not all(_digest(event, arm) in digests for arm in arms)

    def users(self, id: str) -> list[str | None]:
        """Return whose id this is. It stops at two, which is enough to know that it is shared."""
        users: list[str | None] = []
        for user in chain(self._decisions.users(id), self._cancels.users(id)):
            users += [] if user in users else [user]
            if len(users) == 2:
                break
        return users

    def check_reward(self, feedback: Feedback) -> tuple[Reward, str]:
        """Refuse now what a worker would reject later. Return it scaled, and its event's name."""
        earned, event = reward_of(feedback, self.config.reward_events)
        reward, key = scale_reward(earned, *self.config.reward_range), decision_key(feedback)
        if (decided := self._decisions.get(key)) and decided.arms and not self.is_cancelled(key):
            rewards_by_slot(reward, decided.arms, self.config.default_reward)
        return reward, event

    def _on_decision(self, partition: int, record: Record) -> None:
        logged = _decode_decision(record.value or b"")
        if not self._effective[partition](logged.offset):
            return
        earlier = self._decisions.get(key := (logged.id, logged.user))
        if not earlier or record.timestamp > earlier.decided_at + 1000 * self.config.wait:
            choice = logged.policy, logged.arms, logged.propensities
            self.add_decision(key, Decided(*choice, logged.time, record.timestamp))

    def _on_feedback(self, feedback: Feedback, time: float) -> None:
        key = decision_key(feedback)
        if feedback.type == "cancel":
            self.add_cancel(key, time)
        elif feedback.type == "reward":
            (reward, event), digests = self.check_reward(feedback), b""
            if self.config.aggregate != "first":
                # Its decision may be still unread, so None stands for whichever arms that has.
                arms = reward if isinstance(reward, dict) else [None]
                _, digests = self._rewards.get(key) or (time, b"")
                digests += b"".join(_digest(event, arm) for arm in arms)
            self._rewards.add(key, time, (time, digests[:_MOST_DIGEST_BYTES]))


def _digest(event: str, arm: str | None) -> bytes:
    return xxh3_64_digest(repr((event, arm)).encode())


def decision_key(event: Any) -> DecisionKey:
    """Return the key of a decoded context or feedback."""
    return event.id, event.user
