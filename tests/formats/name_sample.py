"""How the sample of a whole name is made: by real workers, the last of which is killed.

The ids say what became of an event, and tests/test_formats.py relies on them:

- `open-*` are open in the last snapshot, and `unsaved-*` were decided after it.
- `early` has a reward and no context, and `misplaced` was forwarded.
- The user `gone` is forgotten by the last snapshot.
"""

import json
import os
import shutil
from contextlib import closing

from evenhand import read_log
from evenhand.bandits.catalogue.change import CatalogueChange
from evenhand.streams.events import partition_of
from evenhand.streams.kafka import connections
from evenhand.streams.state.catalogue_records import encode_change
from tests.formats.records import records_of, write_records
from tests.support import eventually

POLICIES = {
    "main": "linucb:alpha=1",
    "window": "sw-ucb:window=8",
    "marked-down": "sw-linucb",
    "personal": "personal",
    "hybrid": "hybrid-linucb",
    "thompson": "thompson:explore=0.1",
}
SETTINGS = f"""\
policy = {json.dumps([f"{label}={policy}" for label, policy in POLICIES.items()])}
partitions = 2
seed = 0
arms = ["a", "b"]
max_columns = 6
model_memory = 512
wait = 3600
reward_range = [-1, 3]
default_reward = 0

[features]
ignore = ["session"]
log = ["spend"]
"""
USERS = ("ann", "bob", "cy", "di", "gone")
# Of today's run, or worked out in ways that may be improved.
_NOT_PINNED = {"name", "workers", "owner", "snapshot_age", "warnings", "topic", "reason"}
_NOT_PINNED |= {"recent", "comparisons", "sums_checked"}


def write_name_sample(system, target):
    folder = system.folder / "sample"
    folder.mkdir()
    (folder / "evenhand.toml").write_text(SETTINGS)
    system.set(config=folder / "evenhand.toml")
    _hide_host_name(system)

    _serve_under_earlier_settings(system)
    system.set(snapshot_interval=6)  # long enough to be killed between two snapshots
    worker = system.start("worker").ready()
    _serve(system, folder)
    _crash(system, worker)

    write_records(folder / "records.jsonl", records_of(system))
    _record_outputs(system, folder)
    shutil.copytree(folder, target)


def _hide_host_name(system):
    """A manifest names its worker's host."""
    patch = "import socket\nsocket.gethostname = lambda: 'sample'\n"
    (system.folder / "sitecustomize.py").write_text(patch)
    paths = [str(system.folder), os.environ.get("PYTHONPATH")]
    system.env["PYTHONPATH"] = os.pathsep.join(filter(None, paths))


def _serve_under_earlier_settings(system):
    worker = system.start("worker", env={"EVENHAND_WAIT": "1", "EVENHAND_SNAPSHOT_INTERVAL": "2"})
    worker.ready()
    _decide(system, "defaulted", 6)
    system.drained()
    worker.terminate()
    worker.wait()


def _serve(system, folder):
    for arm, price in (("c", 1), ("d", 2)):
        _run(system, "arms", "add", arm, "--features", json.dumps({"price": price, "shelf": arm}))
    look = json.dumps({"look": [n % 5 / 4 for n in range(32)]})
    _run(system, "arms", "add", "deleted", "--features", look)
    _run(system, "arms", "delete", "deleted")
    _run(system, "arms", "add", "soon", "--published", "7000000000", "--expires", "8000000000")
    with closing(connections.producer(system.settings)) as producer:  # as a replay would
        [record] = encode_change(CatalogueChange(dataset=("sample", "0123456789abcdef")))
        producer.send(system.topics.catalogue, record).get(timeout=30)
    rows = [
        {"user": user, "features": {"age": 0.5}, "arms": [arm], "reward": reward}
        for user, arm, reward in zip(USERS, "abcd", (3, 0, 1, 3), strict=False)
    ]
    (folder / "warm-start.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    _run(system, "warm-start", folder / "warm-start.jsonl")

    for number, decision in enumerate(_decide(system, "counted", 60)):
        _send_feedback(system, decision, rewards={decision["arms"][-1]: number % 5 - 1})
    _send_feedback(system, *_decide(system, "cancelled", 1), type="cancel")
    misplaced, away = {"id": "misplaced", "user": "ann"}, 1 - partition_of(b"ann", 2)
    system.send("contexts", misplaced, partition=away)
    system.send("rewards", misplaced | {"reward": 3}, partition=away)
    system.send("contexts", {"id": "rejected", "user": "bob", "slots": 99})
    system.send("rewards", {"id": "early", "user": "bob", "reward": 3})
    _run(system, "arms", "retire", "d")
    _decide(system, "open", 11, USERS[:-1])
    _decide(system, "open-deferred", 1, deferred=True, meta={"page": 2})
    system.covered()


def _crash(system, worker):
    """Only the snapshot that follows a `forget` still holds the time of it."""
    system.send("rewards", {"type": "forget", "user": "gone"})
    _decide(system, "open-last", 4, USERS[:-1])
    system.covered()
    _decide(system, "unsaved", 12, USERS[:-1])
    worker.kill()
    worker.wait()
    lags = [each["contexts_lag"] for each in _pinned(system, "status")["partitions"]]
    assert sum(lags) == 12, "a snapshot came before the kill; run this again"


def _record_outputs(system, folder):
    for command in (["status"], ["audit"], ["arms", "list"]):
        _write_json(folder / f"{command[0]}.json", _pinned(system, *command))
    for suffix in ("parquet", "jsonl", "dsjson"):
        _run(system, "export", path := folder / f"export.{suffix}")
        rounds = (json.dumps(each) + "\n" for each in read_log(path))
        (folder / f"rounds-of-{suffix}.jsonl").write_text("".join(rounds))


def _decide(system, prefix, count, users=USERS, **fields):
    """Send contexts that go round the users and the policies, and return their decisions."""
    labels, contexts = list(POLICIES), {}
    for n in range(count):
        features = {"age": n % 4 / 4, "spend": 10 * (n % 3), "city": f"c{n % 7}", "session": n}
        contexts[f"{prefix}-{n}"] = fields | {
            "id": f"{prefix}-{n}",
            "user": users[n % len(users)],
            "policy": labels[n % len(labels)],
            "features": features,
            "slots": 1 + n // len(labels) % 2,
            **({"eligible": ["a", {"id": "b", "features": {"price": 3}}]} if n % 7 == 3 else {}),
            **({"exclude": ["c"], "max_shows": 1000} if n % 7 == 4 else {}),
        }
    system.send("contexts", *contexts.values())

    def decisions():
        found = [each for each in system.events("decisions") if each["id"] in contexts]
        return found if len(found) == count else None

    return eventually(decisions)


def _send_feedback(system, decision, **fields):
    system.send("rewards", {"id": decision["id"], "user": decision["user"], **fields})


def _run(system, *arguments):
    done = system.run(*arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def _pinned(system, *command):
    def pin(fields):
        return {key: value for key, value in fields.items() if key not in _NOT_PINNED}

    return json.loads(_run(system, *command, "--json"), object_hook=pin)


def _write_json(path, value):
    path.write_text(json.dumps(value, indent=1) + "\n")
