"""Interactions over HTTP, through a `Client`, and from a file."""

import pytest

from evenhand import InvalidInput
from tests.agents.gateway.callers import decide, post, reward
from tests.operations.shop import command

ARMS = ["pen", "ink", "pad"]


@pytest.fixture(scope="module")
def stationer(store):
    store.client.add_arms(ARMS)
    yield store
    store.client.delete_arms(ARMS)


def unseen(system, user):
    context = {"id": "unseen", "user": user, "eligible": ARMS, "slots": 3, "max_shows": 1}
    return sorted(decide(system.gateway, **context).body["arms"])


def observe(system, headers=None, **body):
    return post(system.gateway, "/v1/interactions", body, headers)


def test_one_interaction_or_many_go_in_over_http(stationer):
    assert observe(stationer, user=1, arm="pen") == (202, {"accepted": 1, "skipped_arms": []})
    many = [{"user": user, "arm": arm} for user, arm in [(1, "ink"), (2, "quill"), (2, "pad")]]
    assert observe(stationer, interactions=many).body == {"accepted": 2, "skipped_arms": ["quill"]}
    stationer.covered()
    assert (unseen(stationer, 1), unseen(stationer, 2)) == (["pad"], ["ink", "pen"])


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ({"user": "u", "arm": "pens"}, "did you mean 'pen'"),
        ({"user": "u", "arms": "pen"}, "did you mean 'arm'"),
        ({"arm": "pen"}, "`user`"),
        ({"interactions": [{"user": "u", "arm": "pen"}, {"user": "u"}]}, "interactions[1]"),
    ],
)
def test_a_bad_request_is_refused_and_nothing_is_sent(stationer, body, problem):
    before = len(stationer.records("rewards"))
    status, answer = observe(stationer, **body)
    assert status == 400 and problem in answer["error"]["message"]
    assert len(stationer.records("rewards")) == before


def test_the_route_needs_the_key_and_the_reward_route_points_to_it(stationer):
    assert observe(stationer, {}, user="u", arm="pen").status == 401
    refusal = reward(stationer.gateway, type="interaction", user="u", arm="pen")
    assert "/v1/interactions" in refusal.body["error"]["message"]


def test_a_client_observes_and_imports(stationer, caplog):
    client = stationer.client
    client.observe("ann", "pen")
    with pytest.raises(InvalidInput, match="unknown arm 'quill'"):
        client.observe("ann", "quill")
    history = [(f"reader-{n}", arm) for n in range(30) for arm in (ARMS[n % 3], "quill")]
    assert client.import_interactions([*history, ("ann", "ink"), ("ann", "ink")]) == 31
    assert "Skipped 30 interactions" in caplog.text
    assert unseen(stationer, "ann") == ["pad"]  # at once, since an import waits for the workers
    assert stationer.covered().catalogue.factors.by_arm.keys() == set(ARMS)


def test_warm_start_takes_a_file_of_orders_and_says_what_it_did(stationer, tmp_path):
    orders = tmp_path / "orders.csv"
    orders.write_text("USER_ID,ITEM_ID,TIMESTAMP\nbob,pen,1\nbob,pen,2\nbob,quill,3\nbob,pad,4\n")
    with pytest.raises(InvalidInput, match="--interactions"):
        command(stationer, "warm-start", orders)
    done = command(stationer, "warm-start", orders, "--interactions")
    assert "stored 2 interactions" in done.stdout and "such as 'quill'" in done.stderr
    assert unseen(stationer, "bob") == ["ink"]
    with pytest.raises(InvalidInput, match="none of the arms"):
        command(stationer, "warm-start", orders, "--interactions", "--arm", "TIMESTAMP")
