"""As near to a Grafana server as the tests get: real Prometheus, and Grafana's data library."""

import json
import re
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path
from shutil import which
from urllib.parse import urlencode
from urllib.request import urlopen

from prometheus_client.core import Metric
from prometheus_client.openmetrics.exposition import generate_latest

from tests.support import eventually, free_port, need

SCRAPE_SECONDS = 60  # Prometheus's default
END = 1_700_000_000


class Scrapes:
    """Collectors' samples, dated a scrape apart up to `END`, and never at a query's step."""

    def __init__(self, count):
        self.times = [END - 7 - SCRAPE_SECONDS * before for before in reversed(range(count))]
        self._families = {}

    def add(self, time, instance, collector):
        for family in collector.collect():
            kept = self._families.setdefault(family.name, Metric(family.name, "", family.type))
            for sample in family.samples:
                labels = sample.labels | {"instance": instance}
                kept.add_sample(sample.name, labels, sample.value, time)

    def collect(self):
        return self._families.values()


@contextmanager
def prometheus(scrapes, folder):
    """Start Prometheus with the scrapes as its past, and give its address."""
    need(which("prometheus") and which("promtool"), "Prometheus is not installed")
    (folder / "scrapes").write_bytes(generate_latest(scrapes))
    (folder / "prometheus.yml").write_text("{}")
    backfill = ["promtool", "tsdb", "create-blocks-from", "openmetrics", "scrapes", "data"]
    subprocess.run(backfill, cwd=folder, check=True, capture_output=True)
    address = f"127.0.0.1:{free_port()}"
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]

    def is_ready():
        with suppress(OSError), urlopen(f"http://{address}/-/ready"):
            return True

    command = ["prometheus", *flags, f"--web.listen-address={address}"]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as server:
        try:
            eventually(is_ready)
            yield address
        finally:
            server.kill()


def query(address, panel, name, interval):
    """Return a panel's data frames, from a data source whose scrape interval is `interval`."""
    values = {"name": name, "policy": ".*", "__rate_interval": f"{4 * interval}s"}
    frames = []
    for target in panel["targets"]:
        expression = re.sub(r"\$([a-z_]+)", lambda found: values[found[1]], target["expr"])
        route, when = "query_range", {"start": END - 3600, "end": END, "step": interval}
        if target["instant"]:
            route, when = "query", {"time": END}
        asked = urlencode({"query": expression, **when})
        with urlopen(f"http://{address}/api/v1/{route}?{asked}") as reply:
            series = json.load(reply)["data"]["result"]
        if not target["instant"]:
            frames += [_line(each, target["legendFormat"]) for each in series]
        else:
            suffix = f" #{target['refId']}" * (len(panel["targets"]) > 1)
            frames.append(_table(series, f"Value{suffix}"))
    return frames


def display(panels_with_frames):
    """Return, for each panel, its fields by name: each with a `colour`, and its values' `texts`."""
    found = which("node") and subprocess.run(
        ["node", "-e", "require.resolve('@grafana/data')"], capture_output=True
    )
    need(found and found.returncode == 0, "Node.js finds no @grafana/data in NODE_PATH")
    asked = [{"panel": panel, "frames": frames} for panel, frames in panels_with_frames]
    script = Path(__file__).with_name("display.cjs")
    printed = subprocess.check_output(["node", script], input=json.dumps(asked).encode())
    return [
        {field["name"]: field for field in fields if field["texts"]}
        for fields in json.loads(printed)
    ]


def _line(series, legend):
    name = re.sub(r"{{(\w+)}}", lambda found: series["metric"][found[1]], legend)
    values = _field("Value", "number", [float(value) for _, value in series["values"]])
    times = _field("Time", "time", [1000 * time for time, _ in series["values"]])
    return {"fields": [times, values | {"config": {"displayNameFromDS": name}}]}


def _table(series, heading):
    labels = sorted({label for each in series for label in each["metric"]})
    return {
        "fields": [
            _field("Time", "time", [1000 * END] * len(series)),
            *(_field(label, "string", [s["metric"][label] for s in series]) for label in labels),
            _field(heading, "number", [float(each["value"][1]) for each in series]),
        ]
    }


def _field(name, kind, values):
    return {"name": name, "type": kind, "values": values, "config": {}}
