"""A name on a real broker, with its roles as real processes, for benchmarks and tests alike."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import psutil

from evenhand.streams.kafka import connections
from evenhand.streams.kafka.embedded_broker import EmbeddedBroker, free_port
from evenhand.streams.kafka.topics import Topics, ensure_topics
from evenhand.streams.settings import Settings
from evenhand.streams.state.share_reader import ShareReader

SERVERS = ("worker", "monitor", "gateway", "serve")


def evenhand(*arguments, timeout=200, env=None, **options):
    """Run the command to its end."""
    return subprocess.run(
        [sys.executable, "-m", "evenhand", *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=timeout,
        env=os.environ | (env or {}),
        **options,
    )


def eventually(condition, timeout=120):
    """Return the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s"
        time.sleep(0.1)
    return value


def checkout_env(checkout):
    """Return the environment in which a role or command runs the code of another checkout."""
    source = Path(checkout, "src").resolve()
    assert (source / "evenhand").is_dir(), f"{checkout} is not a checkout of evenhand"
    return {"PYTHONPATH": str(source)}


def cpu_seconds(process):
    return sum(psutil.Process(process.pid).cpu_times()[:2])


def resident_mib(process):
    return psutil.Process(process.pid).memory_info().rss / 2**20


class Role(subprocess.Popen):
    def __init__(self, arguments, log, env, port=None):
        self.log, self.port, self.url = log, port, f"http://127.0.0.1:{port}"
        with log.open("wb") as file:
            super().__init__(
                [sys.executable, "-m", "evenhand", "--child", *map(str, arguments)],
                stdin=subprocess.PIPE,
                stdout=file,
                stderr=subprocess.STDOUT,
                env=os.environ | env,
            )

    def said(self):
        return self.log.read_text()

    def get(self, path):
        with urllib.request.urlopen(self.url + path, timeout=10) as response:
            return response.read().decode()

    def is_ready(self):
        assert self.poll() is None, self.said()
        try:
            return bool(self.get("/readyz"))
        except (urllib.error.URLError, OSError):
            return False

    def ready(self):
        eventually(self.is_ready, timeout=600)  # a worker may have its policies to compile
        return self


class System:
    """`env` holds the settings of every role and command; change it before starting them."""

    def __init__(self, broker, folder, name=None):
        self.name = name or f"test-{secrets.token_hex(4)}"
        self.broker, self.folder, self.roles = broker, folder, []
        self.topics = Topics.of(self.name)
        self.settings = Settings(name=self.name, broker=broker)
        self.env = {
            "EVENHAND_BROKER": broker,
            "EVENHAND_NAME": self.name,
            "EVENHAND_PATIENCE": "120",
            "EVENHAND_SNAPSHOT_INTERVAL": "0.3",
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for role in self.roles:
            role.kill()
            role.communicate()

    def set(self, **settings):
        self.env |= {f"EVENHAND_{name.upper()}": str(value) for name, value in settings.items()}

    def start(self, command, *arguments, port=None, env=None):
        """Start a role, without waiting for it."""
        if command in SERVERS:
            port = port or free_port()
            arguments = (*arguments, "--port", port)
        log = self.folder / f"{self.name}-{command}-{len(self.roles)}.log"
        self.roles.append(Role([command, *arguments], log, self.env | (env or {}), port))
        return self.roles[-1]

    def run(self, *arguments, env=None, **options):
        """Run a command to its end."""
        return evenhand(*arguments, env=self.env | (env or {}), **options)

    def replay(self, *arguments):
        """Run a replay that must succeed, and return its summary of each policy."""
        done = self.run("replay", *arguments, "--json", timeout=900)
        assert done.returncode == 0, "\n".join([done.stderr, *(r.said() for r in self.roles)])
        return json.loads(done.stdout)["policies"]

    def send(self, kind, *events, partition=None):
        """Produce dicts, keyed as the product expects, or raw bytes."""
        with closing(connections.producer(self.settings)) as producer:
            sent = []
            for event in events:
                key, value = b"raw", event
                if isinstance(event, dict):
                    key = str(event.get("user", event.get("id"))).encode()
                    value = json.dumps(event).encode()
                topic = getattr(self.topics, kind)
                sent.append(producer.send(topic, value, key, partition=partition))
            return [future.get(timeout=30) for future in sent]

    def read(self, kind):
        topic = getattr(self.topics, kind)
        with closing(connections.consumer(self.settings)) as reader:
            yield from connections.read(reader, connections.bounds(reader, topic))

    def records(self, kind):
        return list(self.read(kind))

    def ends(self, kind):
        """Return the end of each partition, or nothing if there is no such topic."""
        with closing(connections.consumer(self.settings)) as reader:
            if (topic := getattr(self.topics, kind)) not in reader.topics():
                return []
            return [span.stop for span in connections.bounds(reader, topic).values()]

    def events(self, kind):
        return [json.loads(record.value) for record in self.records(kind)]

    def share_reader(self):
        return ShareReader(self.settings, ensure_topics(self.settings, create=False))

    def covered(self, timeout=120, condition=lambda share_reader: True):
        """Wait until the shares cover all that was sent, and return the closed share reader."""
        with (
            self.share_reader() as share_reader,
            closing(connections.consumer(self.settings)) as reader,
        ):

            def is_covered():
                share_reader.update(0.1)
                progress = share_reader.progress()
                for kind in ("contexts", "rewards") if progress else ():
                    spans = connections.bounds(reader, getattr(self.topics, kind))
                    if any(getattr(progress[p.partition], kind) < s.stop for p, s in spans.items()):
                        return False
                return progress and condition(share_reader)

            eventually(is_covered, timeout)
        return share_reader

    def drained(self, open_decisions=0, timeout=120):
        """Also wait until the measures are final, with this many decisions open."""

        def is_at_rest(share_reader):
            still_open = sum(each.stats.open_decisions for each in share_reader.shares.complete())
            return share_reader.is_exact() and still_open == open_decisions

        return self.covered(timeout, is_at_rest)


NewSystem = Callable[[], System]


@contextmanager
def kept_on_failure(given: Path | None = None) -> Iterator[Path]:
    """Yield a folder for the roles' logs. Unless it was given, success removes it."""
    folder = given or Path(tempfile.mkdtemp(prefix="evenhand-"))
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield folder
    except BaseException as error:
        error.add_note(f"\nFAILED. The logs are in {folder}")
        raise
    if not given:
        shutil.rmtree(folder)


@contextmanager
def kafka() -> Iterator[NewSystem]:
    """Yield a maker of fresh names, on a broker of our own unless TEST_KAFKA names one."""
    with tempfile.TemporaryDirectory() as folder:
        if address := os.environ.get("TEST_KAFKA"):
            yield lambda: System(address, Path(folder))
            return
        with EmbeddedBroker(Path(folder), free_port(), durable=False) as broker:
            yield lambda: System(broker.address, Path(folder))
