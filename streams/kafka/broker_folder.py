"""One broker at a time in a folder, even if the last one's parent was killed."""

import json
import time
from contextlib import suppress
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from evenhand.bandits.errors import Failure, InvalidInput

_EXIT_SECONDS = 30


class BrokerFolder:
    """The Python process holds the lock, so a JVM that is found under a free lock is an orphan."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self._lock = FileLock(self.path / "broker.lock", thread_local=False)
        self._pid_file = self.path / "broker.pid"

    def claim(self) -> None:
        """Take the folder, and return once no earlier JVM runs in it."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(blocking=False)
        except Timeout:
            raise InvalidInput(
                f"another evenhand is running a broker on the data in {self.path}; stop it, "
                "connect to its broker with --broker, or choose another folder"
            ) from None
        except OSError as error:
            raise InvalidInput(f"cannot keep data in {self.path}: {error.strerror}") from None
        with suppress(FileNotFoundError, ValueError, psutil.Error):
            self._end_orphan()

    def record(self, pid: int) -> None:
        self._pid_file.write_text(
            json.dumps([pid, psutil.Process(pid).create_time(), self._inode()])
        )

    def release(self) -> None:
        if self._lock.is_locked:
            self._pid_file.unlink(missing_ok=True)
            self._lock.release(force=True)

    def _inode(self) -> int:
        return self.path.stat().st_ino

    def _end_orphan(self) -> None:
        pid, started, inode = json.loads(self._pid_file.read_text())
        orphan = psutil.Process(pid)
        # The number may be another program's by now, or this a copy of a folder that is in use.
        if abs(orphan.create_time() - started) > 1 or inode != self._inode():
            return
        orphan.kill()  # what it has acknowledged is with the operating system already
        deadline = time.monotonic() + _EXIT_SECONDS
        # Its ports and Kafka's own lock are free only once its last thread has gone.
        while orphan.status() != psutil.STATUS_ZOMBIE or orphan.num_threads() > 1:
            if time.monotonic() > deadline:
                raise Failure(f"the last broker in {self.path} will not end: process {orphan.pid}")
            time.sleep(0.05)
