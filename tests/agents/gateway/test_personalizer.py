"""Microsoft's own client, given only our address and key."""

import math
from urllib.parse import quote

import pytest
from azure.cognitiveservices.personalizer import PersonalizerClient
from azure.cognitiveservices.personalizer.models import (
    ErrorResponseException,
    RankableAction,
    RankRequest,
)
from msrest.authentication import CognitiveServicesCredentials
from msrest.exceptions import HttpOperationError

from evenhand.agents.gateway import personalizer
from evenhand.agents.gateway.service import Choice
from tests.agents.gateway.callers import KEY, outcomes, post

LIKED = {"morning": "toast", "noon": "salad", "evening": "soup"}
ACTIONS = [RankableAction(id=id, features=[{"hot": id != "salad"}]) for id in LIKED.values()]


@pytest.fixture
def client(shop):
    with PersonalizerClient(shop.first.url, CognitiveServicesCredentials(KEY)) as client:
        yield client


def test_it_ranks_rewards_and_learns(client, shop):
    hits = []
    for n, time in enumerate([*LIKED] * 40):
        features = [{"time": time}, {"user": {"id": f"guest{n % 7}", "member": True}}]
        ranked = client.rank(RankRequest(actions=ACTIONS, context_features=features))
        hits.append(ranked.reward_action_id == LIKED[time])
        client.events.reward(ranked.event_id, float(hits[-1]))
    assert sum(hits[-30:]) >= 27  # chance gives 10, and so does any one dish
    assert ranked.ranking[0].id == ranked.reward_action_id
    assert sum(action.probability for action in ranked.ranking) == pytest.approx(1)
    [logged] = [event for event in shop.events("decisions") if event["id"] == ranked.event_id]
    assert logged["user"] == "guest0"
    assert logged["features"] == {"context": [{"time": "evening"}, {"user": {"member": True}}]}


def test_a_deferred_event_teaches_only_once_it_is_activated(client, shop):
    def rounds_and_outcomes():
        share_reader = shop.drained()
        rounds = sum(m.stats.totals["linucb"][0][0] for m in share_reader.shares.complete())
        return rounds, outcomes(share_reader)

    rounds, before = rounds_and_outcomes()
    for id in ("{shown}/é 1", "unseen", "unseen-too"):
        client.rank(RankRequest(actions=ACTIONS, event_id=id, defer_activation=True))
        client.events.reward(id, 1.0)
    client.events.activate("{shown}/é 1")
    rounds_after, after = rounds_and_outcomes()
    assert rounds_after - rounds == 1
    assert after["cancelled"] - before.get("cancelled", 0) == 2


def test_excluded_actions_are_never_chosen(client):
    ranked = client.rank(RankRequest(actions=ACTIONS, excluded_actions=["toast", "salad"]))
    ranking = [(action.id, action.probability) for action in ranked.ranking]
    assert ranking == [("soup", 1), ("toast", 0), ("salad", 0)]


def test_a_reward_for_a_forgotten_event_is_taken_as_an_orphan(client, shop):
    client.events.reward("long-ago", 1.0)
    assert {"id": "long-ago", "reward": 1} in shop.events("rewards")


@pytest.mark.parametrize(
    "path", ["/personalizer/v1.1-preview.3/{}", "/personalizer/{}?api-version=2022-09-01-preview"]
)
def test_the_later_versions_have_the_same_routes(shop, path):
    body = {"actions": [{"id": "tea"}], "eventId": path, "deferActivation": True}
    assert post(shop.first, path.format("rank"), body).status == 201
    event = f"events/{quote(path, safe='')}"
    assert post(shop.first, path.format(f"{event}/reward"), {"value": 1}).status == 204
    assert post(shop.first, path.format(f"{event}/activate"), b"").status == 204
    assert len([each for each in shop.events("rewards") if each.get("id") == path]) == 2


def test_an_empty_event_id_is_given_one(client):
    ids = {client.rank(RankRequest(actions=ACTIONS, event_id="")).event_id for _ in range(2)}
    assert len(ids - {""}) == 2


def test_a_large_number_counts_as_its_logarithm(client, shop):
    house = RankableAction(id="house", features=[{"price": 2_500_000}])
    ranked = client.rank(RankRequest(actions=[house], context_features=[{"born": 1e9}]))
    [logged] = [event for event in shop.events("decisions") if event["id"] == ranked.event_id]
    assert logged["features"]["log(context.born)"] == pytest.approx(9 * math.log(10))


def test_errors_come_in_its_shape(client, shop):
    with pytest.raises(ErrorResponseException) as raised:
        client.rank(RankRequest(actions=ACTIONS, excluded_actions=[*LIKED.values()]))
    error = raised.value.error.error
    assert (error.code, error.target) == ("BadRequest", "excludedActions")
    assert "leaves no action" in error.message
    with pytest.raises(HttpOperationError) as raised:
        client.events.reward("any", -1.0)
    assert "[0, 1]" in raised.value.response.json()["error"]["message"]
    stranger = PersonalizerClient(shop.first.url, CognitiveServicesCredentials("wrong"))
    with pytest.raises(ErrorResponseException) as raised:
        stranger.rank(RankRequest(actions=ACTIONS))
    assert raised.value.response.status_code == 401


def test_a_row_that_the_rules_emptied_has_no_chosen_action():
    asked = personalizer.RankRequest([personalizer.Action("a")])
    ranked = personalizer.ranking_of(asked, Choice("e", "ann", "random", [], [], False))
    assert (ranked.reward_action_id, ranked.ranking[0].probability) == (None, 0)


def test_a_probability_that_is_not_known_is_not_invented():
    asked = personalizer.RankRequest([personalizer.Action("a"), personalizer.Action("b")])
    ranked = personalizer.ranking_of(asked, Choice("e", None, "thompson", ["b"], [None], False))
    assert [(a.id, a.probability) for a in ranked.ranking] == [("b", None), ("a", None)]
