"""One partition's state machine: records in, records out, and no I/O.

The worker calls `decide`, writes the decisions, calls `commit` with the broker's answer, and only
then goes on. Hence:

- No reward is credited until its decision is known to be the first in the log.
- Between those cycles, the state is exactly what `progress.contexts` and `.rewards` imply.
- A context that a former owner decided is never decided again: the logged choice is adopted.
"""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple, TypeVar

import xxhash

from evenhand.agents.mail import Mail
from evenhand.bandits.catalogue import Change, as_id
from evenhand.bandits.errors import InvalidInput, unknown
from evenhand.bandits.join import Signal
from evenhand.bandits.learner import Unlisted
from evenhand.bandits.partition import Partition
from evenhand.bandits.rewards import scale_reward
from evenhand.bandits.round import Round
from evenhand.streams.events import (
    Context,
    DecisionEvent,
    Feedback,
    Record,
    decode_context,
    decode_feedback,
    encode,
    key_of,
    partition_of,
)
from evenhand.streams.headers import ORIGIN, Origin
from evenhand.streams.manifest import Progress
from evenhand.streams.wire import Ack, Message

_digest = xxhash.xxh3_128_digest


def round_key(user: Any, id: Any) -> bytes:
    """Ids are unique only per user. The hash is short, and does not say whose it is."""
    return _digest(f"{len(user or '')}:{user or ''}{id}".encode())


def pick_policy(user: bytes, weights: Mapping[str, float]) -> str:
    """Split users by weighted rendezvous hashing: a new policy moves only the users it takes."""

    def pull(label: str) -> float:
        draw = (xxhash.xxh3_64_intdigest(label.encode() + b"\0" + user) >> 12) + 0.5
        return -weights[label] / math.log(draw / 2**52)

    return max(weights, key=pull)


class Decided(NamedTuple):
    """A decision that is in the log already, from a former owner."""

    offset: int
    time: int
    decision: DecisionEvent


_Ask = tuple[Context, int, Round, bytes]  # with its offset, and its packed eligible arms
_Event = TypeVar("_Event", Context, Feedback)


class Shard:
    def __init__(
        self, partition: Partition, progress: Progress, logged: Sequence[Decided], mail: Mail
    ) -> None:
        self.partition = partition
        self.progress = progress
        self.logged = deque(logged)
        self.mail = mail
        self.needs: Change | None = None  # of the catalogue, before the next record can be read
        self.period = 0  # of the recent measures; the worker moves it on
        self.has_forgotten = False  # since the last snapshot
        self.decided: Counter[str] = Counter()  # these three are for the metrics to empty
        self.latencies: list[int] = []
        self.reward_delays: list[int] = []
        self._join, self._learner = partition.join, partition.learner
        models = self._learner.models
        self._weights = {label: models[label].spec.policy.weight for label in progress.serving}
        self._only_policy = progress.serving[0] if len(progress.serving) == 1 else None
        self._pending: dict[bytes, _Ask] = {}

    def decide(self, records: Sequence[Record]) -> list[Message]:
        """Read contexts until they end or the shard `needs` something. Return the decisions."""
        self._read("contexts", records, decode_context, self._admit)
        return self._choose()

    def commit(self, acks: Sequence[Ack]) -> None:
        """Open the decisions that `decide` returned, now that they are in the log."""
        keys, rounds = list(self._pending), [ask[2] for ask in self._pending.values()]
        self._pending, start = {}, 0
        for ack in acks:
            batch = slice(start, start := start + ack.size)
            self._join.open(keys[batch], rounds[batch], ack.time)
            self.latencies += [ack.time - round_.time for round_ in rounds[batch]]

    def hear(self, records: Sequence[Record]) -> None:
        """Read the rewards topic until the records end or the shard `needs` something."""
        self._read("rewards", records, decode_feedback, self._hear)

    def learn(self, horizon: int = 0) -> None:
        """Expire what fell due before `horizon`, and learn from all that has settled."""
        self._join.expire(horizon)
        self.partition.learn(self.period)
        while self._join.misfits:
            signal, error = self._join.misfits.pop(0)
            self.mail.reject(error, "rewards", *signal.origin)

    def _read(
        self,
        topic: str,
        records: Sequence[Record],
        decode: Callable[[bytes], _Event],
        handle: Callable[[_Event, Record, int], None],
    ) -> None:
        """Hand each sound event of ours to `handle`, with the time that it first reached Kafka."""
        users, marks, end = self.partition.users, self.progress.marks, records[-1].offset + 1
        for record in records:
            origin = Origin.of(record) if record.headers else None
            # A forwarder that crashed sends the same records again, in the same order.
            if (value := record.value) is None or (
                origin and origin.offset <= marks.get(origin.mark(topic), -1)
            ):
                continue
            try:
                event = decode(value)
                if event.user in users or self._is_home(topic, event, record, origin):
                    handle(event, record, origin.time if origin else record.timestamp)
            except InvalidInput as error:
                self.mail.reject(error, topic, record.offset, value)
            except Unlisted as unlisted:
                self.needs, end = unlisted.change, record.offset
                break
            if origin:
                marks[origin.mark(topic)] = origin.offset
        setattr(self.progress, topic, end)

    def _is_home(self, topic: str, event: _Event, record: Record, origin: Origin | None) -> bool:
        """Say whether an event is in its user's partition, and forward it if not."""
        home = partition_of(key_of(event), self._learner.partitions)
        if home != self.partition.number:
            if origin:
                raise InvalidInput(f"it has the {ORIGIN} header, yet is misplaced", "user")
            self.mail.forward(topic, home, key_of(event), record)
        return home == self.partition.number

    def _admit(self, context: Context, record: Record, time: int) -> None:
        key, logged = round_key(context.user, context.id), self.logged
        if key in self._join.rounds or key in self._pending:
            return
        while logged and logged[0].decision.offset <= record.offset:
            if (decided := logged.popleft()).decision.offset == record.offset:
                self._adopt(key, decided)
                return
        label = context.policy or self._only_policy or pick_policy(key_of(context), self._weights)
        if label not in self._weights:
            raise unknown("policy", label, self._weights, "policy")
        model, features = self._learner.models[label], context.features or {}
        x, eligible = self._learner.prepare(model, features, context.eligible, context.slots)
        if logged:  # later contexts have decisions, so one for this could never be effective
            raise InvalidInput("a worker with other settings has refused this context")
        row = self.partition.row_of(self._unless_forgotten(context.user, time))
        round_ = Round(model.spec.label, row, x, time, not context.deferred)
        self._pending[key] = context, record.offset, round_, eligible

    def _adopt(self, key: bytes, logged: Decided) -> None:
        """Take a logged decision as made, even if today's settings would refuse its context."""
        decision = logged.decision
        try:
            x = self._learner.encode_known(decision.features)
        except InvalidInput:
            x = self._learner.encode_known({})
        part = self.partition.parts[decision.policy]
        picks = decision.memo or part.picks_for(decision.arms, decision.propensities)
        user = self.partition.row_of(self._unless_forgotten(decision.user, decision.time))
        active = not decision.deferred
        round_ = Round(decision.policy, user, x, decision.time, active, decision.arms, picks)
        self._join.open([key], [round_], logged.time)

    def _unless_forgotten(self, user: Any, time: int) -> str | None:
        """An event from before a `forget` may be read after it, and then has no user."""
        forgotten = self.progress.forgotten
        is_gone = forgotten and user and time <= forgotten.get(round_key(user, "").hex(), -1)
        return None if is_gone else user

    def _choose(self) -> list[Message]:
        by_policy: dict[str, list[_Ask]] = defaultdict(list)
        for ask in self._pending.values():
            by_policy[ask[2].policy].append(ask)
        propensities = {}
        for label, asks in by_policy.items():
            contexts, _, rounds, eligible = zip(*asks, strict=True)
            slots = [context.slots for context in contexts]
            propensities[label] = iter(self.partition.choose(rounds, slots, eligible))
            self.decided[label] += len(asks)
        models = self._learner.models
        with_memo = {label for label in by_policy if models[label].spec.policy.memo_words()}
        messages: list[Message] = []
        for context, offset, round_, _ in self._pending.values():
            label, id, user = round_.policy, context.id, context.user
            assert isinstance(id, str) and not isinstance(user, int)
            decision = DecisionEvent(
                id,
                user,
                label,
                round_.arms,
                next(propensities[label]),
                round_.time,
                context.features or {},
                offset,
                context.eligible,
                context.deferred,
                context.meta,
                round_.picks if context.slots > 1 or label in with_memo else b"",
            )
            messages.append(((user or id).encode(), encode(decision)))
        return messages

    def _hear(self, feedback: Feedback, record: Record, time: int) -> None:
        kind = feedback.type
        if kind == "forget":
            self._forget(str(feedback.user), time)
            return
        key = round_key(feedback.user, feedback.id)
        if kind in ("activate", "cancel"):
            self._join.signal(key, Signal(kind, time))
            return
        earned = feedback.reward if feedback.rewards is None else feedback.rewards
        reward = scale_reward(earned, *self.progress.reward_range)
        if kind == "logged":
            self._teach(feedback, reward, time)
            return
        if not (any(reward.values()) if isinstance(reward, dict) else reward):
            self.progress.zero_rewards = True
        if isinstance(round_ := self._join.rounds.get(key), Round):
            self.reward_delays.append(time - round_.deadline + self._join.terms.wait)
        self._join.signal(key, Signal("reward", time, reward, (record.offset, record.value)))

    def _forget(self, user: str, time: int) -> None:
        self.learn()
        self.partition.forget(user, time)
        for signal in chain.from_iterable(self._join.early.values()):
            if (
                signal.origin
                and signal.origin[1]
                and decode_feedback(signal.origin[1]).user == user
            ):
                signal.origin = signal.origin[0], None
        self.progress.forgotten[round_key(user, "").hex()] = time
        self.has_forgotten = True

    def _teach(self, feedback: Feedback, reward: Any, time: int) -> None:
        logged = feedback.logged
        assert logged is not None
        mark = f"log/{logged.log[:64]}"
        if logged.row <= self.progress.marks.get(mark, -1):
            return
        arms = [as_id(arm, "arms") for arm in logged.arms]
        for label in logged.policies:
            if label not in self.partition.parts:
                raise unknown("policy", label, self.partition.parts, "policy")
            x, _ = self._learner.prepare(
                self._learner.models[label], logged.features, arms, len(arms)
            )
        user = self._unless_forgotten(feedback.user, time)
        lesson = (user, x, arms, logged.propensities, reward)
        self.partition.teach([self.partition.logged_round(p, *lesson) for p in {*logged.policies}])
        self.progress.marks[mark] = logged.row
