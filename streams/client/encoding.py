"""A caller's Python values as JSON."""

import json
from collections.abc import Mapping, Set
from typing import Any

from evenhand.bandits.errors import InvalidInput


def as_json(**fields: Any) -> bytes:
    """Encode an object of the fields that are not None.

    This uses the standard library, which refuses a NaN that msgspec would turn into null.
    """
    members = []
    for name, value in fields.items():
        try:
            if value is not None:
                members.append(f'"{name}":{_encode(value)}'.encode())
        except (TypeError, ValueError, RecursionError) as error:
            raise InvalidInput(f"{name} cannot be sent as JSON: {error}", name) from None
    return b"{%b}" % b",".join(members)


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Set):
        return sorted(value, key=repr)  # its own order differs from one process to the next
    if hasattr(value, "tolist"):  # numpy's numbers and arrays
        return value.tolist()
    raise TypeError(f"it holds a {type(value).__name__}")


_encode = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_plain
).encode
