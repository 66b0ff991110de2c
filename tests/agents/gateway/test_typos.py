"""An unknown field is accepted, and the answer, a metric and the log all say so."""

import re

from evenhand.streams.events import partition_of
from tests.agents.gateway.callers import decide, reward
from tests.support import eventually


def counted(system, topic, nearest):
    line = rf'^evenhand_unknown_fields_total{{.*nearest="{nearest}",topic="{topic}"}} (.+)'
    return sum(map(float, re.findall(line, system.worker.get("/metrics"), re.M)))


def test_a_typo_is_named_in_the_answer_counted_and_logged_once(shop):
    warning = "the unknown field 'elegible' is ignored; did you mean 'eligible'?"
    before = counted(shop, "contexts", "eligible"), counted(shop, "rewards", "event")
    # Neither a context that is forwarded nor one that waits for a new column is counted twice.
    away = 1 - partition_of(b"typo-0", 2)
    shop.send("contexts", {"id": "typo-0", "elegible": []}, partition=away)
    choice = decide(shop.first, id="typo-1", elegible=["tea"], features={"typo": 1}).body
    assert (choice["fallback"], choice["warnings"]) == (False, [warning])
    [said] = reward(shop.first, id="typo-1", reward=1, evnt="click").body["warnings"]
    assert "did you mean 'event'" in said
    shop.covered()
    eventually(lambda: counted(shop, "rewards", "event") == before[1] + 1)
    eventually(lambda: counted(shop, "contexts", "eligible") >= before[0] + 2)
    assert counted(shop, "contexts", "eligible") == before[0] + 2
    assert shop.worker.said().count(warning) == 1


def test_a_sound_event_has_no_warnings_and_a_refusal_names_the_typo(shop):
    assert "warnings" not in decide(shop.first, id="sound").body
    status, body = reward(shop.first, id="sound", rewrad=1)
    assert status == 400 and "did you mean 'reward'" in body["error"]["message"]
    assert "warnings" not in reward(shop.first, id="sound", reward=1).body


def test_endless_names_fill_neither_the_log_nor_the_metric(store):
    names = [f"own\n{n}" for n in range(600)]
    store.send("contexts", *({"id": name, "user": "u", name: 1, "slots": 0} for name in names))
    [worker] = eventually(lambda: [w for w in store.workers if "not logged" in w.said()])
    store.covered()
    assert worker.said().count("the unknown field 'own\\n") == 256
    assert worker.get("/metrics").count("evenhand_unknown_fields_total{") == 2
