"""What the gateway adds to request and reply: a fallback, and a quick refusal in an outage.

- Every answer is in the log before it is given: a decision, a reward, or a fallback's cancel.
  So another gateway needs only to look the id up to give the same answer.
- Every call ends within `limit` seconds, except a change to the arms, which has `patience`.
"""

import asyncio
import math
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Raw

from evenhand.agents.gateway.fallback import fallback_arms
from evenhand.bandits.catalogue.catalogue import Catalogue
from evenhand.streams.client.arm_batches import arm_batches
from evenhand.streams.client.deadline import Deadline
from evenhand.streams.client.direct import LocalWorker
from evenhand.streams.client.errors import KafkaTimeout, Unavailable, UnknownId
from evenhand.streams.client.service import DecisionService, NoDecisionReason
from evenhand.streams.events import NO_META, ArmEvent, Context, Feedback
from evenhand.streams.recent.cache import decision_key
from evenhand.streams.settings import Settings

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
    warnings: list[str] = []


class Gateway:
    """Answers contexts and takes feedback, whichever route they came by."""

    def __init__(
        self, settings: Settings, partitions: int, local: LocalWorker | None = None
    ) -> None:
        self.service = DecisionService(settings, partitions, local)
        self.service.replies.follow_catalogue()
        self.limit = settings.decision_timeout + _KAFKA_SECONDS
        self.is_closing = False
        self._timeout, self._patience = settings.decision_timeout, settings.patience

    def is_ready(self) -> bool:
        silence = time.monotonic() - self.service.replies.caught_up_at
        return silence < _SILENCE_SECONDS and not self.is_closing

    def may_aggregate(self) -> bool:
        """Say whether a decision's second reward may count. Until the workers have said, it may."""
        return not self.service.replies.has_config or self.service.cache.config.aggregate != "first"

    async def decide(self, context: Context, event: bytes, unknown: Sequence[str] = ()) -> Choice:
        """Return the decision for a context, or else a fallback. `event` is its bytes."""
        key, deadline = decision_key(context), await self._begin()
        if self._is_stalled(context) and not self.service.is_answered(key):
            raise KafkaTimeout
        outcome = await self.service.decide(context, event, deadline, unknown)
        if not isinstance(outcome, NoDecisionReason):
            choice = outcome.policy, outcome.arms, outcome.propensities
            return Choice(key[0], key[1], *choice, fallback=False, meta=context.meta)
        await self.service.wait_for_cancel(key, deadline)
        arms = fallback_arms(self.service.replies.catalogue_copy.catalogue, context)
        return Choice(*key, None, arms, [None] * len(arms), fallback=True, meta=context.meta)

    async def send_feedback(
        self, feedback: Feedback, orphans: bool = False, unknown: Sequence[str] = ()
    ) -> None:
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
        await self.service.send_feedback(feedback, deadline, unknown)

    async def change_arms(self, kind: ArmEvent, arms: Any, *lifetime: Any) -> None:
        """Return once a worker has made the change, or raise its reason or else Unconfirmed."""
        await self._begin()
        # Checking thousands of arms would hold up the decisions.
        batches = await asyncio.to_thread(arm_batches, kind, arms, *lifetime)
        await self.service.change_arms(batches, self._patience)

    async def observe(self, pairs: Sequence[tuple[str, str]], skip_unknown: bool) -> set[str]:
        """Return once Kafka has these users' interactions, with the arms that were skipped."""
        return await self.service.observe(pairs, await self._begin(), skip_unknown)

    async def catalogue(self) -> Catalogue:
        """Return it with every change that any gateway has confirmed."""
        await self.service.catch_up(await self._begin())
        return self.service.replies.catalogue_copy.catalogue

    async def _begin(self) -> Deadline:
        if self.is_closing:
            raise Unavailable("the gateway is stopping")
        deadline = Deadline(self._timeout, grace=_KAFKA_SECONDS)
        if self.service.replies.caught_up_at == -math.inf:  # just started
            await self.service.catch_up(deadline)
        return deadline

    def _is_stalled(self, event: Context | Feedback) -> bool:
        """Such an event would only queue behind a stuck batch. Refusing it bounds the cancels."""
        return self.service.is_stalled(event, self.limit)
