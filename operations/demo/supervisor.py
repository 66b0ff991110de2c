"""Running roles as child processes that never outlive their parent."""

import os
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from evenhand.bandits.errors import Failure

_STOP_SECONDS = 15


class ProcessSupervisor:
    """Each child holds a pipe to us, and stops when it closes: however we end, they do too."""

    def __init__(self, folder: Path, environment: Mapping[str, str]) -> None:
        self.children: dict[str, subprocess.Popen[bytes]] = {}
        self._folder, self._environment = folder, environment

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # The first child is the last to go: the others need the broker to stop cleanly.
        children = list(self.children.values())
        for group in (children[1:], children[:1]):
            for child in group:
                child.terminate()
            deadline = time.monotonic() + _STOP_SECONDS
            for child in group:
                try:
                    child.communicate(timeout=max(0.0, deadline - time.monotonic()))
                except subprocess.TimeoutExpired:
                    child.kill()
                    child.wait()

    def start(self, role: str, *arguments: str) -> None:
        """Run `evenhand ARGUMENTS`, and call it `role` in messages."""
        with self._log(role).open("wb") as log:
            self.children[role] = subprocess.Popen(
                [sys.executable, "-m", "evenhand", "--child", *arguments],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=subprocess.STDOUT,
                env=self._environment,
                start_new_session=True,  # Ctrl-C reaches us alone, and we stop them in order
            )

    def said(self, role: str) -> str:
        return self._log(role).read_text(errors="replace")

    def check(self) -> None:
        """Raise Failure if a child has ended, saying which and why."""
        for role, child in self.children.items():
            if (code := child.poll()) is not None:
                how = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
                last = [line for line in self.said(role).splitlines() if " INFO " not in line][-5:]
                raise Failure(os.linesep.join([f"the {role} {how}{':' * bool(last)}", *last]))

    def _log(self, role: str) -> Path:
        return self._folder / f"{role}.log"
