"""One partition's state machine: records in, records out, and no I/O.

The worker calls `decide`, writes the decisions, calls `commit` with the broker's answer, and only
then goes on. Hence:

- No reward is credited until its decision is known to be the first in the log.
- Between those cycles, the state is exactly what `progress` implies.
- No caller gets a decision until it is known to be effective.
- A context that a former owner decided is never decided again: the logged choice is adopted.
- Only a context with a deadline may be shed. Every other one is decided, or rejected as invalid.
"""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import xxhash

from evenhand.agents.worker.processing.decision_records import MadeDecision, decision_batches
from evenhand.agents.worker.processing.input_router import BatchFull, InputRouter
from evenhand.agents.worker.processing.interaction_batch import InteractionBatch
from evenhand.agents.worker.processing.side_outputs import Caller, SideOutputs
from evenhand.agents.worker.processing.traffic_split import pick_policy
from evenhand.bandits.catalogue.candidates import pack_rows, select_candidates, unpack_rows
from evenhand.bandits.catalogue.change import CatalogueChange, ModelLoad
from evenhand.bandits.errors import InvalidInput, unknown
from evenhand.bandits.inputs.ids import as_id
from evenhand.bandits.inputs.rewards import scale_reward
from evenhand.bandits.inputs.rules import MAX_SLOTS, Rules
from evenhand.bandits.join.pending_decision import PendingDecision
from evenhand.bandits.join.reward_join import FeedbackSignal
from evenhand.bandits.metrics.off_policy.weighted_sums import WeightedSums
from evenhand.bandits.policies.base import NO_USER
from evenhand.bandits.state.model_registry import CatalogueChangeNeeded
from evenhand.bandits.state.partition import Partition
from evenhand.bandits.state.policy_partition import Propensities
from evenhand.bandits.state.shadows import ShadowPolicies
from evenhand.bandits.state.transfer.partitions import put_model
from evenhand.streams.arm_events import change_of
from evenhand.streams.client.direct import DirectRequest
from evenhand.streams.events import (
    FIRST_NUMBER,
    Context,
    DecisionEvent,
    Feedback,
    Record,
    decode_context,
    decode_feedback,
    key_of,
    reward_of,
)
from evenhand.streams.headers import SHED, UNANSWERED, timeout_of
from evenhand.streams.kafka.batch_io import AppendedBatch, Message
from evenhand.streams.replies import Decided, Repeated, ReplyAddress
from evenhand.streams.state.catalogue_records import encode_change
from evenhand.streams.state.context_rules import rules_for
from evenhand.streams.state.high_water_marks import LAST_ROW, HighWaterMarks
from evenhand.streams.state.manifest import AppliedLoad, Manifest
from evenhand.streams.state.model_records import ModelPart

_digest = xxhash.xxh3_128_digest
_LONGEST_KEPT_EVENT = 2048
_MOST_SHED = 100_000  # whose ids are remembered


def round_key(user: Any, id: Any) -> bytes:
    """Ids are unique only per user. The hash is short, and does not say whose it is."""
    return _digest(f"{len(user or '')}:{user or ''}{id}".encode())


class FormerOwnerDecision(NamedTuple):
    """A decision that is in the log already, from a former owner."""

    offset: int
    time: int
    decision: DecisionEvent


class _AdmittedContext(NamedTuple):
    context: Context
    record: Record
    round: PendingDecision
    eligible: bytes | None  # packed
    rules: Rules | None
    caller: Caller | None


@dataclass
class ProcessorMetrics:
    """What has happened since the worker last asked. Times are milliseconds."""

    decided: Counter[str] = field(default_factory=Counter)  # by policy
    latencies: list[int] = field(default_factory=list)
    reward_delays: list[int] = field(default_factory=list)


class PartitionProcessor:
    def __init__(
        self,
        partition: Partition,
        manifest: Manifest,
        marks: HighWaterMarks,
        logged: Sequence[FormerOwnerDecision],
        outputs: SideOutputs,
    ) -> None:
        """Go on from `manifest`, which holds today's config."""
        self.partition = partition
        self.progress, self.config = manifest.progress, manifest.config
        self.marks = marks
        self.logged = deque(logged)
        self.outputs = outputs
        self.period = 0  # of the recent measures; the worker moves it on
        self.forgotten: dict[bytes, int] = {}  # for good, so that no model brings a user back
        self.has_forgotten = self.has_loaded = False  # since the last snapshot
        self.has_zero_rewards = manifest.stats.zero_rewards
        self.requests = manifest.stats.requests.copy()
        sums = manifest.stats.shadow_sums
        self.shadows = ShadowPolicies(
            partition, {label: sums.get(label, WeightedSums()) for label in self.config.shadows}
        )
        self._join, self._registry = partition.join, partition.registry
        self._reader = InputRouter(partition, marks, outputs)
        self._interactions = InteractionBatch(partition)
        serving, models = self.config.serving, self._registry.models
        self._weights = {label: models[label].spec.policy.weight for label in serving}
        self._only_policy = serving[0] if len(serving) == 1 else None
        self._with_memo = {label for label in serving if models[label].spec.policy.memo_words()}
        self._reward_events = self.config.current_reward_events()
        self._rewards_learned = self.progress.rewards  # the offset up to which they are
        self._pending: dict[bytes, _AdmittedContext] = {}
        self._unanswered: list[tuple[Caller, DecisionEvent] | None] = []  # one for each of those
        self._shed: dict[bytes, None] = {}  # their cancels may be still unread
        self._settled: list[PendingDecision] = []  # and not yet learned
        self._to_forget: dict[str, int] = {}  # users, and as of when
        self._metrics = ProcessorMetrics()

    def decide(
        self, records: Sequence[Record], now: int = 0, batch_size: float = math.inf
    ) -> tuple[list[list[Message]], CatalogueChange | None]:
        """Read contexts, and return batches of decisions, and any change that the next one needs.

        `now` is the broker's time. A context with a deadline does not join a batch that has
        `batch_size` already, so that the clock is read again before it is decided.
        """

        def admit(context: Context, record: Record, time: int) -> None:
            key, headers = round_key(context.user, context.id), record.headers
            caller = ReplyAddress.of(dict(headers)) if headers else None
            if self.logged:
                self._adopt_until(record.offset)
            if self._is_repeat(key, caller):
                return
            if headers and (timeout := timeout_of(record)) is not None:
                if now > time + timeout:
                    self._note_shed(key)
                    raise InvalidInput("shed: its deadline passed before a worker reached it", SHED)
                self._check_not_cancelled(key, time, caller)
                if len(self._pending) >= batch_size:
                    raise BatchFull
            self._admit(key, context, record, time, caller)

        known_users = self.partition.user_rows
        self.progress.contexts, needs = self._reader.read(
            "contexts", records, decode_context, admit
        )
        return self._choose(known_users), needs

    def decide_directly(
        self, requests: Sequence[DirectRequest], now: float, batch_size: float
    ) -> tuple[list[list[Message]], Sequence[DirectRequest], CatalogueChange | None]:
        """As `decide`, and also return the requests that are left. `now` is the monotonic time."""
        known_users, needs, taken = self.partition.user_rows, None, 0
        for request in requests[: math.ceil(batch_size)]:
            if now <= request.start_by and not request.reply.done():
                try:
                    self._admit_directly(request)
                except CatalogueChangeNeeded as needed:
                    needs = needed.change
                    break
            taken += 1
        return self._choose(known_users), requests[taken:], needs

    def commit(self, acks: Sequence[AppendedBatch]) -> None:
        """Open the decisions that `decide` returned, now that they are in the log."""
        keys, rounds = list(self._pending), [each.round for each in self._pending.values()]
        unanswered, self._pending, self._unanswered, start = self._unanswered, {}, [], 0
        for ack in acks:
            batch = slice(start, start := start + ack.size)
            self._open(keys[batch], rounds[batch], ack.time)
            self._metrics.latencies += [ack.time - round_.time for round_ in rounds[batch]]
            for caller, decision in filter(None, unanswered[batch]):
                choice = decision.policy, decision.arms, decision.propensities
                self.outputs.replies.append((caller, Decided(*choice, decision.time, ack.time)))

    def adopt_direct(self) -> None:
        """Adopt the logged decisions that wait for no context, because they are direct ones."""
        self._adopt_until(self.progress.contexts - 1)

    def read_feedback(self, records: Sequence[Record]) -> CatalogueChange | None:
        """Read the rewards topic, and return any change that the next record needs."""
        read = self._reader.read("rewards", records, decode_feedback, self._on_feedback)
        self.progress.rewards = read.end
        self._interactions.learn()
        self._forget_users()
        return read.needs

    def learn(self, horizon: int = 0) -> None:
        """Expire what fell due before `horizon`, and learn from all that has settled."""
        settled, self._settled = self._settled + self._join.expire(horizon), []
        self.partition.learn(settled, self.period)
        self.shadows.learn(settled)
        self._rewards_learned = self.progress.rewards

    def load_model(self, load: ModelLoad, part: ModelPart) -> None:
        """Replace a policy's model, less the users who were forgotten after it was saved."""
        model, progress = part.model, self.progress
        if self.forgotten:
            is_kept = [
                self.forgotten.get(round_key(user, ""), -1) <= part.forgotten.get(user, -1)
                for user in model.users
            ]
            model = model.with_users(np.array(is_kept, np.bool_))
        put_model(self.partition, load.policy, model, part.catalogue_version)
        self.shadows.restart(load.policy)
        applied = AppliedLoad(load.id, progress.next_decision(), progress.rewards)
        progress.loads = progress.loads | {load.policy: applied}  # a snapshot may share the old one
        self.has_loaded = True

    def take_metrics(self) -> ProcessorMetrics:
        metrics, self._metrics = self._metrics, ProcessorMetrics()
        return metrics

    def _open(self, keys: list[bytes], rounds: Sequence[PendingDecision], time: int) -> None:
        self.requests.add_decisions(time, [round_.time for round_ in rounds])
        has_early = bool(self._join.early)
        settled, invalid_rewards = self._join.open(keys, rounds, time)
        self._settled += settled
        for round_ in rounds if has_early else ():  # even a settled one is not learned at once
            self.partition.note_rewards(round_)
        for signal, error in invalid_rewards:
            self.outputs.reject(error, "rewards", *signal.origin)

    def _is_repeat(self, key: bytes, caller: Caller | None) -> bool:
        is_repeat = key in self._join.rounds or key in self._pending
        if is_repeat and caller:
            self.outputs.replies.append((caller, Repeated()))
        return is_repeat

    def _check_not_cancelled(self, key: bytes, time: int, caller: Caller | None) -> None:
        if self._join.early and self._join.is_cancelled_early(key, time):
            self.outputs.replies += [(caller, Repeated())] if caller else []
            raise InvalidInput("shed: it was cancelled before a worker reached it", SHED)

    def _note_shed(self, key: bytes) -> None:
        if len(self._shed) == _MOST_SHED:
            self._shed = dict.fromkeys(list(self._shed)[_MOST_SHED // 2 :])
        self._shed[key] = None

    def _admit_directly(self, request: DirectRequest) -> None:
        context, time = request.context, request.timestamp
        try:
            if not self._is_repeat(key := round_key(context.user, context.id), request):
                self._check_not_cancelled(key, time, request)
                self._admit(key, context, request, time, request)
                request.is_taken = True
        except InvalidInput as error:
            self.outputs.reject(error, "contexts", request.offset, request.value, request)
        for name in request.unknown_fields:
            self.outputs.unknown_fields["contexts", name] += 1

    def _admit(
        self, key: bytes, context: Context, record: Record, time: int, caller: Caller | None
    ) -> None:
        label = context.policy or self._only_policy or pick_policy(key_of(context), self._weights)
        if label not in self._weights:
            raise unknown("policy", label, self._weights, "policy")
        model, features = self._registry.models[label], context.features or {}
        rules, given_time = rules_for(context, time, self.config, self._registry.catalogue)
        if rules is None and context.eligible is None and model.is_searched():
            rules = Rules()  # a shortlist is made for one request at a time
        request = model, features, context.eligible, context.slots, rules, time
        if self.logged:  # later contexts have decisions, so one for this could never be effective
            with suppress(CatalogueChangeNeeded):  # give the former owner's reason, if it holds
                self._registry.prepare(*request)
            if timeout_of(record) is not None:  # its clock, or a cancel that it had read, said so
                self._note_shed(key)
                raise InvalidInput("shed: a former owner of the partition passed over it", SHED)
            raise InvalidInput("a former owner of the partition has refused this context")
        x, eligible = self._registry.prepare(*request)
        if self.shadows.sums:
            self.shadows.check_positions(model.positions)
        if given_time is not None or (rules and rules.time is not None):
            self.progress.clock.observe(given_time, time / 1000)
        row = self.partition.row_of(self._unless_forgotten(context.user, time))
        round_ = PendingDecision(model.spec.label, row, x, time, not context.deferred)
        if caller and key in self._shed:  # whoever asked first may have had a fallback
            self.outputs.replies.append((caller, Repeated()))
            caller = None
        self._pending[key] = _AdmittedContext(context, record, round_, eligible, rules, caller)

    def _adopt_until(self, offset: int) -> None:
        """Adopt in the log's order, up to the first decision of a later context."""
        while self.logged and self.logged[0].decision.source_offset() <= offset:
            decision = (logged := self.logged.popleft()).decision
            if decision.offset >= FIRST_NUMBER:
                self.progress.next_number = decision.offset + 1
            key = round_key(decision.user, decision.id)
            # Without a manifest there is no record of a former owner's policies.
            if decision.policy in self.partition.policies and key not in self._join.rounds:
                self._adopt(key, logged)

    def _adopt(self, key: bytes, logged: FormerOwnerDecision) -> None:
        """Take a logged decision as made, even if today's settings would refuse its context."""
        decision = logged.decision
        try:
            x = self._registry.encode_known(decision.features)
        except InvalidInput:
            x = self._registry.encode_known({})
        policy_partition = self.partition.policies[decision.policy]
        picks = decision.memo or policy_partition.picks_for(decision.arms, decision.propensities)
        user = self.partition.row_of(self._unless_forgotten(decision.user, decision.time))
        active = not decision.deferred
        round_ = PendingDecision(
            decision.policy, user, x, decision.time, active, decision.arms, picks
        )
        round_.catalogue = decision.catalogue
        round_.request_time = decision.rules.time if decision.rules else None
        self.partition.adopt(round_)
        self._open([key], [round_], logged.time)

    def _unless_forgotten(self, user: Any, time: int) -> str | None:
        """An event from before a `forget` may be read after it, and then has no user."""
        forgotten = self.marks.forgotten
        is_gone = forgotten and user and time <= forgotten.get(round_key(user, "").hex(), -1)
        return None if is_gone else user

    def _choose(self, known_users: int) -> list[list[Message]]:
        """Choose for the contexts without rules in batches, and then for the others in order."""
        by_policy: dict[str, list[_AdmittedContext]] = defaultdict(list)
        for admitted in self._pending.values():
            if admitted.rules is None:
                by_policy[admitted.round.policy].append(admitted)
        chosen = {}
        for label, batch in by_policy.items():
            contexts, _, rounds, eligible, *_ = zip(*batch, strict=True)
            slots = [context.slots for context in contexts]
            chosen[label] = iter(self.partition.choose(rounds, slots, eligible))
            self._metrics.decided[label] += len(batch)
        made: list[MadeDecision] = []
        for context, record, round_, arms, rules, caller in self._pending.values():
            if rules is None:
                decision = self._decision(context, record, round_, next(chosen[round_.policy]))
            else:
                choice = self.partition.choose_by_rules(round_, context.slots, arms, rules)
                decision = self._decision(context, record, round_, choice.propensities)
                decision.rules, decision.blocked = rules, pack_rows(choice.blocked)
                decision.shortlist = pack_rows(choice.shortlist)
                if rules.skip_rewarded or rules.max_shows:
                    decision.rewards_read = self._rewards_learned
                self._metrics.decided[round_.policy] += 1
            made.append((decision, record))
            self._unanswered.append((caller, decision) if caller else None)
            if self.shadows.sums and round_.arms:
                self._show_shadows(decision, round_, arms, known_users)
        batches = decision_batches(made, self.progress.next_number)
        if made and (last := made[-1][0].offset) >= FIRST_NUMBER:
            self.progress.next_number = last + 1
        return batches

    def _show_shadows(
        self,
        decision: DecisionEvent,
        round_: PendingDecision,
        eligible: bytes | None,
        known_users: int,
    ) -> None:
        rows, pinned = None if eligible is None else np.frombuffer(eligible, np.int64).copy(), 0
        if decision.shortlist:
            rows = unpack_rows(decision.shortlist)
        if rules := decision.rules:
            request = rows, len(round_.arms), rules, unpack_rows(decision.blocked)
            candidates = select_candidates(self._registry.catalogue, *request)
            rows, pinned = candidates.others, len(candidates.pinned)
        rows = self._registry.models[round_.policy].offered if rows is None else rows
        is_stranger = round_.user == NO_USER or round_.user >= known_users
        self.shadows.watch(round_, rows, pinned, is_stranger, rules.time if rules else None)

    def _decision(
        self, context: Context, record: Record, round_: PendingDecision, propensities: Propensities
    ) -> DecisionEvent:
        id, user = context.id, context.user
        assert isinstance(id, str) and not isinstance(user, int)
        return DecisionEvent(
            id,
            user,
            round_.policy,
            round_.arms,
            propensities,
            round_.time,
            context.features or {},
            record.offset,
            context.eligible,
            context.deferred,
            context.meta,
            round_.picks if len(round_.arms) > 1 or round_.policy in self._with_memo else b"",
            round_.catalogue,
        )

    def _on_feedback(self, feedback: Feedback, record: Record, time: int) -> None:
        kind = feedback.type
        if kind == "reward":
            self._on_reward(feedback, record, time)
        elif kind in ("activate", "cancel"):
            self.requests.fallbacks += UNANSWERED in record.headers
            key = round_key(feedback.user, feedback.id)
            if ended := self._join.signal(key, FeedbackSignal(kind, time)):
                self._settled.append(ended)
        elif kind == "forget":
            self._forget(str(feedback.user), time)
        elif kind == "logged":
            self._on_logged(feedback, time)
        elif kind == "interaction":
            self._on_interaction(feedback, time)
        else:
            self._on_arm_event(feedback, record)

    def _on_reward(self, feedback: Feedback, record: Record, time: int) -> None:
        earned, event = reward_of(feedback, self._reward_events)
        reward = scale_reward(earned, *self.config.reward_range)
        if not (any(reward.values()) if isinstance(reward, dict) else reward):
            self.has_zero_rewards = True
        if isinstance(reward, dict) and len(reward) > MAX_SLOTS:
            raise InvalidInput(f"rewards names more than the {MAX_SLOTS} arms of a list", "reward")
        round_ = self._join.rounds.get(key := round_key(feedback.user, feedback.id))
        if isinstance(round_, PendingDecision):
            self._metrics.reward_delays.append(time - round_.deadline + self._join.config.wait)
        # An early reward is held for a whole wait, so a long event is not kept for its rejection.
        kept = record.value if len(record.value or b"") <= _LONGEST_KEPT_EVENT else None
        signal = FeedbackSignal("reward", time, reward, (record.offset, kept), event)
        if ended := self._join.signal(key, signal):
            self._settled.append(ended)
        elif isinstance(round_, PendingDecision):
            self.partition.note_rewards(round_)

    def _on_interaction(self, feedback: Feedback, time: int) -> None:
        if feedback.user in self._to_forget:
            self._forget_users()
        if user := self._unless_forgotten(feedback.user, time):
            self._interactions.add(user, feedback.arms)

    def _on_arm_event(self, event: Feedback, record: Record) -> None:
        """The catalogue notes each event that it has applied, so a restore repeats none."""
        catalogue, source = self._registry.catalogue, (self.partition.number, record.offset)
        if catalogue.has_applied(*source):
            return
        change = self._registry.check(change_of(event, catalogue))
        change.source = source
        if len(encode_change(change)) > 1:
            raise InvalidInput("these arms are too large for one event; send fewer at once", "size")
        raise CatalogueChangeNeeded(change)

    def _forget(self, user: str, time: int) -> None:
        digest = (key := round_key(user, "")).hex()
        self.marks.forgotten[digest] = time = max(time, self.marks.forgotten.get(digest, time))
        self._to_forget[user] = time
        self.forgotten[key] = max(time, self.forgotten.get(key, time))

    def _forget_users(self) -> None:
        """Erase a batch's users together, since that takes a pass over all that is open."""
        if not self._to_forget:
            return
        users, self._to_forget, self.has_forgotten = self._to_forget, {}, True
        self._interactions.learn()  # those that came before, which are then erased too
        self.partition.forget(users, self._settled)
        for signal in chain.from_iterable(self._join.early.values()):
            offset, event = signal.origin or (None, None)
            if event and decode_feedback(event).user in users:
                signal.origin = offset, None

    def _on_logged(self, feedback: Feedback, time: int) -> None:
        logged = feedback.logged
        reward = scale_reward(feedback.earned, *self.config.reward_range)
        assert logged is not None
        if logged.row > LAST_ROW:
            raise InvalidInput(f"logged.row must be at most {LAST_ROW}", "logged")
        if self.marks.has_row(logged):
            return
        arms, labels = [as_id(arm, "arms") for arm in logged.arms], dict.fromkeys(logged.policies)
        for label in labels:
            if label not in self.partition.policies:
                raise unknown("policy", label, self.partition.policies, "policy")
            x, _ = self._registry.prepare(
                self._registry.models[label], logged.features, arms, len(arms)
            )
        if feedback.user in self._to_forget:
            self._forget_users()
        user = self._unless_forgotten(feedback.user, time)
        observation = (user, x, arms, logged.propensities, reward)
        self.partition.learn_logged(
            [self.partition.logged_round(label, *observation) for label in labels]
        )
        self.marks.add_row(logged)
