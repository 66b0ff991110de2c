"""Taking numpy's and pandas' values where Python's own are meant."""

from typing import Any


def plain(value: Any) -> Any:
    """Turn a number or a column of numpy's or pandas' into Python's own."""
    return value.tolist() if hasattr(value, "tolist") else value
