"""The events on the topics, and their checks. `docs/events.md` describes them for users."""

import json
import re
from base64 import b64encode
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from itertools import chain, islice
from typing import Annotated, Any, Literal, Protocol, TypeVar, get_args

import msgspec
from kafka.partitioner import murmur2
from msgspec import Meta, Raw
from msgspec.json import Decoder

from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.inputs.features import MAX_DEPTH
from evenhand.bandits.inputs.ids import MAX_ID_LENGTH, as_id, as_ids
from evenhand.bandits.inputs.rewards import resolve_reward
from evenhand.bandits.inputs.rules import Rules

MAX_EVENT_BYTES = 256 * 1024
NO_META = Raw()
NO_CONTEXT_OFFSET = -1  # of a context that `serve` decided without writing it to Kafka
FIRST_NUMBER = 10**12  # a decision's `offset` from here on is a number, and not its context's
# The decoder's own guard trips at a depth that depends on its caller's stack. This limit is far
# below that, so every reader agrees on what is valid, and a decision can always be read again.
_MAX_EVENT_DEPTH = 200
_MOST_UNKNOWN, _LONGEST_UNKNOWN = 8, 64  # of one event's unknown fields, as they are reported

# The decoders below turn an integer into its text.
Id = Annotated[str, Meta(min_length=1, max_length=MAX_ID_LENGTH)] | int

ArmEvent = Literal["add_arms", "retire_arms", "delete_arms"]
ARM_EVENTS = get_args(ArmEvent)
_FeedbackType = Literal["reward", "activate", "cancel", "forget", "logged", "interaction", ArmEvent]

encode = msgspec.json.Encoder().encode


class Record(Protocol):
    """What we use of a Kafka record, from either client."""

    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Iterable[tuple[str, bytes]]


class Context(msgspec.Struct, omit_defaults=True, gc=False):
    """A request for a decision."""

    id: Id
    user: Id | None = None
    features: dict[str, Any] | None = None
    eligible: list[Any] | None = None
    slots: int = 1
    deferred: bool = False
    policy: str | None = None
    meta: Raw = NO_META
    where: dict[str, Any] | None = None
    exclude: list[Id] | None = None
    pinned: list[Id] | None = None
    max_shows: int | None = None
    skip_rewarded: bool | None = None
    min_slots: int | None = None
    time: Any = None  # callers had fields of their own by this name, so it is checked when needed


class DecisionEvent(msgspec.Struct, omit_defaults=True, gc=False):
    """A choice. Only the first for each `offset` is effective; see `EffectiveDecisionFilter`."""

    id: str
    user: str | None
    policy: str
    arms: tuple[str, ...]
    propensities: tuple[float | None, ...]
    time: int  # when the context reached Kafka; the record's own timestamp starts the wait
    features: dict[str, Any]
    offset: int  # rises in each partition; see `FIRST_NUMBER`
    eligible: list[Any] | None = None
    deferred: bool = False
    meta: Raw = NO_META
    memo: bytes = b""  # the worker's own: what else it needs to learn from this choice
    catalogue: int = 0  # its version: how many of its changes had been applied
    rules: Rules | None = None  # as they were applied, with the settings' own
    blocked: bytes = b""  # the rows that the user's history ruled out; see `pack_rows`
    rewards_read: int = 0  # with a rule on the user's past: how far the rewards had been read
    shortlist: bytes = b""  # if a search narrowed the candidates, the rows that it left
    context_offset: int | None = None  # where `offset` is a number, and the context was in Kafka

    def source_offset(self) -> int:
        """Return its context's offset, in the partition of the same number."""
        if self.offset < FIRST_NUMBER:
            return self.offset
        return NO_CONTEXT_OFFSET if self.context_offset is None else self.context_offset


class EffectiveDecisionFilter:
    """Tells effective decisions from the second tries of a worker that was frozen.

    Give it one partition's decisions in order. The offsets of those that count only ever rise.
    """

    def __init__(self, last: int = -1) -> None:
        self.last = last

    def __call__(self, offset: int) -> bool:
        is_first, self.last = offset > self.last, max(offset, self.last)
        return is_first


class Logged(msgspec.Struct, omit_defaults=True):
    """A round that was served elsewhere, for a warm start. Send each log's rows in order."""

    log: str  # identifies the log, so that no row is learned twice
    row: int
    policies: Annotated[list[str], Meta(min_length=1)]
    arms: list[Id]
    features: dict[str, Any] = {}
    propensities: list[float | None] | None = None


class Feedback(msgspec.Struct, omit_defaults=True, gc=False):
    """Anything on the rewards topic."""

    id: Id | None = None
    user: Id | None = None
    reward: float | None = None
    rewards: dict[str, float] | None = None
    type: _FeedbackType = "reward"
    logged: Logged | None = None
    # These are checked where they are used, since callers had fields of their own by such names.
    event: Any = None
    arm: Any = None
    arms: Any = None
    published: Any = None
    expires: Any = None

    @property
    def earned(self) -> float | dict[str, float] | None:
        return self.reward if self.rewards is None else self.rewards


class Rejection(msgspec.Struct, omit_defaults=True):
    """An event that was set aside."""

    reason: str
    field: str
    topic: str
    partition: int
    offset: int
    event: str | None = None
    event_base64: str | None = None  # in place of `event`, for bytes that are not short text
    truncated: bool = False

    @classmethod
    def of(cls, error: InvalidInput, topic: str, partition: int, offset: int, value: bytes) -> Any:
        rejection = cls(str(error)[:1000], error.field, topic, partition, offset)
        text = value.decode(errors="replace")
        if text.encode() == value and len(encode(text)) <= 2 * MAX_EVENT_BYTES:
            rejection.event = text
        else:
            rejection.event_base64 = b64encode(value[: 2 * MAX_EVENT_BYTES]).decode()
            rejection.truncated = len(value) > 2 * MAX_EVENT_BYTES
        return rejection


class _StrictContext(Context, forbid_unknown_fields=True):
    pass


class _StrictFeedback(Feedback, forbid_unknown_fields=True):
    pass


_Event = TypeVar("_Event", Context, Feedback)
_Decoders = tuple[Callable[[bytes], _Event], Callable[[bytes], _Event]]  # strict, and lenient
_CONTEXT = Decoder(_StrictContext).decode, Decoder(Context).decode
_FEEDBACK = Decoder(_StrictFeedback).decode, Decoder(Feedback).decode
_FIELDS = {*Context.__struct_fields__, *Feedback.__struct_fields__}
_decode_fields = Decoder(dict[str, Raw]).decode
decode_decision = Decoder(DecisionEvent).decode


def decode_context(value: bytes, unknown: list[str] | None = None) -> Context:
    """Check all but the features and the arms, which `ModelRegistry.prepare` checks.

    Fields that a context does not have are ignored. Their names are added to `unknown`.
    """
    context = _decode(_CONTEXT, value, unknown)
    if len(context.meta) > 2 * MAX_DEPTH and not _nests_within(bytes(context.meta), MAX_DEPTH):
        raise InvalidInput(f"meta is nested more than {MAX_DEPTH} deep", "meta")
    return context


def decode_feedback(value: bytes, unknown: list[str] | None = None) -> Feedback:
    """Check all but the reward's range, which is a setting. `unknown` is as for a context."""
    feedback = _decode(_FEEDBACK, value, unknown)
    kind = feedback.type
    if kind == "forget":
        if feedback.user is None:
            raise InvalidInput("forget needs a user", "user")
    elif kind == "interaction":
        _check_interaction(feedback)
    elif kind in ARM_EVENTS:
        if feedback.arms is None:
            raise InvalidInput(f"{kind} needs arms", "arms")
    elif feedback.id is None:
        raise InvalidInput("id is missing", "id")
    elif kind == "logged" and feedback.logged is None:
        raise InvalidInput("logged is missing", "logged")
    elif kind in ("reward", "logged"):
        given = (feedback.reward is not None) + (feedback.rewards is not None)
        if given == 2 or not (given or (kind == "reward" and feedback.event is not None)):
            raise InvalidInput("give either reward, or rewards by arm, or an event", "reward")
        if given and (feedback.event is not None or feedback.arm is not None):
            _ignore_callers_own(feedback)
    if logged := feedback.logged:  # the features are packed once for each policy
        logged.policies = list(dict.fromkeys(logged.policies))
    return feedback


def reward_of(feedback: Feedback, reward_events: Mapping[str, float]) -> tuple[Any, str]:
    """Return what a reward earned, in the caller's units, and the name that it counts under."""
    if feedback.event is feedback.arm is None:
        return feedback.earned, ""
    return resolve_reward(feedback.earned, feedback.event, feedback.arm, reward_events)


def key_of(event: Context | Feedback | DecisionEvent) -> bytes:
    """Return the record's key: the user, or else the event's id."""
    return str(event.id if event.user is None else event.user).encode()


def partition_of(key: bytes, partitions: int) -> int:
    """Place a key as Kafka's Java client does."""
    return int(murmur2(key) & 0x7FFFFFFF) % partitions


def _check_interaction(feedback: Feedback) -> None:
    """Leave its one arm or its several in `arms`, as text."""
    if feedback.user is None:
        raise InvalidInput("an interaction needs a user", "user")
    if (feedback.arm is None) == (feedback.arms is None):
        raise InvalidInput("an interaction needs either arm, or a list of arms", "arm")
    if feedback.arms is None:
        feedback.arm, feedback.arms = None, [as_id(feedback.arm, "arm")]
    else:
        feedback.arms = as_ids(feedback.arms, "arms")


def _ignore_callers_own(feedback: Feedback) -> None:
    """A reward that is whole without them may carry an `event` or an `arm` that is not ours."""
    if not _is_id(feedback.event):
        feedback.event = None
    if feedback.rewards is not None or not _is_id(feedback.arm):
        feedback.arm = None


def _is_id(value: Any) -> bool:
    try:
        return bool(as_id(value, ""))
    except InvalidInput:
        return False


def _decode(decoders: _Decoders[_Event], value: bytes, unknown: list[str] | None) -> _Event:
    strict, lenient = decoders
    if len(value) > MAX_EVENT_BYTES:
        raise InvalidInput(f"the event has {len(value):,} bytes; the limit is 256 KiB", "size")
    try:
        if not value.isascii():
            value.decode()  # the decoder does not look inside what it skips
        try:
            event = lenient(value) if unknown is None else strict(value)
        except msgspec.ValidationError:
            if unknown is None:
                raise
            event = lenient(value)
            unknown += _unknown_fields(value, event.__struct_fields__)
        if len(value) > 2 * _MAX_EVENT_DEPTH and not _nests_within(value, _MAX_EVENT_DEPTH):
            raise RecursionError
    except (ValueError, RecursionError) as error:
        raise _explain(error, value) from None
    if type(event.id) is int:
        event.id = as_id(event.id, "id")
    if type(event.user) is int:
        event.user = as_id(event.user, "user")
    return event


def _unknown_fields(value: bytes, known: tuple[str, ...]) -> list[str]:
    names = (name[:_LONGEST_UNKNOWN] for name in _decode_fields(value) if name not in known)
    return list(islice(names, _MOST_UNKNOWN))


def _explain(error: Exception, value: bytes) -> InvalidInput:
    if isinstance(error, RecursionError):
        return InvalidInput(f"the event is nested more than {_MAX_EVENT_DEPTH} deep", "json")
    if isinstance(error, msgspec.ValidationError):
        named = re.search(r"(?:at `\$\.|field `)(\w+)", str(error))
        field = named[1] if named and named[1] in _FIELDS else "json"
        return InvalidInput(str(error).replace("$.", ""), field)
    if field := _non_finite_field(value):
        return InvalidInput(f"{field} holds NaN or Infinity, which JSON does not allow", field)
    return InvalidInput(f"the event is not UTF-8 JSON: {error}", "json")


def _non_finite_field(value: bytes) -> str:
    """Python's own encoder writes NaN, so this mistake is common enough to be named."""
    if b"NaN" in value or b"Infinity" in value:
        with suppress(ValueError, AttributeError, RecursionError):
            for name, field in json.loads(value, parse_int=len, parse_float=len).items():
                try:
                    if name in _FIELDS:
                        json.dumps(field, allow_nan=False, check_circular=False)
                except ValueError:
                    return str(name)
    return ""


# Reads objects as lists of their values, so that a repeated key hides nothing, and converts no
# number, since one that is only echoed may be of any size.
_as_lists = json.JSONDecoder(
    object_pairs_hook=lambda pairs: pairs and [value for _, value in pairs],
    parse_int=len,
    parse_float=len,
    strict=False,
).decode


def _nests_within(text: bytes, limit: int) -> bool:
    """Say whether valid JSON is nested at most `limit` deep."""
    if text.count(b"{") + text.count(b"[") <= limit:
        return True
    level = [[_as_lists(text.decode())]]
    for _ in range(limit + 1):
        level = [value for value in chain.from_iterable(level) if type(value) is list]
    return not level
