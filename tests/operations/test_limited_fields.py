"""A session id and embeddings, from the contexts through to `status`, the metrics and `audit`."""

import json
import re

from tests.support import eventually


def test_a_limited_field_is_named_and_the_audit_agrees_after_a_restart(system):
    def send(numbers):
        for n in numbers:
            features = {"session": f"s{n // 2}", "text": [n % 7, *range(50)], "city": str(n // 100)}
            arms = [{"id": "a", "features": {f"x{k}": 1 for k in range(34)}}, "b"]
            event = {"id": n, "user": f"u{n % 9}"}
            more = {"features": features, "eligible": arms, "where": {"x0": 1}}
            system.send("contexts", event | more)
            system.send("rewards", event | {"reward": n % 2})
        system.drained()

    system.set(policy="linucb", arms="a b", partitions=2, max_columns=64)
    worker = system.start("worker").ready()
    send(range(100))
    worker.kill()
    worker.wait()
    worker = system.start("worker").ready()
    send(range(100, 120))
    assert json.loads(system.run("status", "--json").stdout)["limited_fields"] == ["session=*"]
    assert "left out: session=*" in system.run("status").stdout
    assert system.run("audit").returncode == 0 and not system.events("rejected")
    metrics = eventually(lambda: "session=*" in (text := worker.get("/metrics")) and text)
    assert re.search(r'evenhand_limited_field{field="session=\*",.*} 1.0', metrics)
    assert re.search(r"evenhand_hashed_features_total{.*} [1-9]", metrics)  # the arm's alone


def test_the_command_gives_a_vector_the_columns_that_its_list_has(system):
    system.set(policy="random", arms="a")
    system.start("worker").ready()
    for arm, size in (("a", 2), ("b", 20)):
        features = json.dumps({"place": [1] * size, "text": [1] * 99})
        assert system.run("arms", "add", arm, "--features", features).returncode == 0
    listed = system.run("arms", "list", "--json").stdout
    assert "place[19]" in listed and "(vector)[" in listed and "text[0]" not in listed
