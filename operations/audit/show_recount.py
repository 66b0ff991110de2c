"""What each user was shown and what paid, counted afresh for `max_shows` and `skip_rewarded`.

The log does not say when a worker read a cancel or a forget. So a decision is judged only by
what its worker must have known, whereas a snapshot, which says how far it read, must be exact.
"""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from evenhand.bandits.errors import InvalidInput
from evenhand.operations.audit.catalogue_history import CatalogueHistory, SnapshotArms
from evenhand.operations.audit.reference_join import JoinedDecision, Key, Outcome
from evenhand.operations.stored_state import StoredState
from evenhand.streams.events import DecisionEvent, Record, decode_feedback

_UserAndArm = tuple[str, str, int]  # with the version that added the arm


class ShowRecount:
    def __init__(
        self,
        history: CatalogueHistory,
        arms: SnapshotArms,
        interactions: Mapping[Any, Mapping[str, int | None]],
        later_feedback: Iterable[Record],
    ) -> None:
        """A former owner, whose decisions the snapshot holds, may have read `later_feedback`."""
        self._history, self._arms, self._interactions = history, arms, interactions
        self._lasting: Counter[_UserAndArm] = Counter()  # the shows that cannot be given back
        self._paid_at: dict[_UserAndArm, int] = {}  # the offset of the first reward
        self._in_snapshot: Counter[tuple[str | None, int]] = Counter()  # by user and row
        self._uncounted: set[str | None] = set()  # users whose shows the log does not determine
        self._cancelled_later: set[Key] = set()
        self._forgotten_later: dict[Any, int] = {}
        for record in later_feedback:
            with suppress(InvalidInput):
                feedback = decode_feedback(record.value or b"")
                if feedback.type == "cancel":
                    self._cancelled_later.add((feedback.user, feedback.id))
                elif feedback.type == "forget":
                    self._forgotten_later[feedback.user] = record.timestamp

    def add(self, entry: JoinedDecision) -> Iterator[str]:
        """Count a decision's shows, and say how it breaks the rules about the earlier ones."""
        decision, user = entry.decision, entry.decision.user
        if user is None or entry.is_forgotten:
            return
        if not decision.catalogue or entry.may_be_erased:  # format 1 counted no shows
            self._uncounted.add(user)
            return
        for arm in () if entry.outcome is Outcome.CANCELLED else decision.arms:
            if (row := self._arms.row_of(arm, decision.catalogue)) is not None:
                self._in_snapshot[user, row] += 1
        if decision.time > self._forgotten_later.get(user, -1):
            yield from self._judge(entry, user)

    def differences(
        self, stored: StoredState, labels: Iterable[str], loaded: Counter[tuple[str | None, int]]
    ) -> Iterator[str]:
        """A model that was loaded may have raised a count, by as much as `loaded` says."""
        logged, held, ids = self._in_snapshot, stored.shows(labels), self._arms.ids
        for pair in {**logged, **held}:
            user, row = pair
            if not 0 <= held[pair] - logged[pair] <= loaded[pair] and user not in self._uncounted:
                arm = ids[row] if 0 <= row < len(ids) else None
                counts = f"{logged[pair]:,} times in the log, and {held[pair]:,} in the state"
                yield f"{user!r} was shown {arm or f'#{row}'!r} {counts}"

    def _judge(self, entry: JoinedDecision, user: str) -> Iterator[str]:
        decision, rules = entry.decision, entry.decision.rules
        may_end = decision.deferred or (user, decision.id) in self._cancelled_later
        is_given_back = may_end if entry.outcome is Outcome.OPEN else not entry.rewards
        for arm in decision.arms:
            if (state := self._history.arm(arm, decision.catalogue)) is None:
                continue  # which breaks another rule
            pair = user, arm, state.added
            paid_at = self._paid_at.get(pair, sys.maxsize)
            if rules and arm not in rules.pinned:
                has_taken = self._knew_of_interaction(decision, user, arm)
                if rules.max_shows and self._lasting[pair] + has_taken >= rules.max_shows:
                    yield f"shows {arm!r} again, though max_shows is {rules.max_shows}"
                if rules.skip_rewarded and has_taken:
                    yield f"shows {arm!r} despite skip_rewarded and the user's interaction with it"
                if rules.skip_rewarded and paid_at < decision.rewards_read:
                    yield f"shows {arm!r} despite skip_rewarded and the reward at offset {paid_at}"
            if not is_given_back:
                self._lasting[pair] += 1
                if arm in entry.paid_at:
                    self._paid_at[pair] = min(paid_at, entry.paid_at[arm])

    def _knew_of_interaction(self, decision: DecisionEvent, user: str, arm: str) -> bool:
        offset = self._interactions.get(user, {}).get(arm)
        return (
            offset is not None
            and offset < decision.rewards_read
            and user not in self._forgotten_later
            and not self._history.was_removed(arm, decision.catalogue)
        )
