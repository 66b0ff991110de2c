"""Checking the ids of users, decisions and arms."""

from collections.abc import Iterable
from typing import Any

from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.inputs.features import SURROGATE
from evenhand.bandits.inputs.plain import plain

MAX_ID_LENGTH = 256
_LARGEST_EXACT = 2.0**53  # from here on, one float stands for several integers


def as_id(value: Any, field: str) -> str:
    """Return an id as text: 7 and "7" are one id, and "007" is another."""
    if type(value) is str and 0 < len(value) <= MAX_ID_LENGTH and value.isascii():
        return value
    if type(value) is not str:
        value = _as_text(value)
    if not isinstance(value, str) or not 0 < len(value) <= MAX_ID_LENGTH:
        raise InvalidInput(
            f"{field} takes an integer or 1 to {MAX_ID_LENGTH} characters, got {value!r:.60}", field
        )
    if not value.isascii() and SURROGATE.search(value):
        raise InvalidInput(f"{field} is not valid Unicode: {value!r:.60}", field)
    return value


def optional_id(value: Any, field: str) -> str | None:
    """As `as_id`, but None for a value that is missing."""
    return None if type(value) is not str and plain(value) is None else as_id(value, field)


def as_ids(values: Any, field: str) -> list[str]:
    """Return a collection of ids in order, each once."""
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise InvalidInput(f"{field} must be a list of ids, got {values!r:.60}", field)
    ids = list(dict.fromkeys(as_id(value, field) for value in values))
    # A set's order differs from one process to the next, and with it what a seed chooses.
    return sorted(ids) if isinstance(values, set | frozenset) else ids


def _as_text(given: Any) -> Any:
    """Return an id's text, or else what was given."""
    value = plain(given)
    # pandas turns a column of integers into floats as soon as one is missing.
    if isinstance(value, float) and value.is_integer() and abs(value) < _LARGEST_EXACT:
        value = int(value)
    return str(value) if isinstance(value, str | int) and not isinstance(value, bool) else given
