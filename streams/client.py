"""`Recommender`'s verbs, answered by the workers behind Kafka."""

import json
import threading
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

from kafka.errors import KafkaError

from evenhand.bandits.catalogue import as_id
from evenhand.bandits.decision import Decision
from evenhand.bandits.errors import Failure, InvalidInput
from evenhand.bandits.rewards import scale_reward
from evenhand.streams import cluster
from evenhand.streams.deadline import Deadline
from evenhand.streams.events import Feedback, decode_context, decode_feedback, encode
from evenhand.streams.recent import Key, Unavailable, key_for
from evenhand.streams.settings import load_settings
from evenhand.streams.tail import RECONNECT, Tail
from evenhand.streams.topics import Topics, wait_for_topics

Id = str | int

_MOST_OWED = 1000  # cancels that Kafka lacks; past this, more contexts would only add to them


class Client:
    """Asks a running system for decisions, and sends it rewards. Threads may share one.

    Parameters
    ----------
    broker, name, **settings
        Any setting. Those not given come from `EVENHAND_*` and `evenhand.toml`. `wait`,
        `reward_range` and `default_reward` are read from the workers.
    timeout
        The seconds after which a call raises a `TimeoutError`.

    Examples
    --------
    >>> with Client("127.0.0.1:9092", "shop") as client:  # doctest: +SKIP
    ...     decision = client.decide(user="u7", features={"age": 31})
    ...     client.reward(decision.id, 1)
    """

    def __init__(
        self,
        broker: str | None = None,
        name: str | None = None,
        *,
        timeout: float = 10.0,
        **settings: Any,
    ) -> None:
        if not isinstance(timeout, int | float) or not 0 < timeout <= 86_400:
            raise InvalidInput(f"timeout must be a positive number of seconds, got {timeout!r}")
        self._settings = load_settings(broker=broker, name=name, **settings)
        self._timeout, self._topics = timeout, Topics.of(self._settings.name)
        self._owed: dict[Key, Any] = {}  # each cancel's latest try, until Kafka has it
        self._owing = threading.RLock()
        self._is_closed = False
        wait_for_topics(self._settings)
        with cluster.plain_errors(self._settings):
            self._tail = Tail(self._settings, self._chase_cancels)
            try:
                self._producer = cluster.producer(self._settings, max_block_ms=5000, **RECONNECT)
                for topic in (self._topics.contexts, self._topics.rewards):
                    self._producer.partitions_for(topic)  # so that no call has to wait for it
            except BaseException:
                self._tail.close()
                raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def decide(
        self,
        user: Id | None = None,
        features: Mapping[str, Any] | None = None,
        *,
        id: Id | None = None,
        eligible: Sequence[Id | Mapping[str, Any]] | None = None,
        slots: int = 1,
        policy: str | None = None,
        deferred: bool = False,
    ) -> Decision:
        """Choose `slots` arms. Repeating a recent id returns its decision.

        With no answer in time, the event is cancelled and its id cannot be used again.
        A `deferred` decision teaches nothing unless it is activated.
        """
        deadline, tail = time.monotonic() + self._timeout, self._tail
        event = _as_json(
            id=uuid.uuid4().hex if id is None else as_id(id, "id"),
            user=None if user is None else as_id(user, "user"),
            features=features,
            eligible=eligible,
            slots=slots,
            policy=policy,
            deferred=deferred or None,
        )
        key = key_for(decode_context(event))
        tail.check()
        offset = None if self._is_answered(key) else self._ask(key, event, deadline)
        with tail.news:
            made = tail.recent.made(key)
        if made and made.offset != offset:  # asked before, by someone who may have cancelled it
            tail.catch_up(deadline)
        if made is None or self._is_cancelled(key):
            raise InvalidInput(f"the decision {key[0]!r} was cancelled; use a new id", "id")
        return made.decision

    def reward(self, id: Id, reward: float | dict[str, float], *, user: Id | None = None) -> bool:
        """Send what a decision earned; for a list, by arm. False if it had already settled.

        It returns once Kafka has the reward. `user` is needed only if several users have the id.
        """
        deadline, recent = time.monotonic() + self._timeout, self._tail.recent
        scale_reward(reward, *recent.reward_range)
        feedback = Feedback(*self._find(id, user, deadline))
        if user is not None:  # or else `_find` has
            self._tail.catch_up(deadline)
        if isinstance(reward, dict):
            feedback.rewards = {str(arm): float(value) for arm, value in reward.items()}
        else:
            feedback.reward = float(reward)
        with self._tail.news:
            recent.check_reward(feedback)
            is_open = recent.is_open(key_for(feedback), time.time())
        self._confirm(self._send_feedback(feedback), deadline)
        return is_open

    def activate(self, id: Id, *, user: Id | None = None) -> None:
        """Say that a deferred decision was shown."""
        deadline = time.monotonic() + self._timeout
        feedback = Feedback(*self._find(id, user, deadline), type="activate")
        self._confirm(self._send_feedback(feedback), deadline)

    def cancel(self, id: Id, *, user: Id | None = None) -> None:
        """Say that a decision was never shown, so that nothing is learned from it."""
        deadline = time.monotonic() + self._timeout
        self._confirm(self._cancel(self._find(id, user, deadline)), deadline)

    def close(self) -> None:
        """Disconnect. Raises a `TimeoutError` if cancels were left that Kafka would not take."""
        if self._is_closed:
            return
        self._is_closed, deadline = True, time.monotonic() + self._timeout
        while self._owed and time.monotonic() < deadline:
            self._chase_cancels()
            time.sleep(0.01)
        self._tail.close()
        for patience in (1, 0):  # the first may raise before it has stopped the sender
            with suppress(KafkaError):
                self._producer.close(patience)
        if self._owed:
            raise Unavailable(
                f"Kafka at {self._settings.broker} did not take {len(self._owed)} cancels; any of "
                "those events that it did take will earn the default reward"
            )

    def _ask(self, key: Key, event: bytes, deadline: float) -> int:
        """Send a context, wait for its answer, and return its offset."""
        if len(self._owed) >= _MOST_OWED:
            raise Unavailable(f"Kafka at {self._settings.broker} is not taking events")
        with self._tail.refusals(event) as reasons:
            sent = self._send(
                self._topics.contexts, key, event, Deadline(deadline - time.monotonic()).header()
            )
            try:
                offset = self._confirm(sent, deadline)
                if not self._tail.wait_for(lambda: reasons or self._is_answered(key), deadline):
                    raise Unavailable(
                        f"no worker of {self._settings.name!r} decided within {self._timeout:g} "
                        "seconds, so the event was cancelled; is one running?"
                    )
            except BaseException:  # Ctrl-C too: the context may yet be delivered, and decided
                self._cancel(key)
                raise
        if reasons:
            raise reasons[0]
        return offset

    def _is_answered(self, key: Key) -> bool:
        with self._tail.news:
            return self._is_cancelled(key) or self._tail.recent.made(key) is not None

    def _is_cancelled(self, key: Key) -> bool:
        with self._tail.news:
            return key in self._owed or self._tail.recent.is_cancelled(key)

    def _find(self, id: Id, user: Id | None, deadline: float) -> Key:
        id = as_id(id, "id")
        self._tail.check()
        if user is not None:
            return id, as_id(user, "user")
        self._tail.catch_up(deadline)
        with self._tail.news:
            return id, self._tail.recent.user_of(id)

    def _cancel(self, key: Key) -> Any:
        with self._owing:
            sent = self._owed[key] = self._send_feedback(Feedback(*key, type="cancel"))
        return sent

    def _chase_cancels(self) -> None:
        """Send again each cancel that the producer has given up on."""
        with self._owing:
            for key, sent in list(self._owed.items()):
                if sent.succeeded():
                    del self._owed[key]
                elif sent.is_done:
                    with suppress(Failure):
                        self._cancel(key)

    def _send_feedback(self, feedback: Feedback) -> Any:
        event = encode(feedback)
        return self._send(self._topics.rewards, key_for(decode_feedback(event)), event)

    def _send(self, topic: str, key: Key, event: bytes, *headers: tuple[str, bytes]) -> Any:
        id, user = key
        with cluster.plain_errors(self._settings):
            return self._producer.send(topic, event, (user or id).encode(), list(headers))

    def _confirm(self, sent: Any, deadline: float) -> int:
        """Wait until Kafka has an event, and return its offset."""
        try:
            return int(sent.get(max(0.001, deadline - time.monotonic())).offset)
        except KafkaError as error:
            problem = f"Kafka at {self._settings.broker} did not confirm the event: {error}"
            raise Unavailable(problem) from None


def _as_json(**fields: Any) -> bytes:
    """Encode with the standard library, which refuses a NaN that msgspec would turn into null."""
    members = []
    for name, value in fields.items():
        try:
            if value is not None:
                text = json.dumps(
                    value,
                    ensure_ascii=False,
                    allow_nan=False,
                    separators=(",", ":"),
                    default=_plain,
                )
                members.append(f'"{name}":{text}'.encode())
        except (TypeError, ValueError, RecursionError) as error:
            raise InvalidInput(f"{name} cannot be sent as JSON: {error}", name) from None
    return b"{%b}" % b",".join(members)


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):  # numpy's numbers and arrays
        return value.tolist()
    raise TypeError(f"it holds a {type(value).__name__}")
