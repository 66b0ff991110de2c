"""Taking the values of a data frame or a database where Python's own are meant."""

from collections.abc import KeysView, Mapping, Sequence, ValuesView
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from numbers import Real
from types import NoneType
from typing import Any
from uuid import UUID

import numpy as np

ALREADY_PLAIN = frozenset({str, int, bool, NoneType, list, tuple, dict})
_PANDAS_MISSING = ("NAType", "NaTType")  # by name, since pandas need not be installed
_LEFT_ALONE = (str, int, list, tuple, Mapping, bytes, bytearray, memoryview)
_MOST_DIGITS = 256  # of a Decimal that stays exact, as an id must


def plain(value: Any) -> Any:
    """Return the like of a value that JSON could hold, with None for one that is missing.

    A collection's items are left as they are, and so is a value that has no like.

    >>> [plain(each) for each in (np.nan, Decimal("7.00"), {"b", "a"}, date(2026, 1, 2))]
    [None, 7, ['a', 'b'], '2026-01-02']
    """
    if type(value) in ALREADY_PLAIN:
        return value
    if isinstance(value, float | np.floating):
        return None if value != value else float(value)
    if isinstance(value, np.datetime64 | np.timedelta64):  # in nanoseconds, `item` is an integer
        return plain(value.astype(f"{value.dtype.kind}8[us]").item())
    if convert := getattr(value, "tolist", None) or getattr(value, "to_list", None):
        return plain(convert())
    if isinstance(value, _LEFT_ALONE):
        return value
    if type(value).__name__ in _PANDAS_MISSING:
        return None
    if isinstance(value, Decimal):
        if value.is_nan():
            return None
        is_short = value.is_finite() and value.adjusted() < _MOST_DIGITS
        return int(value) if is_short and value == int(value) else float(value)
    if isinstance(value, Real):
        return float(value)
    if isinstance(value, UUID):
        return str(value)
    if isinstance(value, Enum):
        return plain(value.value)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, set | frozenset):  # whose order differs from one process to the next
        return sorted(map(plain, value), key=repr)
    return list(value) if isinstance(value, Sequence | KeysView | ValuesView) else value


def plain_row(value: Any) -> Any:
    """As `plain`, but a row of pandas' or a database's becomes a dict by column."""
    if type(value) is dict or isinstance(value, Mapping):
        return value
    if hasattr(value, "_asdict"):
        return value._asdict()
    if hasattr(value, "keys") and getattr(value, "ndim", 1) == 1:
        return dict(value)
    return plain(value)
