"""A worker on real Kafka, with more to do than it has time or memory for."""

import signal

from tests.agents.gateway.callers import decide
from tests.support import eventually


def test_two_contexts_that_fit_only_apart_leave_the_worker_serving(system):
    system.set(policy="personal", arms="a b", partitions=2, model_memory=64)
    worker = system.start("worker").ready()
    worker.send_signal(signal.SIGSTOP)  # so that both come in one fetch
    system.send("contexts", {"id": "arms", "user": "u0", "eligible": [*range(1000)]})
    system.send(
        "contexts", {"id": "columns", "user": "di", "features": {f"x{n}": 1 for n in range(384)}}
    )
    worker.send_signal(signal.SIGCONT)
    system.covered()
    worker.terminate()
    assert worker.wait(60) == 0, worker.said()
    system.start("worker").ready()
    system.send("contexts", {"id": "plain", "user": "di"})
    system.drained(open_decisions=2)
    assert [rejection["field"] for rejection in system.events("rejected")] == ["memory"]
    assert system.run("audit").returncode == 0


def test_a_worker_that_is_far_behind_is_not_ready_and_sheds_what_callers_gave_up(system):
    system.set(policy="linucb", arms=" ".join(map(str, range(2000))), partitions=1, api_key="")
    worker, gateway = system.start("worker"), system.start("gateway")
    worker.ready()
    gateway.ready()
    slow, ids = {"features": {f"x{n}": 0.5 for n in range(48)}}, iter(range(50_000))
    is_behind = False
    while not is_behind:  # send faster than it decides, and once more after it has fallen behind
        is_behind = not worker.is_ready()
        system.send("contexts", *({"id": next(ids)} | slow for _ in range(1000)))
    assert decide(gateway, id="impatient", user="ann").body["fallback"]
    replayed = next(ids)
    system.covered(timeout=600)
    eventually(worker.is_ready)
    assert len(system.records("decisions")) == replayed
    assert [rejection["field"] for rejection in system.events("rejected")] == ["deadline"]
    assert system.run("audit").returncode == 0
