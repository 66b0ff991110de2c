"""Describing a field that an event should not have. It may be a typo, or the caller's own."""

from difflib import get_close_matches
from functools import lru_cache

from evenhand.streams.events import Context, Feedback

_KNOWN = {"contexts": Context.__struct_fields__, "rewards": Feedback.__struct_fields__}


@lru_cache(maxsize=1024)
def nearest_field(topic: str, name: str) -> str | None:
    """Return the field of this topic's events that `name` resembles, if any."""
    return next(iter(get_close_matches(name.lower(), _KNOWN[topic], n=1)), None)


def warning_for(topic: str, name: str) -> str:
    """Escape the name, since it is the caller's text and may go into a log.

    >>> warning_for("contexts", "elegible")
    "the unknown field 'elegible' is ignored; did you mean 'eligible'?"
    """
    nearest = nearest_field(topic, name)
    hint = f"; did you mean {nearest!r}?" if nearest else ""
    return f"the unknown field {name!r} is ignored{hint}"
