"""How long a caller waits, and how much of that a worker may use."""

import time

from evenhand.streams.headers import timeout_header

SHED = "deadline"  # the field of the rejection that a worker logs for a context that it sheds

# The margin is for the answer's way back. Without it, a worker behind a backlog would decide
# every context just too late.
_MARGIN_FRACTION = 0.3
_MAX_MARGIN_SECONDS = 1.0


class Deadline:
    """When a caller stops waiting for a decision, on the monotonic clock."""

    __slots__ = ("_end", "timeout")

    def __init__(self, timeout: float) -> None:
        self.timeout, self._end = timeout, time.monotonic() + timeout

    def remaining(self) -> float:
        return self._end - time.monotonic()

    def header(self) -> tuple[str, bytes]:
        """Tell the worker how long it has to start on a context that is sent now."""
        margin = min(_MARGIN_FRACTION * self.timeout, _MAX_MARGIN_SECONDS)
        return timeout_header(self.remaining() - margin)
