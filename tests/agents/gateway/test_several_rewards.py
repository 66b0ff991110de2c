"""Several rewards for one decision. Only the workers were told how to add them up."""

import random
from itertools import permutations

import pytest

from evenhand import InvalidInput, Recommender
from tests.agents.gateway.callers import decide, post, reward

CLICK, DWELL, BUY = {"event": "click"}, {"event": "dwell", "reward": 0.25}, {"event": "buy"}
PERSONALIZER = "/personalizer/v1.0"


def earned(store):
    return store.drained().policy_measures()["random"].lifetime.reward


def test_click_dwell_and_purchase_delivered_twice_in_any_order_give_one_sum(store):
    before = earned(store)
    for n, order in enumerate(permutations([CLICK, DWELL, BUY])):
        id = store.client.decide(f"u{n}", eligible=["mug"]).id
        assert [store.client.reward(id, **event) for event in order] == [True] * 3
        assert [store.client.reward(id, **event, arm="mug") for event in order] == [False] * 3
        decide(store.gateway, id=f"sum-{n}", user=f"u{n}", eligible=["mug"])
        for event in (*order, *reversed(order)):
            assert reward(store.gateway, id=f"sum-{n}", **event).status == 202
    assert earned(store) - before == 12 * 0.875


def test_a_client_answers_each_reward_of_a_list_as_a_recommender_does(store):
    def answers(each, calls):
        id = each.decide(eligible=["mug", "jug"], slots=2).id
        return [each.reward(id, **call) for call in calls]

    recommender = Recommender("random", aggregate="sum", reward_events={"click": 0.1, "buy": 0.5})
    calls = [event | {"arm": arm} for event in (CLICK, BUY) for arm in ("mug", "jug")]
    calls += [{"reward": 0}, {"reward": {"mug": 1}}, {"reward": {}}, CLICK | {"reward": 0}]
    calls += [BUY | {"reward": {"mug": 0.5, "jug": 0.5}}]
    for seed in range(8):
        some = random.Random(seed).choices(calls, k=7)
        assert answers(store.client, some) == answers(recommender, some)


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        ({"event": "clik", "arm": "mug"}, "did you mean 'click'"),
        (CLICK, "by arm"),
        (CLICK | {"arm": "cup"}, "not shown"),
    ],
)
def test_a_bad_event_is_refused_and_not_written(store, bad, words):
    id = store.client.decide(eligible=["mug", "jug"], slots=2).id
    with pytest.raises(InvalidInput, match=words):
        store.client.reward(id, **bad)
    status, body = reward(store.gateway, id=id, **bad)
    assert status == 400 and words in body["error"]["message"]
    assert id not in {event.get("id") for event in store.events("rewards")}


def test_each_call_of_personalizers_route_counts(store):
    before = earned(store)
    id = post(store.gateway, f"{PERSONALIZER}/rank", {"actions": [{"id": "mug"}]}).body["eventId"]
    for _ in range(3):
        post(store.gateway, f"{PERSONALIZER}/events/{id}/reward", {"value": 0.25})
    assert earned(store) - before == 0.75


def test_personalizers_rewards_are_named_before_any_worker_has_run(system):
    gateway = system.start("gateway").ready()
    for _ in range(2):
        assert post(gateway, f"{PERSONALIZER}/events/e1/reward", {"value": 1}).status == 204
    assert len({event["event"] for event in system.events("rewards")}) == 2
