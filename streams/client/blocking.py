"""`Recommender`'s verbs, answered by the workers behind Kafka."""

import atexit
import logging
import threading
import time
import uuid
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from typing import Any, Self, TypeVar

from evenhand.bandits.decision import Decision
from evenhand.bandits.errors import Failure, InvalidInput
from evenhand.bandits.inputs.ids import as_id, optional_id
from evenhand.bandits.inputs.interactions import read_interactions
from evenhand.bandits.inputs.plain import plain, plain_row
from evenhand.bandits.inputs.rewards import plain_reward, resolve_reward, scale_reward
from evenhand.bandits.inputs.rules import Rules, parse_rules
from evenhand.bandits.inputs.times import Time, optional_time
from evenhand.streams.client.arm_batches import arm_batches
from evenhand.streams.client.deadline import Deadline
from evenhand.streams.client.encoding import as_json
from evenhand.streams.client.errors import KafkaTimeout, Unavailable
from evenhand.streams.client.loop_thread import EventLoopThread
from evenhand.streams.client.service import DecisionService, NoDecisionReason
from evenhand.streams.events import ArmEvent, Context, Feedback, decode_context
from evenhand.streams.kafka.connections import admin_client, plain_errors
from evenhand.streams.kafka.topics import members_of, wait_for_topics
from evenhand.streams.recent.expiring_table import DecisionKey
from evenhand.streams.settings import load_settings

log = logging.getLogger(__name__)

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
        Any setting. Those not given come from `EVENHAND_*` and `evenhand.toml`. `wait` and the
        settings for rewards are read from the workers.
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
        self._partitions = partitions = wait_for_topics(self._settings)
        # From here on, only the loop's thread touches the service.
        self._service = DecisionService(self._settings, partitions)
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
        where: Mapping[str, Any] | None = None,
        exclude: Iterable[Id] | None = None,
        pinned: Iterable[Id] | None = None,
        max_shows: int | None = None,
        skip_rewarded: bool | None = None,
        min_slots: int | None = None,
        time: Time | None = None,
        policy: str | None = None,
        deferred: bool = False,
    ) -> Decision:
        """Choose `slots` arms, within the rules. Repeating a recent id returns its decision.

        With no answer in time, the event is cancelled and its id cannot be used again.
        A `deferred` decision teaches nothing unless it is activated.
        """
        deadline = Deadline(self._timeout)
        rules = parse_rules(where, exclude, pinned, max_shows, skip_rewarded, min_slots) or Rules()
        event = as_json(
            id=optional_id(id, "id") or uuid.uuid4().hex,
            user=optional_id(user, "user"),
            features=plain_row(features),
            eligible=eligible,
            slots=slots,
            where=where,
            exclude=rules.exclude or None,
            pinned=rules.pinned or None,
            max_shows=rules.max_shows,
            skip_rewarded=None if plain(skip_rewarded) is None else rules.skip_rewarded,
            min_slots=rules.min_slots,
            time=optional_time(time, "time"),
            policy=policy,
            deferred=plain(deferred) or None,
        )
        return self._call(self._decide, decode_context(event), event, deadline)

    def reward(
        self,
        id: Id,
        reward: float | dict[str, float] | None = None,
        *,
        event: str | None = None,
        arm: Id | None = None,
        user: Id | None = None,
    ) -> bool:
        """Send what a decision earned; for a list, by arm. False if it was late or a repeat.

        It returns once Kafka has the reward. `user` is needed only if several users have the id.
        """
        given = optional_id(user, "user"), plain_reward(reward), event, optional_id(arm, "arm")
        return self._call(self._reward, id, *given, Deadline(self._timeout))

    def activate(self, id: Id, *, user: Id | None = None) -> None:
        """Say that a deferred decision was shown."""
        self._call(self._activate, id, optional_id(user, "user"), Deadline(self._timeout))

    def cancel(self, id: Id, *, user: Id | None = None) -> None:
        """Say that a decision was never shown, so that nothing is learned from it."""
        self._call(self._cancel, id, optional_id(user, "user"), Deadline(self._timeout))

    def add_arms(
        self,
        arms: Iterable[Id | Mapping[str, Any]] | Mapping[Any, Mapping[str, Any]],
        *,
        published: Time | None = None,
        expires: Time | None = None,
    ) -> None:
        """Offer new arms, bring back retired ones, or give arms new features or a new lifetime.

        This and the next two return once a worker has made the change. If none does in time they
        raise a `TimeoutError`, and the request is kept.
        """
        self._change_arms("add_arms", arms, published, expires)

    def retire_arms(self, arms: Iterable[Id]) -> None:
        """Stop offering these arms. What was learned about them is kept."""
        self._change_arms("retire_arms", arms)

    def delete_arms(self, arms: Iterable[Id]) -> None:
        """Remove these arms with all that was learned about them. One that is gone is skipped."""
        self._change_arms("delete_arms", arms)

    def observe(self, user: Id, arm: Id) -> None:
        """Say that a user took an arm with no recommendation. Returns once Kafka has the event."""
        pair = as_id(user, "user"), as_id(arm, "arm")
        self._call(self._service.observe, [pair], Deadline(self._timeout))

    def import_interactions(self, interactions: Any) -> int:
        """Send a whole history, and return once the workers have stored it.

        Give (user, arm) pairs, oldest first, or a table with those two columns. The result counts
        those that were sent: all but repeats, and those whose arms the catalogue does not take.
        """
        # These import numba, which no other call needs.
        from evenhand.streams.bulk.interactions import send_interactions
        from evenhand.streams.state.share_reader import ShareReader

        history, settings = read_interactions(interactions), self._settings
        self._call(self._service.catch_up, Deadline(self._timeout))  # fails if Kafka is away
        with plain_errors(settings), ShareReader(settings, self._partitions) as share_reader:
            with admin_client(settings) as admin:
                if not members_of(admin, settings.name, "worker"):
                    raise Unavailable(f"no worker serves {settings.name!r}, so nothing was sent")
            result = send_interactions(settings, share_reader, history)
        if result.skipped_arms:
            log.warning("%s", result.describe_skipped())
        return result.sent

    def forget(self, user: Id) -> None:
        """Ask the workers to erase a user's id and record. It returns once Kafka has the event."""
        event = Feedback(user=as_id(user, "user"), type="forget")
        self._call(self._service.send_feedback, event, Deadline(self._timeout))

    def close(self) -> None:
        """Disconnect. Raises a `TimeoutError` if cancels were left that Kafka would not take."""
        if lost := self._close(self._timeout):
            raise Unavailable(
                f"Kafka at {self._settings.broker} did not take {lost} cancels; any of "
                "those events that it did take will earn the default reward"
            )

    def _change_arms(self, kind: ArmEvent, arms: Any, *lifetime: Time | None) -> None:
        self._call(self._service.change_arms, arm_batches(kind, arms, *lifetime), self._timeout)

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
        self, id: Id, user: Id | None, reward: Any, event: Any, arm: Any, deadline: Deadline
    ) -> bool:
        cache = self._service.cache
        earned, name = resolve_reward(reward, event, arm, cache.config.reward_events)
        scale_reward(earned, *cache.config.reward_range)
        key = await self._key(id, user, deadline)
        is_whole = user is None or await self._service.look_up(Feedback(*key), deadline)
        feedback = Feedback(
            *key, event=name or None, arm=None if arm is None else as_id(arm, "arm")
        )
        if isinstance(reward, dict):
            feedback.rewards = {str(each): float(value) for each, value in reward.items()}
        elif reward is not None:
            feedback.reward = float(reward)
        counts = cache.would_count(feedback, time.time()) or not (
            is_whole or cache.is_answered(key)
        )
        await self._service.send_feedback(feedback, deadline)
        return counts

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
