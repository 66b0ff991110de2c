"""An event loop in a thread of its own, for callers that block."""

import asyncio
import logging
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError
from typing import Any, TypeVar

from evenhand.bandits.errors import Failure

log = logging.getLogger(__name__)

_Result = TypeVar("_Result")

_JOIN_SECONDS = 2.0


class EventLoopThread:
    """It leaves the host's own loop and signals alone, and does not keep the process alive."""

    def __init__(self, closed_message: str) -> None:
        self._closed_message = closed_message
        self._loop, self._stop = asyncio.new_event_loop(), asyncio.Event()
        # Failures reach the callers. What is left is the noise of connections that were cut.
        self._loop.set_exception_handler(lambda _, context: log.debug("%s", context))
        self._lock = threading.RLock()  # a signal's handler may close us in the middle of a call
        self._is_closed = False
        self._thread = threading.Thread(target=self._run, name="evenhand", daemon=True)
        self._thread.start()

    def is_alive(self) -> bool:
        """False after `close`, and in a process that was forked from ours."""
        return self._thread.is_alive() and not self._is_closed

    def call(self, function: Callable[..., Coroutine[Any, Any, _Result]], *args: Any) -> _Result:
        """Run a coroutine on the loop and wait for it. If interrupted, cancel it."""
        future = None
        try:
            with self._lock:  # so that nothing is submitted to a loop that will never run it
                if not self.is_alive():
                    raise Failure(self._closed_message)
                future = asyncio.run_coroutine_threadsafe(function(*args), self._loop)
            return future.result()
        except CancelledError:
            raise Failure(self._closed_message) from None
        finally:
            if future:
                future.cancel()

    def close(self) -> None:
        """Cancel whatever still runs, and end the thread."""
        with self._lock:
            if not self.is_alive():
                return
            self._is_closed = True
            self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join(_JOIN_SECONDS)

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._stop.wait())
            runner.run(_cancel_other_tasks())


async def _cancel_other_tasks() -> None:
    """A task that is cancelled may start another to clean up, so one pass is not enough."""
    while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks, timeout=0.1)
