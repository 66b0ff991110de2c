"""The part of the public surface that a running system shows: only commands, HTTP and Kafka.

Every name that is ours to choose here starts with "@", and is listed as "*".
"""

import json
from contextlib import closing
from functools import partial
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import polars as pl
from kafka import KafkaAdminClient, KafkaProducer
from prometheus_client.parser import text_string_to_metric_families

from tests.support import eventually

SECTIONS = ("topic", "route", "http", "metric", "json", "export")
_PAGES = ("/", "/healthz", "/readyz", "/metrics", "/openapi.json")
_USERS, _ROUNDS = 40, 800


def lines(system):
    system.set(policy="@a=portfolio:members=random+ucb,explore=0.5 @b=linucb:explore=0.5")
    system.set(partitions=1, seed=0, segments="@side", decision_timeout=30)
    roles = {name: system.start(name) for name in ("worker", "monitor", "gateway")}
    for role in roles.values():
        role.ready()
    _use(system, roles["gateway"])
    eventually(lambda: "evenhand_recent_segment_rounds{" in roles["monitor"].get("/metrics"))
    eventually(lambda: "evenhand_decisions_total{" in roles["worker"].get("/metrics"))

    api = json.loads(roles["gateway"].get("/openapi.json"))
    found = {*_topics(system), *_http(api), *_exports(system)}
    for name, role in roles.items():
        found.update(_metrics(name, role), _routes(name, role, [*_PAGES, *api["paths"]]))
    return found | {*_outputs(system), *_failed_audit(system, roles["worker"])}


def _use(system, gateway):
    """Leave something in every list that a command prints. Half of the users earn nothing."""
    system.run("arms", "add", "@x", "@y", "--features", '{"@size": 1}').check_returncode()
    contexts, rewards = [], []
    for number in range(_ROUNDS):
        names, side = {"id": number, "user": f"@{number % _USERS}"}, number % 2
        policy = ("@a", "@b")[number // _USERS % 2]
        features = {"@side": f"@{side}", "@session": f"@{number}"}  # the second gets limited
        contexts.append(names | {"policy": policy, "features": features})
        rewards.append(names | {"reward": side})
    system.send("contexts", *contexts, b"not JSON")
    system.send("rewards", *rewards)
    urlopen(f"{gateway.url}/v1/decide", b'{"id": "open"}', timeout=60).close()
    system.drained(open_decisions=1)


def _topics(system):
    with closing(KafkaAdminClient(bootstrap_servers=system.broker)) as admin:
        ours = [topic for topic in admin.list_topics() if topic.startswith(system.name)]
    return [f"topic {topic.replace(system.name, 'NAME')}" for topic in ours]


def _routes(name, role, paths):
    """A path that is served refuses OPTIONS, and says which methods it takes."""
    for path in paths:
        try:
            urlopen(Request(role.url + path.replace("{", "").replace("}", ""), method="OPTIONS"))
        except HTTPError as refusal:
            with refusal:
                methods = {*refusal.headers.get("Allow", "").split(",")} - {"", "HEAD"}
            yield from (f"route {name} {method} {path}" for method in methods)


def _http(api):
    def fields(line, schema):
        if "$ref" in schema:
            schema = api["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
        for name, field in schema.get("properties", {}).items():
            yield f"{line}.{name}"
            yield from fields(f"{line}.{name}", field)
        for each in schema.get("anyOf", ()):
            yield from fields(line, each)
        if isinstance(schema.get("items"), dict):
            yield from fields(f"{line}[]", schema["items"])

    def body(line, message):
        for media in message.get("content", {}).values():
            yield from fields(line, media["schema"])

    for path, operations in api["paths"].items():
        for method in operations.keys() - {"parameters"}:
            line, operation = f"http {method.upper()} {path}", operations[method]
            yield from body(f"{line} request ", operation.get("requestBody", {}))
            for status, response in operation["responses"].items():
                yield f"{line} answers {status}"
                yield from body(f"{line} {'answer' if status < '400' else 'error'} ", response)
    for scheme in api["components"]["securitySchemes"].values():
        yield f"http key {scheme.get('name') or scheme['scheme']}"


def _metrics(name, role):
    for family in text_string_to_metric_families(role.get("/metrics")):
        for sample in family.samples if family.name.startswith("evenhand_") else ():
            yield f"metric {name} {sample.name} is a {family.type}"
            yield from (f"metric {name} {sample.name} has label {each}" for each in sample.labels)


def _exports(system):
    for suffix in ("jsonl", "dsjson", "parquet"):
        system.run("export", path := system.folder / f"log.{suffix}").check_returncode()
        if suffix == "parquet":
            yield from (f"export parquet .{name}" for name in pl.read_parquet_schema(path))
        else:
            for line in path.read_text().splitlines():
                yield from _keys(f"export {suffix} ", json.loads(line))


def _output(system, *command):
    done = system.run(*command, "--json")
    assert done.stdout, done.stderr
    return _keys(f"json {command[0]} ", json.loads(done.stdout))


def _outputs(system):
    keys = partial(_output, system)
    yield from keys("status", "--unserved")
    yield from keys("arms", "list")
    yield from keys("explain", "--user", "@1")
    yield from keys("simulate", "control", "--policy", "@b=linucb", "--rounds", 100)
    yield from keys("evaluate", system.folder / "log.jsonl", "--policy", "@b=linucb")
    yield from keys("audit")


def _failed_audit(system, worker):
    """Only an audit that fails has findings, and a manifest that cannot be read gives it one."""
    worker.kill()
    with closing(KafkaProducer(bootstrap_servers=system.broker)) as producer:
        producer.send(system.topics.state, b"?", b"999999/manifest/1").get(timeout=30)
    return _output(system, "audit")


def _keys(line, value):
    if isinstance(value, list):
        for item in value:
            yield from _keys(f"{line}[]", item)
    elif isinstance(value, dict):
        for key, item in value.items():
            path = f"{line}.{'*' if '@' in key else key}"
            yield path
            yield from _keys(path, item)
