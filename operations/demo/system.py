"""A whole system on this machine, on free ports, with nothing left behind."""

import os
import shlex
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import NamedTuple

from evenhand.operations.demo.supervisor import ProcessSupervisor
from evenhand.streams.kafka.embedded_broker import free_port
from evenhand.streams.settings import Settings

# A demo keeps out of the settings that belong to someone's real traffic, and takes only these.
TUNABLE = (
    "max_columns",
    "model_memory",
    "recent",
    "segments",
    "snapshot_interval",
    "unserved_fraction",
    "unserved_rewards",
)
_PASSED_ON = (
    *TUNABLE,
    "name",
    "broker",
    "patience",
    "partitions",
    "max_arms",
    "policy",
    "seed",
    "wait",
    "settle",
)


class DemoSystem(NamedTuple):
    page: str
    check: Callable[[], None]  # raises Failure if a role has died


@contextmanager
def demo_system(settings: Settings, workers: int, oracle: Sequence[str]) -> Iterator[DemoSystem]:
    """Start every role, and yield once the page answers. `oracle` holds that role's arguments."""
    with (
        tempfile.TemporaryDirectory(prefix="evenhand-demo-", ignore_cleanup_errors=True) as folder,
        ProcessSupervisor(Path(folder), _environment(settings)) as roles,
    ):
        page_port = free_port()
        roles.start("broker", "broker", "--port", settings.broker.rpartition(":")[2], "--temporary")
        for number in range(1, workers + 1):
            roles.start(f"worker {number}" if workers > 1 else "worker", "worker", "--port", "0")
        roles.start("oracle", "oracle", *oracle)
        roles.start("monitor", "monitor", "--port", str(page_port))
        while not _answers(page_port):  # the monitor waits for the broker, as every role does
            roles.check()
            time.sleep(0.1)
        yield DemoSystem(f"http://127.0.0.1:{page_port}", roles.check)


def _answers(port: int) -> bool:
    try:
        with closing(HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
            connection.request("GET", "/")
            return connection.getresponse().status == 200
    except (OSError, HTTPException):
        return False


def _environment(settings: Settings) -> dict[str, str]:
    kept = ("EVENHAND_DATA", "EVENHAND_CACHE")
    environment = {
        k: v for k, v in os.environ.items() if k in kept or not k.startswith("EVENHAND_")
    }
    for name in _PASSED_ON:
        value = getattr(settings, name)
        text = shlex.join(value) if isinstance(value, tuple) else str(value)
        environment[f"EVENHAND_{name.upper()}"] = text
    return environment | {"EVENHAND_CONFIG": os.devnull}
