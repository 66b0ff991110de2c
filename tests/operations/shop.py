"""A small shop whose traffic has every kind of mess, for the commands to work on."""

from contextlib import contextmanager

from typer.testing import CliRunner

from evenhand.cli.main import app
from evenhand.streams.events import partition_of
from tests.system import System

POLICIES = ("linucb", "random", "personal")
ARMS = ("tea", "jam", "oil")
USERS = [f"user-{number:02}" for number in range(60)]
VISITS = 12
JOINED = 1_767_225_600  # too large for a feature. Only the worker is told to ignore it.
PLAIN_ROUNDS = len(USERS) * VISITS  # for each policy


def command(system, *arguments, **options):
    """Run a command in this process. Its InvalidInput or Failure is raised."""
    words = list(map(str, arguments))
    return CliRunner().invoke(app, words, env=system.env, catch_exceptions=False, **options)


def features_of(user):
    number = USERS.index(user)
    city = "Brest" if number < 15 else "Angers"
    return {"city": city, "age": 20 + number * 7 % 40, "joined": JOINED}


def reward_of(user, policy, visit):
    """Nothing pleases Brest. Elsewhere, `random` earns half as often as the others."""
    return int(features_of(user)["city"] != "Brest" and (policy != "random" or visit % 2 == 0))


@contextmanager
def open_shop(broker, folder):
    """Yield a system with one worker, once all of the shop's rounds have settled."""
    with System(broker, folder) as system:
        system.set(policy=" ".join(POLICIES), arms=",".join(ARMS), partitions=2, wait=5)
        system.set(model_memory=8, snapshot_interval=0.2)
        (rules := folder / "worker.toml").write_text('features.ignore = ["joined"]')
        system.start("worker", env={"EVENHAND_CONFIG": str(rules)}).ready()
        _send_plain(system)
        _send_mess(system)
        system.drained()
        yield system


def _send_plain(system):
    contexts, rewards = [], []
    for visit in range(VISITS):
        for user in USERS:
            for policy in POLICIES:
                event = {"id": f"{policy}-{visit}", "user": user}
                contexts.append(event | {"policy": policy, "features": features_of(user)})
                rewards.append(event | {"reward": reward_of(user, policy, visit)})
    # Rewards count even if they come first, so a slow machine cannot make them late.
    system.send("rewards", *rewards)
    system.send("contexts", *contexts)


def _send_mess(system):
    """Add to linucb 14 settled rounds that earn 9.75, and 2 that are dropped."""

    def event(id, **fields):
        return {"id": id, "user": "mess"} | fields

    def context(id, **fields):
        return event(id, policy="linucb", features={"age": 3.5, "likes": ["jazz"]}, **fields)

    lists = [f"list-{number}" for number in range(8)]
    logged = {"log": "old", "row": 0, "policies": ["linucb"], "arms": ["jam"], "features": {"a": 2}}
    row = {"id": "row", "user": "elder", "type": "logged", "reward": 1, "logged": logged}
    system.send(
        "rewards",
        event("twice", reward=0.25),
        event("twice", reward=1),
        event("range", reward=7),
        event("range", reward=0.5),
        event("cancelled", type="cancel"),
        event("activated", type="activate"),
        event("activated", reward=1),
        event("dormant", reward=1),
        event("orphan", reward=1),
        {"id": "anonymous", "reward": 1},
        *(event(id, reward=1) for id in lists),  # which does not fit a list
        *(event(id, rewards={"tea": 0.5, "oil": 0.75}) for id in lists),
        row,
        row,
        row | {"logged": logged | {"row": 1, "policies": ["nobody"]}},
        b"not json",
    )
    elsewhere = 1 - partition_of(b"mess", 2)
    system.send("rewards", event("misplaced", reward=1), partition=elsewhere)
    system.send("contexts", context("misplaced"), partition=elsewhere)
    system.send(
        "contexts",
        *map(context, ["twice", "twice", "range", "cancelled", "unrewarded"]),
        *(context(id, deferred=True) for id in ["activated", "dormant"]),
        *(context(id, slots=3) for id in lists),
        {"id": "anonymous", "policy": "linucb"},
        context("too long", slots=9),
    )
