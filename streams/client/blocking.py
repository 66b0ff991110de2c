"""`Recommender`'s verbs, answered by the workers behind Kafka."""

import atexit
import json
import threading
import time
import uuid
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any, Self, TypeVar

from evenhand.bandits.decision import Decision
from evenhand.bandits.errors import Failure, InvalidInput
from evenhand.bandits.inputs.ids import as_id
from evenhand.bandits.inputs.rewards import scale_reward
from evenhand.streams.client.cache import DecisionKey
from evenhand.streams.client.deadline import Deadline
from evenhand.streams.client.errors import KafkaTimeout, Unavailable
from evenhand.streams.client.loop_thread import EventLoopThread
from evenhand.streams.client.service import DecisionService, NoDecisionReason
from evenhand.streams.events import Context, Feedback, decode_context
from evenhand.streams.kafka.topics import wait_for_topics
from evenhand.streams.settings import load_settings

Id = str | int
_Result = TypeVar("_Result")

_CLOSED = "the client is closed"
_MAX_PENDING_CANCELS = 1000  # past this, more contexts would only add to them
_EXIT_SECONDS = 1.0  # for the cancels of a client that was never closed

_open_clients: set["Client"] = set()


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
        self._timeout, self._closing = timeout, threading.Lock()
        partitions = wait_for_topics(self._settings)
        # From here on, only the loop's thread touches the service.
        self._service = DecisionService(self._settings, partitions, tracks_rewards=True)
        self._loop = EventLoopThread(closed_message=_CLOSED)
        _open_clients.add(self)
        try:
            self._call(self._start)
        except BaseException:
            self.close()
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
        deadline = Deadline(self._timeout)
        event = _as_json(
            id=uuid.uuid4().hex if id is None else as_id(id, "id"),
            user=None if user is None else as_id(user, "user"),
            features=features,
            eligible=eligible,
            slots=slots,
            policy=policy,
            deferred=deferred or None,
        )
        return self._call(self._decide, decode_context(event), event, deadline)

    def reward(self, id: Id, reward: float | dict[str, float], *, user: Id | None = None) -> bool:
        """Send what a decision earned; for a list, by arm. False if it had already settled.

        It returns once Kafka has the reward. `user` is needed only if several users have the id.
        """
        return self._call(self._reward, id, user, reward, Deadline(self._timeout))

    def activate(self, id: Id, *, user: Id | None = None) -> None:
        """Say that a deferred decision was shown."""
        self._call(self._activate, id, user, Deadline(self._timeout))

    def cancel(self, id: Id, *, user: Id | None = None) -> None:
        """Say that a decision was never shown, so that nothing is learned from it."""
        self._call(self._cancel, id, user, Deadline(self._timeout))

    def close(self) -> None:
        """Disconnect. Raises a `TimeoutError` if cancels were left that Kafka would not take."""
        if lost := self._close(self._timeout):
            raise Unavailable(
                f"Kafka at {self._settings.broker} did not take {lost} cancels; any of "
                "those events that it did take will earn the default reward"
            )

    def _close(self, timeout: float) -> int:
        if not self._closing.acquire(blocking=False):  # never released: only the first call closes
            return 0
        _open_clients.discard(self)
        try:
            return self._loop.call(self._stop, timeout) if self._loop.is_alive() else 0
        finally:
            self._loop.close()

    def _call(self, function: Callable[..., Coroutine[Any, Any, _Result]], *args: Any) -> _Result:
        try:
            return self._loop.call(function, *args)
        except KafkaTimeout:
            raise Unavailable(f"Kafka at {self._settings.broker} did not answer in time") from None

    async def _start(self) -> None:
        self._service.start()
        await self._service.wait_until_loaded(max(10, self._settings.patience))

    async def _stop(self, timeout: float) -> int:
        self._service.replies.fail(Failure(_CLOSED))  # other threads' requests end, and cancel
        return await self._service.stop(timeout)

    async def _decide(self, context: Context, event: bytes, deadline: Deadline) -> Decision:
        if self._service.pending_cancels >= _MAX_PENDING_CANCELS:
            raise Unavailable(f"Kafka at {self._settings.broker} is not taking events")
        outcome = await self._service.decide(context, event, deadline, cancel_unsent=True)
        if outcome is NoDecisionReason.TIMED_OUT:
            raise Unavailable(
                f"no worker of {self._settings.name!r} decided within {self._timeout:g} "
                "seconds, so the event was cancelled; is one running?"
            )
        if outcome is NoDecisionReason.CANCELLED:
            raise InvalidInput(f"the decision {context.id!r} was cancelled; use a new id", "id")
        return outcome

    async def _reward(
        self, id: Id, user: Id | None, reward: float | dict[str, float], deadline: Deadline
    ) -> bool:
        cache = self._service.cache
        scale_reward(reward, *cache.config.reward_range)
        key = await self._key(id, user, deadline)
        if user is not None:  # or else `_key` has
            await self._service.catch_up(deadline)
        feedback = Feedback(*key)
        if isinstance(reward, dict):
            feedback.rewards = {str(arm): float(value) for arm, value in reward.items()}
        else:
            feedback.reward = float(reward)
        cache.check_reward(feedback)
        is_open = cache.is_open(key, time.time())
        await self._service.send_feedback(feedback, deadline)
        return is_open

    async def _activate(self, id: Id, user: Id | None, deadline: Deadline) -> None:
        key = await self._key(id, user, deadline)
        await self._service.send_feedback(Feedback(*key, type="activate"), deadline)

    async def _cancel(self, id: Id, user: Id | None, deadline: Deadline) -> None:
        key = await self._key(id, user, deadline)
        self._service.cancel(key)
        await self._service.wait_for_cancel(key, deadline)

    async def _key(self, id: Id, user: Id | None, deadline: Deadline) -> DecisionKey:
        id = as_id(id, "id")
        self._service.replies.check()
        if user is None:
            return id, await self._service.user_of(id, deadline)
        return id, as_id(user, "user")


@atexit.register  # on import, so that it runs after the handlers that a host registers later
def _close_open_clients() -> None:
    """The interpreter would otherwise tear their tasks down, and print a warning for each."""
    for client in list(_open_clients):
        client._close(_EXIT_SECONDS)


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
