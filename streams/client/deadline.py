"""How long a caller waits, and how much of that a worker may use."""

import asyncio
import time
from collections.abc import Awaitable
from typing import TypeVar

from evenhand.streams.client.errors import KafkaTimeout
from evenhand.streams.headers import timeout_header

_Result = TypeVar("_Result")

# The margin is for the answer's way back. Without it, a worker behind a backlog would decide
# every context just too late.
_MARGIN_FRACTION = 0.3
_MAX_MARGIN_SECONDS = 1.0


class Deadline:
    """A call waits `timeout` seconds from now for a worker, and `grace` more for Kafka."""

    def __init__(self, timeout: float, grace: float = 0.0) -> None:
        self._grace = grace
        self._end = time.monotonic() + timeout
        # When a worker must have started on a context, on the monotonic clock.
        self.start_by = self._end - min(_MARGIN_FRACTION * timeout, _MAX_MARGIN_SECONDS)

    def remaining(self) -> float:
        """Return the seconds for which the caller will still wait for a worker."""
        return self._end - time.monotonic()

    def remaining_for_kafka(self) -> float:
        return self.remaining() + self._grace

    def header(self) -> tuple[str, bytes]:
        """Tell the worker how long it has to start on a context that is sent now."""
        return timeout_header(self.start_by - time.monotonic())

    async def wait_for_kafka(self, answer: Awaitable[_Result]) -> _Result:
        try:
            async with asyncio.timeout(self.remaining_for_kafka()):
                return await answer
        except TimeoutError:
            raise KafkaTimeout from None
