"""The compose file as Compose itself reads it."""

import json
import os
import subprocess
from pathlib import Path
from shutil import which

from tests.support import need

ROOT = Path(__file__).parents[3]


def services(*targets, **variables):
    """Return the services that `VARIABLES docker compose up TARGETS` would run."""
    found = which("docker-compose") or which("docker")
    compose = [need(found, "Docker Compose is not installed")]
    compose += ["compose"] * (Path(found).stem == "docker")
    result = subprocess.run(
        [*compose, "--env-file", os.devnull, "config", "--format", "json", *targets],
        cwd=ROOT,
        env={name: os.environ.get(name, "") for name in ("PATH", "HOME")} | variables,
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)["services"]


def on_host(service, path):
    """Return the file of this checkout that a service sees at `path`."""
    mounts = [m for m in service["volumes"] if m["type"] == "bind"]
    [mount] = [m for m in mounts if Path(path).is_relative_to(m["target"])]
    return Path(mount["source"], Path(path).relative_to(mount["target"]))
