"""What the gateway adds to request and reply: a fallback, and a quick refusal in an outage.

- Every answer is in the log before it is given: a decision, a reward, or a fallback's cancel.
  So another gateway needs only to catch up to give the same answer.
- Every call ends within `limit` seconds.
"""

import math
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import islice

import msgspec
from msgspec import Raw
from msgspec.structs import asdict

from evenhand.bandits.catalogue.catalogue import Catalogue
from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.inputs.ids import as_id
from evenhand.bandits.inputs.rules import MAX_SLOTS
from evenhand.streams.client.cache import decision_key
from evenhand.streams.client.deadline import Deadline
from evenhand.streams.client.errors import KafkaTimeout, Unavailable, UnknownId
from evenhand.streams.client.service import DecisionService, NoDecisionReason
from evenhand.streams.events import NO_META, Context, Feedback, decode_context
from evenhand.streams.settings import Settings
from evenhand.streams.state.catalogue_records import decode_change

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


class Gateway:
    """Answers contexts and takes feedback, whichever route they came by."""

    def __init__(self, settings: Settings, partitions: int) -> None:
        self.service = DecisionService(settings, partitions, on_catalogue=self._on_catalogue)
        self.limit = settings.decision_timeout + _KAFKA_SECONDS
        self.is_closing = False
        self._timeout = settings.decision_timeout
        self._catalogue = Catalogue(settings.max_columns)

    def is_ready(self) -> bool:
        silence = time.monotonic() - self.service.replies.caught_up_at
        return silence < _SILENCE_SECONDS and not self.is_closing

    async def decide(self, event: bytes) -> Choice:
        """Return the decision for a context, or else a fallback."""
        context = decode_context(event)
        key, deadline = decision_key(context), await self._begin()
        if self._is_stalled(context) and not self.service.is_answered(key):
            raise KafkaTimeout
        outcome = await self.service.decide(context, event, deadline)
        if not isinstance(outcome, NoDecisionReason):
            return Choice(**asdict(outcome), fallback=False, meta=context.meta)
        await self.service.wait_for_cancel(key, deadline)
        arms = self._fallback(context)
        return Choice(*key, None, arms, [None] * len(arms), fallback=True, meta=context.meta)

    async def send_feedback(self, feedback: Feedback, orphans: bool = False) -> None:
        """Fill in the user, and return once Kafka has the event.

        With `orphans`, an id that nobody has is sent too, for the workers to count.
        """
        deadline = await self._begin()
        if feedback.user is None:
            with suppress(*([UnknownId] if orphans else [])):
                feedback.user = await self.service.user_of(str(feedback.id), deadline)
        if feedback.type == "reward":
            self.service.cache.check_reward(feedback)
        if self._is_stalled(feedback):
            raise KafkaTimeout
        await self.service.send_feedback(feedback, deadline)

    async def _begin(self) -> Deadline:
        if self.is_closing:
            raise Unavailable("the gateway is stopping")
        deadline = Deadline(self._timeout, grace=_KAFKA_SECONDS)
        if self.service.replies.caught_up_at == -math.inf:  # just started
            await self.service.catch_up(deadline)
        return deadline

    def _is_stalled(self, event: Context | Feedback) -> bool:
        """Such an event would only queue behind a stuck batch. Refusing it bounds the cancels."""
        return self.service.stalled_for(event) > self.limit

    def _on_catalogue(self, value: bytes | None) -> None:
        self._catalogue.apply(decode_change(value))

    def _fallback(self, context: Context) -> list[str]:
        """Take the first arms in the caller's own order, or else in the catalogue's."""
        catalogue, slots = self._catalogue, context.slots
        arms: Iterable[str] = catalogue.arms.ids
        if context.eligible is not None:
            ids = (arm.get("id") if isinstance(arm, Mapping) else arm for arm in context.eligible)
            arms = dict.fromkeys(as_id(id, "eligible") for id in ids)
        elif not catalogue.arms.ids:
            raise Unavailable("no worker answered in time, and there is no arm to fall back on")
        offered = (arm for arm in arms if arm not in catalogue.arms.retired)
        chosen = list(islice(offered, min(max(slots, 0), MAX_SLOTS)))
        if not 0 < slots == len(chosen):
            problem = f"slots must be from 1 to the number of eligible arms, got {slots}"
            raise InvalidInput(problem, "slots")
        return chosen
