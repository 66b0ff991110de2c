"""`Client` with a real worker."""

import asyncio
import inspect
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from evenhand import Client, InvalidInput, Recommender
from tests.system import System


@pytest.fixture(scope="module")
def shop(broker, tmp_path_factory):
    with System(broker, tmp_path_factory.mktemp("shop")) as system:
        system.set(policy="linucb", arms="tea coffee juice", partitions=2, max_columns=32, wait=5)
        system.start("worker").ready()
        system.covered()  # its wait is published
        yield system


@pytest.fixture(scope="module")
def client(shop):
    with Client(shop.broker, shop.name, timeout=60) as client:
        yield client


def test_it_takes_what_a_recommender_takes():
    for verb in ("decide", "reward", "add_arms", "retire_arms", "delete_arms", "forget"):
        theirs, ours = (
            inspect.signature(getattr(c, verb)).parameters for c in (Recommender, Client)
        )
        shape = [(p.name, p.kind, p.default) for p in ours.values()][: len(theirs)]
        assert shape == [(p.name, p.kind, p.default) for p in theirs.values()]


def test_it_loads_neither_numba_nor_faust():
    code = "import sys; from evenhand import Client; print({'numba', 'faust'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_the_system_learns_from_it(client):
    hits = []
    for _ in range(50):
        decision = client.decide("fan", {"likes": ["jazz"]}, eligible=["gig", "museum", "zoo"])
        hits.append(decision.arms == ["gig"])
        assert client.reward(decision.id, hits[-1])
    assert sum(hits[-20:]) >= 16  # it still explores now and then; chance gives 7
    assert not client.reward(decision.id, 1)


def test_threads_share_one_and_each_gets_its_own_answer(client):
    def ask(n):
        try:
            return client.decide(n, {"size": np.float32(1e9 * (n % 2))}, eligible=[n]).arms
        except InvalidInput as error:
            return error.field

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(ask, range(16))) == [
            "features" if n % 2 else [f"{n}"] for n in range(16)
        ]


def test_it_goes_by_the_workers_wait_and_range_and_not_its_own(shop):
    with Client(shop.broker, shop.name, wait=1000, reward_range=[0, 10]) as client:
        with pytest.raises(InvalidInput, match="last 5 seconds"):
            client.reward("nobody's", 1)
        with pytest.raises(InvalidInput, match=r"\[0, 1\]"):
            client.reward(client.decide().id, 10)


@pytest.mark.parametrize(
    "bad", [{"features": {"x": np.inf}}, {"features": {"x": object()}}, {"slots": 1.5}, {"id": ""}]
)
def test_what_cannot_be_sent_is_refused_by_name(client, bad):
    with pytest.raises(InvalidInput, match=next(iter(bad))):
        client.decide(**bad)


def test_it_takes_values_from_a_data_frame_or_a_database(shop, client):
    id, gone = uuid.uuid4(), dict.fromkeys(["time", "exclude", "max_shows", "skip_rewarded"], pd.NA)
    row = pd.Series(
        {"age": np.nan, "paid": Decimal("0.5"), "likes": {"b", "a"}, "by": {id: pd.NaT}}
    )
    decision = client.decide(np.nan, row, id=id, eligible={Decimal(7), 8.0}, slots=2, **gone)
    assert (decision.id, decision.user, sorted(decision.arms)) == (str(id), None, ["7", "8"])
    assert client.reward(id, {7.0: Decimal(1), 8: pd.NA}, user=pd.NA, arm=np.nan, event=pd.NA)
    [sent] = [event for event in shop.events("contexts") if event["id"] == str(id)]
    expected = {"age": None, "paid": 0.5, "likes": ["a", "b"], "by": {str(id): None}}
    assert sent["features"] == expected
    assert {"id": str(id), "rewards": {"7": 1}} in shop.events("rewards")


def test_a_wrong_name_and_a_closed_client_say_so(shop):
    with pytest.raises(InvalidInput, match="no worker has ever served"):
        Client(shop.broker, "mistyped", patience=0.1)
    with Client(shop.broker, shop.name) as client:
        pass
    with pytest.raises(RuntimeError, match="closed"):
        client.decide()


def test_every_round_of_eight_threads_is_counted_once(client, shop):
    def play(n):
        decision = client.decide(f"u{n % 13}", id=f"round-{n}")
        assert (decision.id, decision.user) == (f"round-{n}", f"u{n % 13}")
        assert client.reward(decision.id, int(n % 4 == 0))
        return decision.id, decision.arms

    before = shop.drained().policy_measures()["linucb"].lifetime
    with ThreadPoolExecutor(8) as pool:
        shown = list(pool.map(play, range(400)))
    after = shop.drained().policy_measures()["linucb"].lifetime
    assert (after.rounds - before.rounds, after.reward - before.reward) == (400, 100)
    logged = [(e["id"], e["arms"]) for e in shop.events("decisions") if "round-" in e["id"]]
    assert sorted(logged) == sorted(shown)


def test_it_works_inside_the_callers_own_event_loop(shop):
    async def handler():
        loop = asyncio.get_running_loop()
        with Client(shop.broker, shop.name, timeout=60) as client:
            assert client.reward(client.decide("ann").id, 1)
        assert asyncio.all_tasks(loop) == {asyncio.current_task()}

    asyncio.run(handler())
