"""`model save` and `model load` on real Kafka."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import count
from threading import Event

import pytest

from benchmarks.system import eventually
from evenhand import InvalidInput, Recommender
from evenhand.streams.kafka import connections
from tests.operations.shop import command
from tests.system import System

LIKES = {"Angers": "tea", "Brest": "jam"}
USERS = {f"user-{number}": [*LIKES][number % 2] for number in range(40)}


def visit(id, user, city, pays):
    """Return a context and its reward. Pinning the arm makes the lesson certain."""
    arm, reward = pays
    context = {"id": id, "user": user, "features": {"city": city}, "pinned": [arm]}
    return context, {"id": id, "user": user, "reward": reward}


def teach(system, visits):
    contexts, rewards = zip(*visits, strict=True)
    system.send("rewards", *rewards)
    system.send("contexts", *contexts)


def choices(system, name):
    """Return what a stranger from each city is shown. They are cancelled, and teach nothing."""
    events = [
        {"id": f"{name}-{city}-{number}", "user": f"{name}-{number}", "features": {"city": city}}
        for city in LIKES
        for number in range(12)  # some in every partition
    ]
    system.send("contexts", *events)
    system.send("rewards", *({"id": e["id"], "user": e["user"], "type": "cancel"} for e in events))
    system.covered()
    decisions = (each for each in system.events("decisions") if each["id"].startswith(name))
    return {(each["features"]["city"], *each["arms"]) for each in decisions}


@contextmanager
def live_traffic(system):
    """Send visits without pause. Yield their ids, which are complete afterwards."""
    ids, stop = [], Event()

    def send():
        with closing(connections.producer(system.settings)) as producer:
            for number in count():
                user = [*USERS][number % len(USERS)]
                events = visit(f"live-{number}", user, USERS[user], (LIKES[USERS[user]], 1))
                for topic, event in zip(("contexts", "rewards"), events, strict=True):
                    value = json.dumps(event).encode()
                    producer.send(getattr(system.topics, topic), value, user.encode()).get(30)
                ids.append(f"live-{number}")
                if stop.wait(0.02):
                    return

    with ThreadPoolExecutor() as pool:
        sending = pool.submit(send)
        try:
            yield ids
        finally:
            stop.set()
        sending.result()


def audit(system):
    return json.loads(command(system, "audit", "--json").stdout)


def test_a_load_undoes_a_flood_under_live_traffic_though_a_worker_is_killed(system, tmp_path):
    system.set(policy="personal", arms="tea,jam,spam", partitions=4, session_timeout=2, wait=600)
    workers = [system.start("worker") for _ in range(2)]
    for worker in workers:
        worker.ready()
    lessons = [(user, arm) for user in USERS for arm in ("tea", "jam", "spam")] * 3
    teach(
        system,
        [
            visit(f"usual-{n}", user, USERS[user], (arm, 0.6 * (arm == LIKES[USERS[user]])))
            for n, (user, arm) in enumerate(lessons)
        ],
    )
    system.drained()
    assert choices(system, "before") == set(LIKES.items())
    assert "3 arms and 52 users" in command(system, "model", "save", tmp_path / "good").stdout
    offline = Recommender.load(tmp_path / "good")
    assert offline.decide("user-1", {"city": "Brest"}).arms == ["jam"]

    command(system, "forget", "--user", "user-0")
    flood = [visit("flood", f"bot-{n}", [*LIKES][n % 2], ("spam", 1)) for n in range(1500)]
    teach(system, flood)
    system.drained()
    assert choices(system, "flooded") == {(city, "spam") for city in LIKES}

    with live_traffic(system) as ids, system.share_reader() as share_reader:
        loading = system.start("model", "load", tmp_path / "good")
        while not share_reader.catalogue.loads:
            assert loading.poll() is None, loading.said()
            share_reader.update(0.01)
        owner = share_reader.shares.complete()[0].config.owner
        next(each for each in workers if owner.endswith(f"-{each.pid}")).kill()
        assert loading.wait() == 0, loading.said()
        sent = len(ids)
        eventually(lambda: len(ids) > sent + 10)
    system.drained()
    assert choices(system, "after") == set(LIKES.items())
    assert {each["id"] for each in system.events("decisions")} >= set(ids)
    report = audit(system)
    assert (report["verdict"], report["findings"]) == ("agrees", [])
    assert report["policies"]["personal"]["rounds"] == len(lessons) + len(flood) + len(ids)
    for user, remembered in (("user-0", 0), ("user-1", 3)):
        explained = json.loads(command(system, "explain", "--user", user, "--json").stdout)
        plays = {arm["arm"]: arm["plays"] for arm in explained["policies"]["personal"]["arms"]}
        assert plays["spam"] == remembered


@pytest.fixture(scope="module")
def shop(broker, tmp_path_factory):
    with System(broker, tmp_path_factory.mktemp("shop")) as system:
        system.set(
            policy="main=linucb other=collaborative:weight=0", arms="oil,jam,gone", partitions=3
        )
        system.start("worker").ready()
        system.send("contexts", {"id": "first", "features": {"age": 3, "city": "Brest"}})
        system.send("rewards", {"id": "first", "reward": 1})
        command(system, "arms", "delete", "gone")
        system.drained()
        yield system


def test_a_model_trained_offline_serves_and_comes_back_as_it_went(shop, tmp_path):
    offline = Recommender("linucb", {"tea": {"price": 3}, "gone": {}, "jam": {}}, seed=0)
    for user, city in [*USERS.items()] * 5:
        decision = offline.decide(user, {"city": city}, slots=2)
        offline.reward(decision.id, {arm: arm == LIKES[city] for arm in decision.arms})
    offline.decide("left open", {"city": "Brest"})
    offline.save(tmp_path / "offline")
    said = command(shop, "model", "load", tmp_path / "offline", "--policy", "main").stdout
    assert "Added 1 arm" in said and "Left out 1 arm" in said and "lacks 1 arm" in said

    command(shop, "model", "save", tmp_path / "online", "--policy", "main")
    online = Recommender.load(tmp_path / "online")
    for city in LIKES:
        ours, theirs = (each.scores(None, {"city": city}) for each in (online, offline))
        assert ours.keys() == {"oil", "jam", "tea"}
        assert [ours["tea"], ours["jam"]] == pytest.approx([theirs["tea"], theirs["jam"]])
    assert online.decide("user-0", where={"price": 3}, max_shows=1).arms == []
    shop.send("contexts", {"id": "next", "user": "user-1", "features": {"city": "Brest"}})
    shop.send("rewards", {"id": "next", "user": "user-1", "reward": 1})
    shop.drained()
    report = audit(shop)
    assert report["verdict"] == "agrees" and report["policies"]["main"]["sums_checked"]


def test_a_history_imported_offline_reaches_the_workers_with_its_model(shop, tmp_path):
    offline = Recommender("other=collaborative", ["oil", "jam"], seed=0)
    offline.import_interactions([(f"buyer-{n}", "oil" if n % 3 else "jam") for n in range(40)])
    offline.save(tmp_path / "offline")
    command(shop, "model", "load", tmp_path / "offline")
    command(shop, "model", "save", tmp_path / "online", "--policy", "other")
    online = Recommender.load(tmp_path / "online")
    for user in ("buyer-0", "buyer-1", None):
        theirs = offline.scores(user)
        assert {arm: online.scores(user)[arm] for arm in theirs} == pytest.approx(theirs)
    shop.send("contexts", {"id": "more", "user": "buyer-1", "eligible": ["oil"], "max_shows": 1})
    shop.drained()
    assert [each["arms"] for each in shop.events("decisions") if each["id"] == "more"] == [[]]
    assert audit(shop)["verdict"] == "agrees"


@pytest.mark.parametrize(
    ("options", "label", "problem"),
    [
        ({"policy": "linucb"}, [], "say which policy with --policy: main, other"),
        ({"policy": "linucb"}, ["--policy", "mian"], "did you mean 'main'"),
        ({"policy": "main=random"}, [], "learned with policy=random, but 'main' has policy=linucb"),
        ({"policy": "main=linucb:intercept=false"}, [], "intercept=False"),
        ({"policy": "main=linucb", "reward_range": (0, 5)}, [], r"reward_range=\[0.0, 5.0\]"),
    ],
)
def test_a_file_that_does_not_fit_changes_nothing(shop, tmp_path, options, label, problem):
    Recommender(arms=["unwanted"], **options).save(tmp_path / "model")
    changes = len(shop.records("catalogue"))
    with pytest.raises(InvalidInput, match=problem):
        command(shop, "model", "load", tmp_path / "model", *label)
    assert len(shop.records("catalogue")) == changes


def test_a_path_that_cannot_be_used_is_named(shop, tmp_path):
    with pytest.raises(InvalidInput, match=r"cannot read .*absent: No such file"):
        command(shop, "model", "load", tmp_path / "absent")
    with pytest.raises(InvalidInput, match="there is no folder"):
        command(shop, "model", "save", tmp_path / "absent" / "model")
