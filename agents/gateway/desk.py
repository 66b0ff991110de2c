"""Answering contexts and taking feedback, whichever route they came by.

- Every answer is in the log before it is given: a decision, a reward, or a fallback's cancel.
  So another gateway needs only to catch up to give the same answer.
- A context that may have reached Kafka, and whose caller gets no decision, is cancelled.
  The cancel outlives the request, and is retried for as long as the gateway runs.
- Every call ends within `limit` seconds.
"""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from itertools import islice

import msgspec
from msgspec import Raw
from msgspec.structs import asdict

from evenhand.agents.gateway.follower import Follower
from evenhand.agents.gateway.outbox import Letter, Outbox
from evenhand.bandits.catalogue import MAX_ARMS, as_id
from evenhand.bandits.errors import InvalidInput
from evenhand.streams.deadline import Deadline
from evenhand.streams.events import (
    NO_META,
    Context,
    Feedback,
    decode_context,
    decode_feedback,
    encode,
    key_of,
    partition_of,
)
from evenhand.streams.recent import Key, Unavailable, UnknownId, key_for
from evenhand.streams.settings import Settings
from evenhand.streams.topics import Topics

_KAFKA_SECONDS = 1.5  # what a call may take beyond the wait for a decision
_SILENCE_SECONDS = 5.0  # without catching up, after which the gateway is not ready


class Choice(msgspec.Struct, omit_defaults=True):
    """The arms to show, in order. A fallback has no policy, and teaches nothing."""

    id: str
    user: str | None
    policy: str | None
    arms: list[str]
    propensities: list[float | None]
    fallback: bool
    meta: Raw = NO_META


class Desk:
    def __init__(self, settings: Settings, partitions: int) -> None:
        self._settings, self._partitions = settings, partitions
        self._topics = topics = Topics.of(settings.name)
        self._inputs = (topics.contexts, topics.rewards)
        self.limit = settings.decision_timeout + _KAFKA_SECONDS
        self.is_closing = False
        self.follower = Follower(settings)
        self.outbox = Outbox(settings, [(t, n) for t in self._inputs for n in range(partitions)])
        self._recent = self.follower.recent
        self._owed: dict[Key, Letter] = {}  # our cancels, until they are read back

    def is_ready(self) -> bool:
        silence = time.monotonic() - self.follower.caught_up_at
        return silence < _SILENCE_SECONDS and not self.is_closing

    async def decide(self, event: bytes) -> Choice:
        """Return the decision for a context, or else a fallback."""
        context = decode_context(event)
        key, recent = key_for(context), self._recent
        async with self._in_time():
            is_known = recent.made(key) or recent.is_cancelled(key) or key in self._owed
            offset = None if is_known else await self._ask(context, event)
            made = recent.made(key)
            if made and made.offset != offset and key not in self._owed:
                await self.follower.catch_up()  # whoever asked first may have cancelled it
            if cancel := self._owed.get(key):
                await cancel.stored()
            elif made and not recent.is_cancelled(key):
                return Choice(**asdict(made.decision), fallback=False, meta=context.meta)
            elif not recent.is_cancelled(key):  # decided, but too long after it was first asked
                await self._cancel(context).stored()
        arms = self._fallback(context)
        return Choice(*key, None, arms, [None] * len(arms), fallback=True, meta=context.meta)

    async def report(self, feedback: Feedback, orphans: bool = False) -> None:
        """Fill in the user, and return once Kafka has the event.

        With `orphans`, an id that nobody has is sent too, for the workers to count.
        """
        async with self._in_time():
            if feedback.user is None:
                await self.follower.catch_up()  # another gateway may have decided it just now
                with suppress(*([UnknownId] if orphans else [])):
                    feedback.user = self._recent.user_of(str(feedback.id))
            if feedback.type == "reward":
                self._recent.check_reward(feedback)
            event = encode(feedback)
            self._check_flowing(decode_feedback(event))  # the user may take it past the size limit
            letter = self._post(self._topics.rewards, feedback, event)
            try:
                await letter.stored()
            finally:
                self.outbox.withdraw(letter)

    async def forget_cancels(self) -> None:
        """Keep dropping our cancels once the follower has read them."""
        while True:
            stored = [key for key, letter in self._owed.items() if letter.offset is not None]
            await asyncio.sleep(1)
            await self.follower.catch_up()
            for key in stored:
                del self._owed[key]

    async def _ask(self, context: Context, event: bytes) -> int | None:
        """Send a context, and return its offset once it is answered or cancelled."""
        self._check_flowing(context)
        is_answered = False
        with self.follower.expecting(key_for(context), event) as answer:
            deadline = Deadline(self._settings.decision_timeout)
            letter = self._post(self._topics.contexts, context, event, deadline)
            try:
                await asyncio.wait([answer], timeout=self._settings.decision_timeout)
                await letter.stored()
                is_answered = answer.done()
            finally:
                self.outbox.withdraw(letter)
                if letter.is_sent and not is_answered:
                    self._cancel(context)
        if is_answered and (reason := answer.result()):
            raise reason
        return letter.offset

    def _cancel(self, context: Context) -> Letter:
        key = key_for(context)
        if key not in self._owed:
            cancel = Feedback(*key, type="cancel")
            self._owed[key] = self._post(self._topics.rewards, cancel, encode(cancel))
        return self._owed[key]

    def _post(
        self, topic: str, event: Context | Feedback, value: bytes, deadline: Deadline | None = None
    ) -> Letter:
        key = key_of(event)
        return self.outbox.post((topic, partition_of(key, self._partitions)), key, value, deadline)

    def _check_flowing(self, event: Context | Feedback) -> None:
        """Refuse at once what would only queue behind a stuck batch. This bounds the cancels."""
        partition = partition_of(key_of(event), self._partitions)
        if any(self.outbox.stalled_for((t, partition)) > self.limit for t in self._inputs):
            raise self._silence()

    @asynccontextmanager
    async def _in_time(self) -> AsyncIterator[None]:
        if self.is_closing:
            raise Unavailable("the gateway is stopping")
        try:
            async with asyncio.timeout(self.limit):
                if self.follower.caught_up_at == -math.inf:  # just started
                    await self.follower.catch_up()
                yield
        except TimeoutError:
            raise self._silence() from None

    def _silence(self) -> Unavailable:
        return Unavailable("Kafka did not answer in time")

    def _fallback(self, context: Context) -> list[str]:
        """Take the first arms in the caller's own order, or else in the catalogue's."""
        catalogue, slots = self.follower.catalogue, context.slots
        arms: Iterable[str] = catalogue.arms
        if context.eligible is not None:
            ids = (arm.get("id") if isinstance(arm, Mapping) else arm for arm in context.eligible)
            arms = dict.fromkeys(as_id(id, "eligible") for id in ids)
        elif not catalogue.arms:
            raise Unavailable("no worker answered in time, and there is no arm to fall back on")
        offered = (arm for arm in arms if arm not in catalogue.retired)
        chosen = list(islice(offered, min(max(slots, 0), MAX_ARMS)))
        if not 0 < slots == len(chosen):
            problem = f"slots must be from 1 to the number of eligible arms, got {slots}"
            raise InvalidInput(problem, "slots")
        return chosen
