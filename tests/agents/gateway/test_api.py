import gzip
import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from evenhand.agents.gateway.keys import required_key
from evenhand.agents.gateway.middleware import MAX_IN_FLIGHT
from evenhand.bandits.errors import InvalidInput
from evenhand.streams.settings import Settings
from tests.agents.gateway.callers import KEY, decide, post, reward
from tests.support import eventually


def events_with(system, kind, id):
    return [event for event in system.events(kind) if event.get("id") == id]


def test_a_decision_is_the_one_in_the_log(shop):
    status, choice = decide(shop.first, id=1, user=7, slots=2, meta={"page": 3})
    [logged] = events_with(shop, "decisions", "1")
    assert status == 200
    assert choice.pop("fallback") is False
    assert choice == {name: logged[name] for name in choice}
    assert (choice["user"], len(choice["arms"]), choice["meta"]) == ("7", 2, {"page": 3})


def test_an_id_sent_many_times_at_once_through_two_gateways_has_one_decision(shop):
    def ask(gateway):
        return decide(gateway, id="again", user="u", eligible=[f"n{n}" for n in range(40)])

    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(ask, [shop.first, shop.second] * 8))
    [logged] = events_with(shop, "decisions", "again")
    assert replies == [replies[0]] * 16
    assert replies[0].body["arms"] == logged["arms"]


def test_a_reward_finds_its_user_through_the_other_gateway(shop):
    for n in range(20):
        decide(shop.first, id=f"far-{n}", user=f"u{n}")
        receipt = reward(shop.second, id=f"far-{n}", reward=1)
        assert receipt == (202, {"id": f"far-{n}", "user": f"u{n}"})
    assert events_with(shop, "rewards", "far-3") == [{"id": "far-3", "user": "u3", "reward": 1}]


def test_an_id_of_two_users_is_not_guessed(shop):
    decide(shop.first, id="both", user="ann")
    decide(shop.second, id="both", user="bob")
    status, body = reward(shop.first, id="both", reward=1)
    assert (status, body["error"]["field"]) == (409, "user")
    assert reward(shop.first, id="both", user="bob", reward=1).status == 202
    assert [event["user"] for event in events_with(shop, "rewards", "both")] == ["bob"]


def test_a_cancelled_id_gets_a_fallback_through_the_other_gateway(shop):
    context = {"id": "dropped", "user": "u", "eligible": ["juice", "tea"]}
    assert not decide(shop.first, **context).body["fallback"]
    assert reward(shop.first, id="dropped", type="cancel").status == 202
    choice = decide(shop.second, **context).body
    assert (choice["fallback"], choice["arms"], choice["policy"]) == (True, ["juice"], None)


@pytest.mark.parametrize(
    ("context", "field", "words"),
    [
        ({"user": "u"}, "id", "missing"),
        ({"id": "bad", "policy": "linubc"}, "policy", "did you mean 'linucb'"),
        ({"id": "bad", "features": {"born": 1e9}}, "features", "'born'"),
        ({"id": "bad", "features": {"age": float("nan")}}, "features", "NaN"),
        ({"id": "bad", "eligible": ["tea"], "slots": 2}, "slots", "1 eligible"),
        ({"id": "bad", "eligible": []}, "eligible", "at least one"),
    ],
)
def test_a_bad_context_is_refused_with_the_reason(shop, context, field, words):
    status, body = decide(shop.first, **context)
    assert (status, body["error"]["field"]) == (400, field)
    assert words in body["error"]["message"]


def test_a_refused_id_can_be_used_once_it_is_corrected(shop):
    assert decide(shop.first, id="mend", slots=0).status == 400
    assert decide(shop.first, id="mend").body["fallback"] is False


def test_a_bad_reward_is_refused_and_not_written(shop):
    decide(shop.first, id="list", user="u", eligible=["tea", "coffee"], slots=2)
    assert reward(shop.first, id="never", reward=1).status == 404
    for bad in ({"reward": 2}, {"reward": 1}, {"rewards": {"juice": 1}}, {}):
        assert reward(shop.first, id="list", **bad).status == 400
    assert reward(shop.first, id="list", rewards={"tea": 1}).status == 202
    assert len(events_with(shop, "rewards", "list")) == 1


def test_a_gateway_learns_the_wait_from_a_worker_that_started_with_it(shop):
    def message():
        return reward(shop.first, id="never", reward=1).body["error"]["message"]

    eventually(lambda: "last 5 seconds" in message(), timeout=30)


def test_the_key_is_needed_for_events_but_not_for_probes(shop):
    for key in ("", "Bearer", "Bearer wrong", "Bearer é", KEY):
        assert post(shop.first, "/v1/decide", {"id": "no"}, {"Authorization": key}).status == 401
    assert not events_with(shop, "contexts", "no")
    assert 'route="decide",status="401"} 5.0' in shop.first.get("/metrics")
    assert KEY not in shop.first.said()


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "shop.example"])
def test_beyond_loopback_a_key_is_required(host):
    assert required_key(Settings(host=host, api_key="key\n")) == b"key"
    for blank in (None, "", " "):
        with pytest.raises(InvalidInput, match="EVENHAND_API_KEY"):
            required_key(Settings(host=host, api_key=blank))


@pytest.mark.parametrize("host", ["127.0.0.1", "::1", "localhost"])
def test_on_loopback_a_key_is_optional(host):
    assert required_key(Settings(host=host)) == b""


def test_a_large_body_is_refused_however_it_is_sent(shop):
    large = json.dumps({"id": "large", "meta": "x" * 256 * 1024}).encode()
    zipped = {"Authorization": f"Bearer {KEY}", "Content-Encoding": "gzip"}
    assert post(shop.first, "/v1/decide", large).status == 413
    assert post(shop.first, "/v1/decide", iter([large])).status == 413  # in chunks
    assert post(shop.first, "/v1/decide", gzip.compress(large), zipped).status == 413
    assert decide(shop.first, id="large", meta="x" * 255 * 1024).status == 200


def test_a_body_that_cannot_be_read_is_refused(shop):
    for body in (b"", b"[]", b"\xff", b"[" * 100_000):
        for path in ("/v1/decide", "/v1/reward", "/personalizer/v1.0/rank"):
            assert post(shop.first, path, body).status == 400
    for depth in range(960, 1000):  # around the interpreter's own limit
        nested = b'{"a":' * depth + b"1" + b"}" * depth
        body = b'{"actions": [{"id": "tea"}], "contextFeatures": [%b]}' % nested
        assert post(shop.first, "/personalizer/v1.0/rank", body).status == 400


def test_a_full_gateway_refuses_and_then_recovers(shop):
    resource = pytest.importorskip("resource")
    if resource.getrlimit(resource.RLIMIT_NOFILE)[0] < 2 * MAX_IN_FLIGHT:
        pytest.skip("needs a higher `ulimit -n`")
    unfinished = (
        f"POST /v1/decide HTTP/1.1\r\nHost: shop\r\nAuthorization: Bearer {KEY}\r\n"
        "Content-Length: 9\r\n\r\n"
    )
    callers = []
    try:
        while len(callers) < MAX_IN_FLIGHT or decide(shop.second, id="full").status == 200:
            assert len(callers) < 2 * MAX_IN_FLIGHT - 200
            for _ in range(64):  # fewer than the listening socket's backlog
                callers.append(socket.create_connection(("127.0.0.1", shop.second.port)))
                callers[-1].sendall(unfinished.encode())
            shop.second.get("/healthz")
        assert decide(shop.second, id="full").status == 503
    finally:
        for caller in callers:
            caller.close()
    eventually(lambda: decide(shop.second, id="full").status == 200)


def test_schemathesis_finds_no_server_error_and_no_undocumented_answer(shop, tmp_path):
    checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
    command = ["run", f"{shop.first.url}/openapi.json", "--header", f"Authorization: Bearer {KEY}"]
    options = ["--checks", checks, "--max-examples", "15", "--seed", "0"]
    phases = ["--phases", "examples,coverage,fuzzing", "--suppress-health-check", "all"]
    done = subprocess.run(
        [sys.executable, "-m", "schemathesis.cli", *command, *options, *phases],
        capture_output=True,
        text=True,
        cwd=tmp_path,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Tested: 10" in done.stdout
    assert shop.worker.is_ready()
