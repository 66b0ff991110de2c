"""Checking the ids of users, decisions and arms."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.inputs.features import SURROGATE

MAX_ID_LENGTH = 256
_ID_TYPES = (str, int, np.integer)


def as_id(value: Any, field: str) -> str:
    """Return an id as text: 7 and "7" are one id, and "007" is another."""
    if type(value) is not str and isinstance(value, _ID_TYPES) and not isinstance(value, bool):
        value = str(value)
    if not isinstance(value, str) or not 0 < len(value) <= MAX_ID_LENGTH:
        raise InvalidInput(
            f"{field} takes an integer or 1 to {MAX_ID_LENGTH} characters, got {value!r:.60}", field
        )
    if not value.isascii() and SURROGATE.search(value):
        raise InvalidInput(f"{field} is not valid Unicode: {value!r:.60}", field)
    return value


def as_ids(values: Any, field: str) -> list[str]:
    """Return a collection of ids in order, each once."""
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise InvalidInput(f"{field} must be a list of ids, got {values!r:.60}", field)
    ids = list(dict.fromkeys(as_id(value, field) for value in values))
    # A set's order differs from one process to the next, and with it what a seed chooses.
    return sorted(ids) if isinstance(values, set | frozenset) else ids
