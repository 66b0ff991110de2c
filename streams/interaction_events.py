"""Interactions as events: each user's arms go together, since a worker's cost is by the event."""

from collections.abc import Iterable, Iterator, Sequence

from evenhand.streams.events import Feedback

_ARMS_AT_ONCE = 160  # of the longest ids, escaped, so many still fit in an event


def interaction_events(arms_by_user: Iterable[tuple[str, Sequence[str]]]) -> Iterator[Feedback]:
    for user, arms in arms_by_user:
        for start in range(0, len(arms), _ARMS_AT_ONCE):
            yield Feedback(user=user, type="interaction", arms=arms[start : start + _ARMS_AT_ONCE])
