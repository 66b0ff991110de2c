"""Compose's services as plain processes: the same commands and settings, on loopback ports."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from urllib.parse import urlencode
from urllib.request import urlopen

import yaml

from tests.dashboards.deployment.compose import on_host, services
from tests.support import eventually, free_port, need

MAX_WORKERS = 3
_LOCAL = re.compile(r"127\.0\.0\.1:\d+")


class Stack:
    """Like `docker compose`, beside a broker that is already running."""

    def __init__(self, broker, folder):
        self.broker, self.folder, self.services, self.processes = broker, folder, {}, {}
        (folder / "data").mkdir()  # the roles' working folder
        self.ports = {
            "worker": [free_port() for _ in range(MAX_WORKERS)],
            **{role: [free_port()] for role in ("monitor", "gateway", "serve", "prometheus")},
        }

    def up(self, *targets, **variables):
        """Replace the roles with those that the variables give. A replay is left to the caller."""
        self.stop(*(key for key in self.processes if key[0] != "prometheus"))
        self.services = services(*targets, **variables)
        if ("prometheus", 0) not in self.processes:
            self._start_prometheus()
        roles = [name for name, s in self.services.items() if "build" in s and name != "replay"]
        for name in roles:
            self.start(name)
        for name in roles:
            self.wait_until_healthy(name)
        return self.services[roles[0]]["environment"]["EVENHAND_NAME"]

    def start(self, name, replica=0, command=None):
        service = self.services[name]
        command = command or service["command"]
        port = [f"--port={port}" for port in self.ports.get(command[0], [])[replica : replica + 1]]
        local = {"EVENHAND_BROKER": self.broker, "EVENHAND_HOST": "127.0.0.1"}
        arguments = [sys.executable, "-m", "evenhand", *command, *port]
        return self._spawn((name, replica), arguments, service["environment"] | local)

    def start_replay(self, rounds):
        """Start the replay service with an end; `summary` waits for it."""
        command = [word for word in self.services["replay"]["command"] if word != "--endless"]
        self.start("replay", command=[*command, f"--rounds={rounds}", "--json"])

    def summary(self):
        assert self.processes.pop(("replay", 0)).wait(240) == 0, self.logs()
        return json.loads((self.folder / "replay-0.out").read_text())["policies"]

    def wait_until_healthy(self, name, replica=0):
        service = self.services[name]
        if "healthcheck" in service:
            address = f"127.0.0.1:{self.ports[service['command'][0]][replica]}"
            script = _LOCAL.sub(address, service["healthcheck"]["test"][-1])
            url, check = re.search(r"http://[^']+", script)[0], [sys.executable, "-c", script]
            # Asking first is far cheaper than starting the check ten times a second.
            self.wait(lambda: _answers(url) and subprocess.call(check) == 0)

    def wait(self, condition):
        """Wait for a condition, but not once a service has died."""

        def is_met():
            assert not any(process.poll() for process in self.processes.values()), self.logs()
            return condition()

        return eventually(is_met, 240)

    def stop(self, *replicas):
        for process in [self.processes.pop(replica) for replica in replicas]:
            process.kill()
            process.wait()

    def logs(self):
        return "\n".join(
            f"{log.name}: {log.read_text()[-1500:]}" for log in self.folder.glob("*.log")
        )

    def query(self, expression, since=None):
        """Return Prometheus's series now, or for each second from a time until now."""
        span = {"start": since, "end": time.time(), "step": 1} if since else {}
        route = f"query{'_range' * bool(since)}?{urlencode({'query': expression, **span})}"
        with urlopen(f"http://127.0.0.1:{self.ports['prometheus'][0]}/api/v1/{route}") as reply:
            return json.load(reply)["data"]["result"]

    def _start_prometheus(self):
        program = need(shutil.which("prometheus"), "Prometheus is not installed")
        service = self.services["prometheus"]
        flags = dict(flag.split("=") for flag in service["command"])
        shipped = on_host(service, flags["--config.file"])
        config = yaml.safe_load(shipped.read_text())
        config["rule_files"] = [str(shipped.with_name(file)) for file in config["rule_files"]]
        for job in config["scrape_configs"]:  # what Compose's DNS would answer
            [[host]] = [lookup["names"] for lookup in job.pop("dns_sd_configs")]
            role = host.removeprefix("evenhand-")
            job["static_configs"] = [{"targets": [f"127.0.0.1:{p}" for p in self.ports[role]]}]
        (self.folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        address = f"127.0.0.1:{self.ports['prometheus'][0]}"
        flags |= {
            "--config.file": self.folder / "prometheus.yml",
            "--storage.tsdb.path": self.folder / "tsdb",
            "--web.listen-address": address,
        }
        self._spawn(("prometheus", 0), [program, *(f"{k}={v}" for k, v in flags.items())], {})
        self.wait(lambda: _answers(_LOCAL.sub(address, service["healthcheck"]["test"][-1])))

    def _spawn(self, replica, arguments, environment):
        stem = self.folder / "{}-{}".format(*replica)
        with stem.with_suffix(".out").open("w") as out, stem.with_suffix(".log").open("w") as log:
            self.processes[replica] = subprocess.Popen(
                arguments,
                env=os.environ | environment,
                cwd=self.folder / "data",
                stdout=out,
                stderr=log,
            )


def _answers(url):
    try:
        with urlopen(url, timeout=10):
            return True
    except OSError:
        return False
