"""`evenhand serve`, as real processes."""

import json
import re
import signal

import pytest

from tests.agents.gateway.callers import decide, outcomes, reward
from tests.support import eventually, free_port
from tests.system import System


def partitions_of(role):
    return float(re.search(r"^evenhand_partitions\S* (\S+)", role.get("/metrics"), re.M)[1])


@pytest.mark.servers
def test_what_it_learned_and_what_was_open_survive_a_kill(tmp_path):
    port, data = free_port(), tmp_path / "data"
    flags = "--folder", data, "--broker-port", port
    with System(f"127.0.0.1:{port}", tmp_path) as system:
        system.set(policy="linucb:alpha=0.1", arms="tea coffee", partitions=2, decision_timeout=30)
        del system.env["EVENHAND_BROKER"]
        serve = system.start("serve", *flags).ready()
        eventually(lambda: f"Its data is in {data}" in serve.said())
        assert f"at {serve.url}" in serve.said()
        assert "<title>evenhand</title>" in serve.get("/")
        still_open = decide(serve, id="open", user="u").body
        for n in range(20):
            [shown] = decide(serve, id=f"e{n}", user=f"u{n}").body["arms"]
            assert reward(serve, id=f"e{n}", reward=int(shown == "coffee")).status == 202
        assert not system.records("contexts")  # one write for each decision

        second = system.run("serve", "--folder", data, "--port", free_port())
        assert second.returncode and f"running a broker on the data in {data}" in second.stderr

        serve.kill()
        serve.wait()
        serve = system.start("serve", *flags).ready()
        assert decide(serve, id="open", user="u").body == still_open
        assert reward(serve, id="open", reward=0).body == {"id": "open", "user": "u"}
        assert outcomes(system.drained()) == {"counted": 21}
        assert decide(serve, id="new", user="stranger").body["arms"] == ["coffee"]
        eventually(lambda: re.search(r"^evenhand_rounds_total\S* 21", serve.get("/metrics"), re.M))

        serve.send_signal(signal.SIGINT)
        assert serve.wait(60) == 0
        assert not re.search("Traceback|ERROR|WARNING", serve.said()), serve.said()


def test_two_share_a_name_and_either_answers_for_the_other(system):
    system.set(policy="random", arms="tea coffee juice", partitions=2, decision_timeout=30)
    first, second = both = [system.start("serve") for _ in range(2)]
    eventually(lambda: all(partitions_of(serve.ready()) == 1 for serve in both))

    answers = [decide(first.ready(), id=f"e{n}", user=f"u{n}").body for n in range(20)]

    assert 0 < len(system.records("contexts")) < 20  # only those of the other's partition
    for n, answer in enumerate(answers):
        assert decide(second, id=f"e{n}", user=f"u{n}").body == answer
        assert reward(second, id=f"e{n}", reward=1).body["user"] == f"u{n}"
    logged = {event["id"]: event["arms"] for event in system.events("decisions")}
    assert logged == {answer["id"]: answer["arms"] for answer in answers}
    assert outcomes(system.drained()) == {"counted": 20}
    audit = system.run("audit")
    assert audit.returncode == 0, audit.stdout + audit.stderr
    exported = system.run("export", system.folder / "log.jsonl")
    assert exported.returncode == 0, exported.stderr
    rows = map(json.loads, (system.folder / "log.jsonl").read_text().splitlines())
    assert sum("id" in row for row in rows) == 20


def test_a_folder_is_refused_beside_a_named_broker(tmp_path):
    done = System("127.0.0.1:1", tmp_path).run("serve", "--folder", tmp_path / "data")
    assert done.returncode == 2 and "--folder is for the embedded broker" in done.stderr
