"""What happens while no worker answers, and what is known afterwards."""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from evenhand import Client, InvalidInput, Recommender
from evenhand.agents.gateway.fallback import fallback_arms
from evenhand.streams.events import Context
from evenhand.streams.headers import TIMEOUT
from tests.agents.gateway.callers import decide, outcomes, post, reward
from tests.support import eventually


@contextmanager
def frozen(role):
    role.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        role.send_signal(signal.SIGCONT)


def rounds(share_reader):
    return sum(m.stats.totals["linucb"][0][0] for m in share_reader.shares.complete())


def fallbacks(share_reader):
    return sum(m.stats.requests.fallbacks for m in share_reader.shares.complete())


def test_nothing_is_learned_from_a_timeout_and_no_retry_gets_its_decision(shop):
    with Client(shop.broker, shop.name, timeout=1) as client:
        shown = decide(shop.first, id="shown", user="ann").body
        context = {"id": "unshown", "user": "ann", "eligible": [{"id": "juice"}, "tea"]}
        assert reward(shop.first, id="unshown", user="bob", reward=0).status == 202  # not ann's
        hasty = shop.start("gateway", env={"EVENHAND_DECISION_TIMEOUT": "0.3"}).ready()
        before = shop.drained()

        with frozen(shop.worker):
            # This gateway began after that decision, so it has it from the log alone.
            assert decide(hasty, id="shown", user="ann").body == shown
            assert reward(hasty, id="shown", reward=1).body["user"] == "ann"
            fallback = decide(hasty, **context)
            assert decide(shop.second, **context) == fallback
            assert decide(hasty, id="any", slots=2).body["arms"] == ["tea", "coffee"]
            assert decide(hasty, id="none", slots=0).status == 400
            rules = {"slots": 2, "exclude": ["tea"], "pinned": ["juice"]}
            assert decide(hasty, id="ruled", **rules).body["arms"] == ["juice", "coffee"]
            ranked = post(hasty, "/personalizer/v1.0/rank", {"actions": [{"id": "z"}, {"id": "a"}]})
            with pytest.raises(TimeoutError, match="cancelled"):
                client.decide("ann", id="impatient")
            # The worker may shed those. These copies have no deadline, so it must decide them.
            copies = [{"id": "impatient", "user": "ann"}, {"id": ranked.body["eventId"]}]
            shop.send("contexts", context, {"id": "any"}, {"id": "ruled"}, *copies)

        assert fallback.status == 200
        assert (fallback.body["fallback"], fallback.body["arms"]) == (True, ["juice"])
        assert (ranked.status, ranked.body["rewardActionId"]) == (201, "z")
        assert ranked.body["fallback"]
        assert reward(shop.first, id="unshown", reward=1).status == 202  # a click on the fallback
        after = shop.drained()
        assert fallbacks(after) - fallbacks(before) == 6  # "none" timed out too
        assert {"unshown", "impatient"} <= {event["id"] for event in shop.events("decisions")}
        assert rounds(after) == rounds(before)
        assert outcomes(after)["cancelled"] - outcomes(before).get("cancelled", 0) == 5
        for gateway in (hasty, shop.first, shop.second):
            assert decide(gateway, **context) == fallback
        with pytest.raises(InvalidInput, match="cancelled"):
            client.decide("ann", id="impatient")

    hasty.terminate()
    assert hasty.wait(60) == 0, hasty.said()


@pytest.fixture(scope="module")
def recommender():
    shelves = {"boots": "shoes", "tote": "bags", "clogs": "shoes", "old": "shoes", "gone": "shoes"}
    recommender = Recommender("random", {arm: {"shelf": shelf} for arm, shelf in shelves.items()})
    recommender.add_arms({"sale": {"shelf": "shoes"}}, published=100, expires=200)
    recommender.retire_arms(["old"])
    recommender.delete_arms(["gone"])
    return recommender


SHOES = {"where": {"shelf": "shoes"}}
GIVEN = [{"id": "new", "features": {"shelf": "shoes"}}, "bare", {"id": "boots", "features": {}}]


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ({"slots": 3} | SHOES, ["boots", "clogs"]),
        ({"slots": 3, "time": 150} | SHOES, ["boots", "clogs", "sale"]),
        ({"slots": 3, "min_slots": 3} | SHOES, []),
        ({"slots": 3, "min_slots": 3, "pinned": ["new"]} | SHOES, ["new", "boots", "clogs"]),
        ({"slots": 2, "pinned": ["old", "gone", "sale", "tote"]} | SHOES, ["tote", "boots"]),
        ({"pinned": ["tote"], "exclude": ["tote", "boots"]}, ["clogs"]),
        ({"slots": 2, "eligible": ["gone", "sale", "old", "clogs", 7, "tote"]}, ["clogs", "7"]),
        ({"slots": 3, "eligible": [*GIVEN, "tote", "clogs"]} | SHOES, ["new", "clogs"]),
        ({"eligible": ["new", "newer"], "exclude": ["new"]}, ["newer"]),
        ({"eligible": ["gone"], "min_slots": 0}, []),
    ],
)
def test_a_fallback_obeys_the_rules(recommender, asked, expected):
    catalogue = recommender._registry.catalogue
    before = catalogue.version
    assert fallback_arms(catalogue, Context("e", **asked)) == expected
    assert catalogue.version == before


@pytest.mark.parametrize(
    "asked", [{"eligible": ["gone"]}, {"slots": 4}, {"where": {"price": {"mx": 1}}}, {"time": "x"}]
)
def test_a_fallback_refuses_in_a_recommenders_words(recommender, asked):
    with pytest.raises(InvalidInput) as theirs:
        recommender.decide(**asked)
    with pytest.raises(InvalidInput) as ours:
        fallback_arms(recommender._registry.catalogue, Context("e", **asked))
    assert str(ours.value) == str(theirs.value)


def test_a_context_that_was_shed_gets_a_fallback_and_is_cancelled(system):
    system.set(partitions=1, decision_timeout=3)
    gateway = system.start("gateway").ready()
    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(decide, gateway, id="e1", eligible=["tea"])
        eventually(lambda: system.records("contexts"))
        [context] = system.records("contexts")
        place = {"topic": context.topic, "partition": 0, "offset": context.offset}
        reason = {"reason": "too late", "field": "deadline", "event": context.value.decode()}
        system.send("rejected", reason | place)
        status, choice = asking.result()
    assert (status, choice["fallback"]) == (200, True)
    assert 0 < int(dict(context.headers)[TIMEOUT]) <= 2100
    assert system.events("rewards") == [{"id": "e1", "type": "cancel"}]
