"""Joining decisions to their rewards.

A key moves one way: unknown, open (a PendingDecision), closed (how it ended), and unknown again.

- A round ends exactly once. It is not `active` then if it was cancelled or never activated.
- Only the times in the events matter, never the order in which decisions and signals are read.
  A signal counts if it came no later than the deadline, and no more than a wait before the context.
- The first reward counts. Under "sum" or "max", the first of each arm and event does.
- `expire(horizon)` is the caller's promise that every event up to that time has been passed in.
"""

from bisect import insort
from collections import defaultdict, deque
from collections.abc import Sequence
from operator import itemgetter
from typing import Any, Final, Literal, NamedTuple

import msgspec

from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.inputs.rewards import (
    Aggregate,
    Reward,
    combine,
    rewards_by_slot,
    scale_default,
)
from evenhand.bandits.join.pending_decision import PendingDecision

MAX_EVENTS = 1000

Ending = Literal[0, 1, 2]
_REWARDED: Final = 0
_DEFAULTED: Final = 1
_CANCELLED: Final = 2
_SURPLUS = ("repeated", "late", "orphan")  # what one more reward is, by ending

_Cohort = tuple[int, Sequence[bytes]]  # keys that fall due together, and when
_TO_SETTLE, _TO_FORGET, _TO_ORPHAN = _QUEUES = range(3)


class JoinConfig(msgspec.Struct, frozen=True):
    """How rounds settle. Times are in the caller's unit."""

    wait: int
    memory: int  # how long after its deadline a key is still known
    default_reward: float = 0.0
    after_wait: bool = False  # hold every reward until the deadline, so fast ones gain nothing
    aggregate: Aggregate = "first"
    zero: float = 0.0  # a caller's 0 on the scale of the rewards, which a sum needs

    @classmethod
    def of(
        cls,
        wait: int,
        memory: int,
        reward_range: tuple[float, float],
        default_reward: float | None,
        aggregate: Aggregate,
        after_wait: bool = False,
    ) -> "JoinConfig":
        """Take the rewards in the caller's units."""
        low, high = reward_range
        default, zero = scale_default(default_reward, low, high), low / (low - high) + 0.0
        return cls(wait, memory, default, after_wait, aggregate, zero)


class FeedbackSignal(msgspec.Struct, array_like=True, gc=False):
    """What became of a decision."""

    kind: Literal["reward", "activate", "cancel"]
    time: int
    reward: Reward = 0.0
    origin: Any = None  # the caller's, handed back if the signal does not fit its decision
    event: str = ""


class RejectedEarlyReward(NamedTuple):
    """An early reward that turned out not to fit its decision."""

    signal: FeedbackSignal
    error: InvalidInput


class JoinState(msgspec.Struct):
    """All of a join, or what changed. None marks a key that is gone."""

    horizon: int
    outcomes: dict[str, int]
    rounds: dict[bytes, PendingDecision | Ending | None]
    early: dict[bytes, list[FeedbackSignal]]
    cohorts: list[list[_Cohort]]  # by queue


class RewardJoin:
    def __init__(self, config: JoinConfig, track_changes: bool = False) -> None:
        """With `track_changes`, changes are kept until `dump` collects them."""
        self.config = config
        self.rounds: dict[bytes, PendingDecision | Ending] = {}
        self.early: dict[bytes, list[FeedbackSignal]] = {}
        self.open_count = 0
        self.horizon = 0
        self.outcomes: dict[str, int] = defaultdict(int)
        self._due: list[deque[_Cohort]] = [deque() for _ in _QUEUES]
        self._track_changes = track_changes
        self._changed: list[bytes] = []
        self._new_cohorts: list[list[_Cohort]] = [[] for _ in _QUEUES]

    def open(
        self, keys: Sequence[bytes], rounds: Sequence[PendingDecision], time: int
    ) -> tuple[list[PendingDecision], list[RejectedEarlyReward]]:
        """Start the wait for decisions that were made at `time`. Their keys must be unknown.

        Return the rounds that early signals end at once, and the signals that do not fit.
        """
        settled, invalid_rewards = [], []
        config = self.config
        deadline = time + config.wait
        self._schedule(_TO_SETTLE, deadline, keys)
        self.open_count += len(keys)
        after_wait = config.after_wait or config.aggregate != "first"
        for index, round_ in enumerate(rounds):
            round_.deadline, round_.aggregate = deadline, config.aggregate
            round_.default_reward, round_.after_wait = config.default_reward, after_wait
            self.rounds[key := keys[index]] = round_
            if not round_.arms:  # an empty row is no round, but its id is taken
                self.rounds[key] = _CANCELLED
                self.open_count -= 1
            if key not in self.early:
                continue
            for signal in self.early.pop(key):
                try:
                    if signal.time < round_.time - config.wait:
                        self.outcomes["orphan"] += signal.kind == "reward"
                    elif self.signal(key, signal):
                        settled.append(round_)
                except InvalidInput as error:
                    invalid_rewards.append(RejectedEarlyReward(signal, error))
        return settled, invalid_rewards

    def signal(self, key: bytes, signal: FeedbackSignal) -> PendingDecision | None:
        """Return the round if this ends it. A reward that does not fit raises InvalidInput."""
        round_, kind = self.rounds.get(key), signal.kind
        if round_ is None:
            self.early.setdefault(key, []).append(signal)
            self._schedule(_TO_ORPHAN, signal.time + self.config.wait, [key])
        elif not isinstance(round_, PendingDecision):
            self.outcomes[_SURPLUS[round_]] += kind == "reward"
        elif signal.time < round_.time - self.config.wait:
            self.outcomes["orphan"] += kind == "reward"
        elif signal.time > round_.deadline:
            self.outcomes["repeated" if round_.rewards else "late"] += kind == "reward"
        elif kind == "reward" and not self._add_reward(round_, signal):
            self.outcomes["repeated"] += 1
        else:
            if self._track_changes:
                self._changed.append(key)
            if kind != "reward":
                round_.active = kind == "activate"
            if kind == "cancel" or (round_.rewards and round_.active and not round_.after_wait):
                return self._close(key, round_)
        return None

    def expire(self, horizon: int) -> list[PendingDecision]:
        """Settle, forget or give up on all that fell due before `horizon`. Return what ended."""
        settled: list[PendingDecision] = []
        if horizon <= self.horizon:
            return settled
        to_settle, to_forget, to_orphan = self._due
        while to_settle and to_settle[0][0] < horizon:
            deadline, keys = to_settle.popleft()
            for key in keys:
                if isinstance(round_ := self.rounds[key], PendingDecision):
                    settled.append(self._close(key, round_))
            self._schedule(_TO_FORGET, deadline + self.config.memory, keys)
        while to_forget and to_forget[0][0] < horizon:
            for key in (keys := to_forget.popleft()[1]):
                del self.rounds[key]
            if self._track_changes:
                self._changed += keys
        if to_orphan:
            orphans = {}  # one pass for each key, however many signals it has
            while to_orphan and to_orphan[0][0] < horizon:
                time, [key] = to_orphan.popleft()
                orphans[key] = time - self.config.wait
            for key, through in orphans.items():
                self._give_up_early(key, through)
        self.horizon = horizon
        return settled

    def is_cancelled_early(self, key: bytes, time: int) -> bool:
        """Say whether a cancel is waiting for the decision of a context that came at `time`."""
        since = time - self.config.wait
        return any(s.kind == "cancel" and s.time >= since for s in self.early.get(key, ()))

    def has_changed(self) -> bool:
        return bool(self._changed)

    def dump(self, everything: bool) -> JoinState:
        """Return all that is held, or what changed since the last dump. Encode it at once."""
        changed, cohorts = self._changed, self._new_cohorts
        self._changed, self._new_cohorts = [], [[] for _ in _QUEUES]
        if everything:
            rounds: Any = self.rounds
            early, cohorts = self.early, [list(queue) for queue in self._due]
        else:
            rounds = dict(zip(changed, map(self.rounds.get, changed), strict=True))
            early = {key: self.early[key] for key in self.early.keys() & rounds.keys()}
        return JoinState(self.horizon, self.outcomes, rounds, early, cohorts)

    def load(self, state: JoinState) -> None:
        """Take a dump. Give them in order, starting from one of everything."""
        for key, round_ in state.rounds.items():
            self.early.pop(key, None)
            self.open_count -= isinstance(self.rounds.pop(key, None), PendingDecision)
            if round_ is not None:
                self.rounds[key] = round_
                self.open_count += isinstance(round_, PendingDecision)
        self.early.update(state.early)
        self.horizon = state.horizon
        self.outcomes.update(state.outcomes)
        for queue, cohorts in zip(self._due, state.cohorts, strict=True):
            for cohort in cohorts:
                _enqueue(queue, cohort)
            while queue and queue[0][0] < self.horizon:
                queue.popleft()

    def _schedule(self, queue: int, time: int, keys: Sequence[bytes]) -> None:
        # Never before the horizon: `load` takes those cohorts for done.
        cohort = (time if time > self.horizon else self.horizon, keys)
        _enqueue(self._due[queue], cohort)
        if self._track_changes:
            self._new_cohorts[queue].append(cohort)
            self._changed += keys

    def _add_reward(self, round_: PendingDecision, signal: FeedbackSignal) -> bool:
        """Say whether the reward is new to the round, which then holds it."""
        if round_.aggregate == "first":
            if round_.rewards:
                return False
            round_.rewards = rewards_by_slot(signal.reward, round_.arms, round_.default_reward)
            return True
        earned = rewards_by_slot(signal.reward, round_.arms, round_.default_reward)
        named = signal.reward if isinstance(signal.reward, dict) else round_.arms
        events = round_.events = round_.events or [{} for _ in round_.arms]
        slots = [slot for slot in map(round_.arms.index, named) if signal.event not in events[slot]]
        if any(len(events[slot]) >= MAX_EVENTS for slot in slots):
            raise InvalidInput(f"an arm of a decision takes {MAX_EVENTS:,} events at most", "event")
        totals = list(round_.rewards or (round_.default_reward,) * len(round_.arms))
        for slot in slots:
            events[slot][signal.event] = earned[slot]
            totals[slot] = combine([*events[slot].values()], round_.aggregate, self.config.zero)
        is_new, round_.rewards = bool(slots) or not round_.rewards, tuple(totals)
        return is_new

    def _close(self, key: bytes, round_: PendingDecision) -> PendingDecision:
        self.open_count -= 1
        if not round_.active:
            self.rounds[key] = _CANCELLED
            self.outcomes["cancelled"] += 1
            return round_
        if round_.rewards:
            self.rounds[key] = _REWARDED
            self.outcomes["counted"] += 1
        else:
            round_.rewards = (round_.default_reward,) * len(round_.arms)
            self.rounds[key] = _DEFAULTED
            self.outcomes["defaulted"] += 1
        return round_

    def _give_up_early(self, key: bytes, through: int) -> None:
        if signals := self.early.pop(key, None):
            kept = [signal for signal in signals if signal.time > through]
            self.outcomes["orphan"] += sum(s.kind == "reward" for s in signals if s.time <= through)
            if kept:
                self.early[key] = kept
            if self._track_changes:
                self._changed.append(key)


def _enqueue(queue: deque[_Cohort], cohort: _Cohort) -> None:
    if queue and cohort[0] < queue[-1][0]:  # a forwarded event, or a shorter wait than before
        insort(queue, cohort, key=itemgetter(0))
    else:
        queue.append(cohort)
