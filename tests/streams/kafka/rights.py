"""The table of rights in docs/kafka.md, and a use of each row that needs them all."""

import json
import re
import urllib.request
from contextlib import closing
from pathlib import Path

from kafka.admin import (
    ACL,
    ACLOperation,
    ACLPermissionType,
    ACLResourcePatternType,
    ResourcePattern,
    ResourceType,
)

from evenhand import Client
from evenhand.cli.main import app
from evenhand.streams.events import partition_of
from evenhand.streams.kafka.connections import bounds, consumer
from tests.support import eventually

PAGE = Path(__file__).parents[3] / "docs" / "kafka.md"
DATASET = "control"
# Needed only when something has gone wrong, or by more rounds than there is time for here.
SELDOM = {
    "status": {("read", "topic", "decisions")},
    "warm-start": {("read", "topic", "rejected")},
    "export": {("read", "topic", "shares")},
    "compare": {("read", "topic", "shares")},
}
_LOGGED = re.compile(
    r"User:(\S+) is (Allowed|Denied) operation = (\w+) from .* resource = (\w+):LITERAL:(\S+)"
)


def table(first_heading):
    """Return the rows of one of the page's tables, each as the `quoted` words by heading."""
    text = re.search(rf"^\| {first_heading}.*?\n\n", PAGE.read_text(), re.M | re.S)[0]
    headings, _, *rows = (line.split("|")[1:-1] for line in text.strip().splitlines())
    return [
        {h.strip(): re.findall("`(.+?)`", cell) for h, cell in zip(headings, row, strict=True)}
        for row in rows
    ]


def documented():
    """Return each user's rights, such as ("read", "topic", "state")."""
    rights = {}
    for row in table("who"):
        users = row.pop("who")
        own = {(*h.lower()[:-1].split(), name) for h, names in row.items() for name in names}
        rights |= dict.fromkeys(users, own)
    return rights | {"serve": rights["worker"] | rights["gateway"] | rights["monitor"]}


def acls(user, name, rights):
    def acl(operation, resource, kind):
        form = ACLResourcePatternType["PREFIXED" if kind == "*" else "LITERAL"]
        pattern = ResourcePattern(ResourceType[resource.upper()], f"{name}.{kind.strip('*')}", form)
        allowed = ACLOperation[operation.upper()], ACLPermissionType.ALLOW
        return ACL(f"User:{user}", "*", *allowed, pattern)

    return [acl(*right) for right in rights]


def asked_for(log, name):
    """Return the rights on this name that each user has used, and those that they were denied."""
    used, denied = {}, {}
    for user, verdict, operation, resource, full in set(_LOGGED.findall(log.read_text())):
        if full.startswith(f"{name}."):
            right = operation.lower(), resource.lower(), full.removeprefix(f"{name}.")
            (used if verdict == "Allowed" else denied).setdefault(user, set()).add(right)
    return used, denied


def use_everything(system, patch):
    """Run each role and command as the user of its name."""
    folder = system.folder

    def start(role, *arguments):
        return system.start(role, *arguments, env={"EVENHAND_SASL_USERNAME": role})

    def run(command, *arguments):
        patch.setenv("EVENHAND_SASL_USERNAME", command)
        assert not app([command, *map(str, arguments)], standalone_mode=False)

    def post(role, path, **body):
        with urllib.request.urlopen(role.url + path, json.dumps(body).encode()) as response:
            return json.loads(response.read() or "{}")

    def stop(*roles):
        for role in roles:
            role.terminate()
        assert eventually(lambda: all(role.poll() is not None for role in roles))

    for variable, value in system.env.items():
        patch.setenv(variable, value)
    worker, gateway, monitor = map(start, ("worker", "gateway", "monitor"))
    for role in (worker, gateway, monitor):
        role.ready()
    # In this order, the oracle has shares to read, and is the one to claim the name.
    with closing(consumer(system.settings)) as reader:
        assert eventually(lambda: any(bounds(reader, system.topics.shares).values()))
    oracle = start("oracle", DATASET)
    assert eventually(lambda: "answering" in oracle.said())
    run("replay", DATASET, "--rounds", 20)
    oracle.terminate()
    run("arms", "add", *"abcd")
    post(gateway, "/v1/arms", arms=["e"])
    assert not post(gateway, "/v1/decide", id="e1", user="u").get("fallback")
    system.send("contexts", *({"id": f"e{n}", "user": "v"} for n in (2, 3, 5, 6)), b"not JSON")
    astray = 1 - partition_of(b"x", 2)  # so that the worker has to forward them
    system.send("contexts", {"id": "e4", "user": "x"}, partition=astray)
    system.send("rewards", {"id": "e4", "user": "x", "reward": 1}, partition=astray)
    system.covered()
    post(gateway, "/v1/reward", id="e2", reward=1)  # whose user it must look up
    with Client(sasl_username="Client", timeout=60) as client:
        assert client.reward(client.decide("u").id, 1) and client.reward("e3", 1)
        history = [(n, "abcd"[(n + k) % 4]) for n in range(40) for k in (0, 1)]  # gives factors
        assert client.import_interactions(history) == 80
    run("model", "save", folder / "model", "--policy", "a")
    run("model", "load", folder / "model", "--policy", "a")
    run("export", folder / "log.jsonl")
    (folder / "new.csv").write_text("arm,reward\nnew,1\na,0\n")
    run("warm-start", folder / "new.csv")
    run("explain", "--user", "u")
    run("status", "--unserved")
    run("compare")
    run("audit")
    run("forget", "--user", "u")
    for role in (worker, gateway, monitor):
        assert role.poll() is None, role.said()
    stop(worker)  # so that callers have to read the log themselves
    post(gateway, "/v1/reward", id="e5", reward=1)
    with Client(sasl_username="Client", timeout=60) as client:
        assert client.reward("e6", 1)
    stop(gateway, monitor, oracle)
    (serve := start("serve")).ready()
    assert not post(serve, "/v1/decide", id="e7", user="w").get("fallback")
    post(serve, "/v1/reward", id="e7", reward=1)
    stop(serve)
    run("reset", "--yes")
    return worker
