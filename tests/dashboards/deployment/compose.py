"""The compose file as Compose itself reads it."""

import json
import os
import subprocess
from functools import cache
from pathlib import Path
from shutil import which

from tests.support import need

ROOT = Path(__file__).parents[3]
_BARE_ENVIRONMENT = {name: os.environ.get(name, "") for name in ("PATH", "HOME")}


@cache
def _compose():
    """Return the command that runs Compose 2 or later. A `docker` client may lack the plugin."""
    for command in (["docker-compose"], ["docker", "compose"]):
        if which(command[0]):
            asked = [*command, "version", "--short"]
            done = subprocess.run(asked, env=_BARE_ENVIRONMENT, capture_output=True, text=True)
            if done.returncode == 0 and not done.stdout.startswith("1."):
                return command
    return None


def services(*targets, **variables):
    """Return the services that `VARIABLES docker compose up TARGETS` would run."""
    compose = need(_compose(), "neither `docker compose` nor `docker-compose` runs here")
    result = subprocess.run(
        [*compose, "--env-file", os.devnull, "config", "--format", "json", *targets],
        cwd=ROOT,
        env=_BARE_ENVIRONMENT | variables,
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
