"""The processes of a fault run, and the harm that is done to them."""

import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle

from benchmarks.faults.shop import POLICIES
from benchmarks.system import Role, System, eventually, resident_mib
from evenhand.streams.kafka.embedded_broker import EmbeddedBroker

FAULTS = (
    "kill_server",
    "freeze_server",
    "kill_broker",
    "kill_during_load",
    "freeze_worker",
    "join",
    "kill_oracle",
    "stop_worker",
    "kill_worker",
    "stop_server",
)
DATASET = "control-truncated"
_SESSION_SECONDS = 6  # the default


class Saboteur:
    """Each method named in FAULTS does one kind of harm, and leaves two servers and a worker."""

    def __init__(self, system: System, kafka: EmbeddedBroker, server: str) -> None:
        """The `server` is the command that answers over HTTP: `serve` or `gateway`."""
        self._server = server
        self.takeovers: list[float] = []
        self._system, self._kafka, self._random = system, kafka, random.Random(0)
        self._to_load = cycle(POLICIES)
        self.workers = [system.start("worker").ready()]  # alone, so that only one compiles
        self.servers = [system.start(server), system.start(server)]
        self._oracle = self._start_oracle()

    def ports(self) -> list[int]:
        return [server.port for server in self.servers]

    def check(self) -> None:
        for role in (*self.servers, *self.workers, self._oracle):
            assert role.poll() is None, f"{role.log} ended with {role.returncode}:\n{role.said()}"

    def have_joined(self) -> bool:
        """Readiness would not do between faults: a role that is busy may be seconds behind."""
        roles = [*self.workers, *(self.servers if self._server == "serve" else ())]
        return all("assigned partitions" in role.said() for role in roles)

    def is_steady(self) -> bool:
        return all(role.is_ready() for role in (*self.servers, *self.workers))

    def memory(self) -> list[int]:
        return [int(resident_mib(role)) for role in (*self.servers, *self.workers)]

    def kill_server(self) -> None:
        self._kill(self.servers, self._server)

    def kill_worker(self) -> None:
        self._kill(self.workers, "worker")

    def stop_server(self) -> None:
        self._stop(self.servers, self._server)

    def stop_worker(self) -> None:
        self._stop(self.workers, "worker")

    def freeze_server(self) -> None:
        self._freeze(self.servers)

    def freeze_worker(self) -> None:
        self._freeze(self.workers)

    def join(self) -> None:
        self.workers.append(self._system.start("worker"))

    def kill_oracle(self) -> None:
        self._oracle.kill()
        self._oracle = self._start_oracle()

    def kill_broker(self) -> None:
        self._kafka.stop()  # it is not durable, so this is kill -9
        self._kafka.start()

    def kill_during_load(self) -> None:
        """Save a model and load it again. A server dies as the parts are being written."""
        system, file = self._system, self._system.folder / "saved.model"
        policy = "--policy", next(self._to_load)
        saved = system.run("model", "save", file, *policy)
        assert saved.returncode == 0, saved.stderr
        with ThreadPoolExecutor(1) as thread:
            before = system.ends("models")
            loading = thread.submit(system.run, "model", "load", file, *policy)
            eventually(lambda: loading.done() or system.ends("models") != before)
            self.kill_server()
            assert loading.result().returncode == 0, loading.result().stderr

    def _kill(self, roles: list[Role], command: str) -> None:
        victim, start = self._random.choice(roles), time.monotonic()
        victim.kill()
        self._replace(victim, roles, command)
        if command == "gateway":
            return
        with self._system.share_reader() as share_reader:

            def is_replaced() -> bool:
                share_reader.update(0.1)
                owners = [manifest.config.owner for manifest in share_reader.shares.complete()]
                return not any(owner.endswith(f"-{victim.pid}") for owner in owners)

            eventually(is_replaced)
        self.takeovers.append(round(time.monotonic() - start, 1))

    def _stop(self, roles: list[Role], command: str) -> None:
        victim = self._random.choice(roles)
        victim.terminate()
        assert victim.wait(60) == 0, f"{victim.log}:\n{victim.said()}"
        self._replace(victim, roles, command)

    def _freeze(self, roles: list[Role]) -> None:
        victim = self._random.choice(roles)
        victim.send_signal(signal.SIGSTOP)
        time.sleep(_SESSION_SECONDS + self._random.uniform(0.5, 3))
        victim.send_signal(signal.SIGCONT)

    def _replace(self, victim: Role, roles: list[Role], command: str) -> None:
        roles.remove(victim)
        if roles is self.servers or not roles:
            roles.append(self._system.start(command))

    def _start_oracle(self) -> Role:
        return self._system.start("oracle", DATASET, "--drop", 0.0005)
