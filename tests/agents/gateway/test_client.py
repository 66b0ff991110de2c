"""`Client` and the gateway agree about each other's decisions."""

import pytest

from evenhand import Client, InvalidInput
from tests.agents.gateway.callers import decide, reward


@pytest.fixture(scope="module")
def client(shop):
    with Client(shop.broker, shop.name, timeout=60) as client:
        yield client


def test_it_finds_what_another_process_decided_before_it_began(shop):
    choice = decide(shop.first, id="earlier", user="ann", eligible=["a", "b", "c"], slots=2).body
    with Client(shop.broker, shop.name) as late:
        assert late.decide("ann", id="earlier").arms == choice["arms"]
        with pytest.raises(InvalidInput, match="not shown"):
            late.reward("earlier", {"d": 1})
        assert late.reward("earlier", {choice["arms"][0]: 1})
    [sent] = [event for event in shop.events("rewards") if event.get("id") == "earlier"]
    assert sent["user"] == "ann"


def test_an_unknown_or_shared_id_is_refused(client, shop):
    with pytest.raises(InvalidInput, match="no decision"):
        client.reward("nobody's", 1)
    assert not client.reward("nobody's", 1, user="ann")
    client.decide("ann", id="ours")
    decide(shop.first, id="ours", user="bob")
    with pytest.raises(InvalidInput, match="give the user"):
        client.reward("ours", 1)
    assert client.reward("ours", 1, user="ann")


def test_activate_and_cancel_reach_the_log(client, shop):
    shown, unseen = (client.decide("ann", deferred=True) for _ in range(2))
    client.activate(shown.id)
    client.cancel(unseen.id)
    assert not client.reward(unseen.id, 1)
    sent = shop.events("rewards")
    assert {"id": shown.id, "user": "ann", "type": "activate"} in sent
    assert decide(shop.first, id=unseen.id, user="ann").body["fallback"]


def test_an_id_that_was_cancelled_elsewhere_is_refused(client, shop):
    decision = client.decide("ann")
    reward(shop.first, id=decision.id, type="cancel")
    with pytest.raises(InvalidInput, match="cancelled"):
        client.decide("ann", id=decision.id)
