"""A caller's Python values as JSON."""

import json
from collections.abc import Mapping
from typing import Any

from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.inputs.plain import plain


def as_json(**fields: Any) -> bytes:
    """Encode an object of the fields that are not None.

    This uses the standard library, which refuses an infinity that msgspec would turn into null.
    """
    members = []
    for name, value in fields.items():
        try:
            if (value := plain(value)) is not None:
                members.append(f'"{name}":{_as_text(value)}'.encode())
        except (TypeError, ValueError, RecursionError) as error:
            raise InvalidInput(f"{name} cannot be sent as JSON: {error}", name) from None
    return b"{%b}" % b",".join(members)


def _as_text(value: Any) -> str:
    try:
        return _encode(value)
    except (TypeError, ValueError):  # most values need no copy
        return _encode(_plain_copy(value))


def _plain_copy(given: Any) -> Any:
    value = plain(given)
    if isinstance(value, Mapping):
        return {
            key if isinstance(key, str | int) else str(key): _plain_copy(inner)
            for key, inner in value.items()
        }
    if isinstance(value, list | tuple):
        return [*map(_plain_copy, value)]
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(f"it holds a {type(value).__name__}")


_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode
