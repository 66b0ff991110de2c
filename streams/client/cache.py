"""Recent decisions by id, and how they ended, for callers who have only the id.

It is a pure function of the tail of the decisions and rewards topics, so every gateway and
`Client` comes to hold the same, also after a restart. There is no I/O here.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import msgspec
from xxhash import xxh3_128_digest

from evenhand.bandits.decision import Decision
from evenhand.bandits.inputs.ids import MAX_ID_LENGTH
from evenhand.bandits.inputs.rewards import Reward, rewards_by_slot, scale_reward
from evenhand.streams.client.errors import SharedId, UnknownId
from evenhand.streams.client.reward_config import RewardConfig
from evenhand.streams.events import EffectiveDecisionFilter, Feedback, decode_feedback, reward_of
from evenhand.streams.kafka.topics import Topics
from evenhand.streams.settings import Settings

DecisionKey: TypeAlias = tuple[str, str | None]  # an id, and its user

_MARGIN = 60.0  # seconds past the wait: for clocks that differ, and to tell late from unknown
_GENERATIONS = 8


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
_pack, _unpack = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder().decode


class CachedDecision(NamedTuple):
    decision: Decision
    offset: int  # of the context that it answered
    asked: float  # seconds, on the broker's clock
    deadline: float


class _ExpiringTable:
    """Rows by id and user, packed. They are dropped a generation at a time, which costs nothing."""

    def __init__(self) -> None:
        self.seconds = _MARGIN  # how long a row is kept, at least
        # By the time that each ends, newest first. Nearly every id has one user, and so no dict.
        self._generations: dict[float, dict[bytes, bytes | dict[str | None, bytes]]] = {}

    def add(self, key: DecisionKey, time: float, *row: Any) -> None:
        (id, user), span = key, self.seconds / _GENERATIONS
        end = (time // span + 1) * span
        if end not in self._generations:
            self._generations = dict(sorted({**self._generations, end: {}}.items(), reverse=True))
        rows = self._generations[end]
        digest, packed = xxh3_128_digest(id.encode()), _pack((user, *row))
        held = rows.get(digest)
        if isinstance(held, dict):
            held[user] = packed
        elif held is None or _unpack(held)[0] == user:
            rows[digest] = packed
        else:
            rows[digest] = {_unpack(held)[0]: held, user: packed}

    def get(self, key: DecisionKey) -> list[Any] | None:
        """Return the newest row."""
        id, user = key
        for held in self._held(id):
            packed = held.get(user) if isinstance(held, dict) else held
            if packed and (row := _unpack(packed))[0] == user:
                return list(row[1:])
        return None

    def users(self, id: str) -> Iterator[str | None]:
        for held in self._held(id):
            yield from held if isinstance(held, dict) else _unpack(held)[:1]

    def expire(self, now: float) -> None:
        for end in [end for end in self._generations if end <= now - self.seconds]:
            del self._generations[end]

    def _held(self, id: str) -> Iterator[bytes | dict[str | None, bytes]]:
        digest = xxh3_128_digest(id.encode())
        for rows in self._generations.values():
            if held := rows.get(digest):
                yield held


class DecisionCache:
    """Times are seconds since the epoch. Only with `tracks_rewards` does `would_count` work."""

    def __init__(self, settings: Settings, tracks_rewards: bool = False) -> None:
        self.tracks_rewards = tracks_rewards
        self._topics = Topics.of(settings.name)
        self._decisions, self._cancels, self._rewards = (
            _ExpiringTable(),
            _ExpiringTable(),
            _ExpiringTable(),
        )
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

    def on_record(self, record: Any) -> DecisionKey | None:
        """Note a record of the decisions or rewards topic. Return the key that it answers."""
        try:
            if record.topic == self._topics.decisions:
                return self._on_decision(record)
            return self._on_feedback(record)
        except ValueError:
            return None  # the workers ignore or reject it

    def add_cancel(self, key: DecisionKey, time: float) -> None:
        self._cancels.add(key, time)

    def expire(self, now: float) -> None:
        self._now = now
        for table in (self._decisions, self._cancels, self._rewards):
            table.expire(now)

    def get(self, key: DecisionKey) -> CachedDecision | None:
        """Return a decision, unless its context is so old that a cancel may be forgotten."""
        cached = self._get(key)
        return cached if cached and cached.asked >= self._now - self._decisions.seconds else None

    def is_cancelled(self, key: DecisionKey) -> bool:
        return self._cancels.get(key) is not None

    def is_answered(self, key: DecisionKey) -> bool:
        return self.get(key) is not None or self.is_cancelled(key)

    def would_count(self, feedback: Feedback, time: float) -> bool:
        """Say whether a reward that reaches Kafka at `time` is in time, and no repeat."""
        (reward, event), key = self.check_reward(feedback), decision_key(feedback)
        cached = self._get(key)
        if (
            not (cached and cached.decision.arms)
            or time > cached.deadline
            or self.is_cancelled(key)
        ):
            return False
        if self._rewards.get(key) is None:
            return True
        if self.config.aggregate == "first" or self._has_event(key, event, None):
            return False
        arms = reward if isinstance(reward, dict) else cached.decision.arms
        return not all(self._has_event(key, event, arm) for arm in arms)

    def user_of(self, id: str) -> str | None:
        """Return whose id this is. Read the topics to their ends first."""
        users = set()
        for table in (self._decisions, self._cancels):
            for user in table.users(id):
                users.add(user)
                if len(users) > 1:
                    raise SharedId(f"several users have the id {id!r}; give the user too", "user")
        if not users:
            problem = f"no decision of the last {self.config.wait:g} seconds has the id {id!r}"
            raise UnknownId(problem, "id")
        return users.pop()

    def check_reward(self, feedback: Feedback) -> tuple[Reward, str]:
        """Refuse now what a worker would reject later. Return it scaled, and its event's name."""
        earned, event = reward_of(feedback, self.config.reward_events)
        reward, key = scale_reward(earned, *self.config.reward_range), decision_key(feedback)
        if (cached := self._get(key)) and cached.decision.arms and not self.is_cancelled(key):
            rewards_by_slot(reward, cached.decision.arms, self.config.default_reward)
        return reward, event

    def _has_event(self, key: DecisionKey, event: str, arm: str | None) -> bool:
        return self._rewards.get(_event_key(key, event, arm)) is not None

    def _get(self, key: DecisionKey) -> CachedDecision | None:
        if (row := self._decisions.get(key)) is None:
            return None
        *choice, offset, asked, decided = row
        return CachedDecision(
            Decision(*key, *choice), offset, asked / 1000, decided / 1000 + self.config.wait
        )

    def _on_decision(self, record: Any) -> DecisionKey | None:
        logged = _decode_decision(record.value or b"")
        if not self._effective[record.partition](logged.offset):
            return None
        key, choice = (logged.id, logged.user), (logged.policy, logged.arms, logged.propensities)
        time = record.timestamp
        self._decisions.add(key, time / 1000, *choice, logged.offset, logged.time, time)
        return key

    def _on_feedback(self, record: Any) -> DecisionKey | None:
        feedback = decode_feedback(record.value or b"")
        if feedback.type == "cancel":
            self.add_cancel(key := decision_key(feedback), record.timestamp / 1000)
            return key
        if feedback.type == "reward" and self.tracks_rewards:
            self._add_reward(feedback, record.timestamp / 1000)
        return None

    def _add_reward(self, feedback: Feedback, time: float) -> None:
        (reward, event), key = self.check_reward(feedback), decision_key(feedback)
        self._rewards.add(key, time)
        if self.config.aggregate != "first":
            # Its decision may be still unread, so None stands for whichever arms that has.
            for arm in reward if isinstance(reward, dict) else [None]:
                self._rewards.add(_event_key(key, event, arm), time)


def _event_key(key: DecisionKey, event: str, arm: str | None) -> DecisionKey:
    """Pad the id past the longest real one, so that the two kinds of row cannot meet."""
    return repr((key[0], event, arm)).ljust(MAX_ID_LENGTH + 1), key[1]


def decision_key(event: Any) -> DecisionKey:
    """Return the key of a decoded context or feedback."""
    return event.id, event.user
