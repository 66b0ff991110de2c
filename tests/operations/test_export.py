"""Exports under rules and lifetimes, from real workers on the in-memory log."""

import asyncio
import json
from contextlib import nullcontext

import numpy as np
import polars as pl
import pytest

from evenhand import InvalidInput, read_log
from evenhand.bandits.policies.spec import parse_specs
from evenhand.experiments.evaluation import evaluate
from evenhand.operations import export as exporting
from evenhand.replay.logs import load_log, open_log
from evenhand.streams.settings import Settings
from tests.agents.worker.memory_log import MemoryArchive, MemoryLog, MemoryWorker

STOCK = {
    "boots": {"shelf": "shoes", "price": 80},
    "clogs": {"shelf": "shoes", "price": 0},
    "tote": {"shelf": "bags", "price": 120},
    "cap": {"shelf": ["hats", "sale"]},
    "gift": {},
}
USERS = ["u0", "di"]  # by partition, of two


class Site:
    """A name with one worker for each partition."""

    def __init__(self, monkeypatch, folder, partitions=1, **settings):
        self.log, self.folder = MemoryLog(monkeypatch, partitions=partitions), folder
        self.settings = Settings(name="t", **{"policy": ("random",), "wait": 10} | settings)
        archive = MemoryArchive(self.log, self.settings)
        monkeypatch.setattr(exporting, "open_topics", lambda *_, **__: nullcontext(archive))

    def run(self, traffic):
        async def whole():
            numbers = range(self.log.partitions)
            self.workers = [
                await MemoryWorker(self.log, self.settings, [n]).start() for n in numbers
            ]
            await traffic()
            await self.step()
            self.log.time += 60_000
            await self.step()
            for worker in self.workers:
                await worker.save()

        asyncio.run(whole())

    async def step(self):
        for worker in self.workers:
            await worker.merge()
            await worker.drain()
        self.log.time += 1

    async def change(self, type, arms, **fields):
        self.log.send("rewards", partition=0, type=type, arms=arms, **fields)
        await self.step()

    async def ask(self, id, user="u0", **fields):
        self.log.send("contexts", id=id, user=user, **fields)
        await self.step()

    def export(self, name, compact=False):
        exporting.export(self.settings, self.folder / name, compact=compact)
        return self.folder / name

    def rounds(self):
        """Return the rounds by id, once the compact export has been found to give the same."""
        plain, compact = self.export("plain.jsonl"), self.export("compact.jsonl", compact=True)
        rounds = load_log(plain).rounds
        assert load_log(compact).rounds == rounds and read_log(compact) == read_log(plain)
        return {round_.id: round_ for round_ in rounds}

    def listing_their_arms(self):
        lines = map(json.loads, (self.folder / "compact.jsonl").read_text().splitlines())
        return [line["id"] for line in lines if "eligible" in line]


@pytest.fixture
def new_site(monkeypatch, tmp_path):
    return lambda *partitions, **settings: Site(monkeypatch, tmp_path, *partitions, **settings)


def test_eligible_is_what_the_rules_left_to_the_policy(new_site):
    requests = {
        "all": ({}, [*STOCK]),
        "shelf": ({"where": {"shelf": ["shoes", "sale"]}}, ["boots", "clogs", "cap"]),
        "free": ({"where": {"price": {"max": 0}}}, ["clogs"]),
        "not": ({"where": {"price": {"not": {"min": 80}}}}, ["clogs", "cap", "gift"]),
        "exclude": ({"exclude": ["tote", "unknown"]}, ["boots", "clogs", "cap", "gift"]),
        "own": ({"eligible": ["tote", "cap", "boots"], "exclude": ["cap"]}, ["tote", "boots"]),
        "pinned": (
            {"pinned": ["tote"], "where": {"shelf": "shoes"}, "slots": 2},
            ["boots", "clogs"],
        ),
        "only pinned": ({"pinned": ["cap"], "where": {"shelf": "none"}}, []),
    }

    async def traffic():
        await site.change("add_arms", STOCK)
        for id, (fields, _) in requests.items():
            await site.ask(id, **fields)
        await site.ask("empty", where={"shelf": "none"})

    (site := new_site()).run(traffic)
    rounds = site.rounds()
    assert {id: each.eligible for id, each in rounds.items()} == {
        id: eligible for id, (_, eligible) in requests.items()
    }
    pins = {id: each.pinned for id, each in rounds.items() if each.pinned}
    assert pins == {"pinned": ["tote"], "only pinned": ["cap"]}
    assert rounds["pinned"].arm_features.keys() == {"boots", "clogs", "tote"}
    assert site.listing_their_arms() == ["own"]
    assert (site.folder / "plain.jsonl").read_text().count('"pinned":[') == 2
    parquet = site.export("log.parquet")
    assert load_log(parquet).rounds == [*rounds.values()]
    assert pl.read_parquet(parquet)["pinned"].count() == 2
    dsjson = load_log(site.export("log.dsjson")).rounds
    assert [(r.eligible, r.pinned) for r in dsjson] == [
        (r.eligible, r.pinned) for r in rounds.values()
    ]


def test_a_lagging_partition_is_exported_with_the_catalogue_that_it_had(new_site):
    async def traffic():
        ahead, behind = site.workers
        await site.change("add_arms", ["a", "b"])
        behind.kill()  # it serves on, but follows the catalogue no longer
        for number, (type, arm) in enumerate([("delete_arms", "a"), ("add_arms", "c")]):
            site.log.send("rewards", partition=0, type=type, arms=[arm])
            await ahead.drain()
            for worker, user in zip(site.workers, USERS, strict=True):
                site.log.time += 1
                site.log.send("contexts", id=f"{user}-{number}", user=user)
                await worker.drain()
        behind.merge = lambda: asyncio.sleep(0)

    (site := new_site(2)).run(traffic)
    assert [(id, each.eligible) for id, each in site.rounds().items()] == [
        ("u0-0", ["b"]),
        ("di-0", ["a", "b"]),
        ("u0-1", ["c", "b"]),
        ("di-1", ["a", "b"]),
    ]
    assert not site.listing_their_arms()


def test_under_churn_and_rules_a_uniform_propensity_is_one_over_the_candidates(new_site):
    random, live = np.random.default_rng(0), []

    async def traffic():
        for hour in range(60):
            now = 3600.0 * hour
            new = {f"{hour}-{n}": {"kind": int(random.integers(3))} for n in range(4)}
            await site.change(
                "add_arms", new, published=now + 600 * bool(hour), expires=now + 30_000
            )
            live[:] = [*live, *new][-24:]
            if hour % 3 == 2:
                type = "retire_arms" if hour % 2 else "delete_arms"
                await site.change(type, [live.pop(random.integers(len(live)))])
            for n in range(8):
                choices = {
                    "where": {"kind": {"not": int(random.integers(3))}},
                    "exclude": random.choice(live, 2).tolist(),
                    "pinned": random.choice(live, 1).tolist(),
                    "eligible": [*random.choice(live, 9).tolist(), "0-0"],
                    "max_shows": 1,
                }
                rules = {name: rule for name, rule in choices.items() if random.random() < 0.3}
                fields = {"time": now + 150 * n, "slots": 2, "min_slots": 0}
                await site.ask(f"{hour}/{n}", USERS[n % 2], **fields, **rules)
                own_lists.extend([f"{hour}/{n}"] * ("eligible" in rules))

    own_lists = []
    (site := new_site(2, max_arms=48)).run(traffic)
    rounds = site.rounds()
    assert len(rounds) > 400 and set(site.listing_their_arms()) <= set(own_lists)
    for each in rounds.values():
        chosen = each.propensities[len(each.pinned) :]
        assert chosen == pytest.approx([1 / (len(each.eligible) - n) for n in range(len(chosen))])


def test_ips_recovers_a_known_value_from_a_log_made_under_rules(new_site):
    """The logger favours what pays. Uniform choice earns the mean of each round's candidates."""
    pays = {"boots": 0.9, "clogs": 0.1, "tote": 0.6, "cap": 0.0, "gift": 1.0}
    kinds = [
        ({"where": {"shelf": "shoes"}}, 0.5),
        ({"exclude": ["gift", "boots", "tote"]}, 0.05),
        ({"where": {"shelf": {"not": "shoes"}}, "exclude": ["gift"]}, 0.3),
        ({"pinned": ["gift"]}, None),
    ]
    random = np.random.default_rng(0)

    async def traffic():
        await site.change("add_arms", STOCK)
        for batch in range(40):
            for n in range(100):
                site.log.send("contexts", id=f"{batch}/{n}", **kinds[n % 4][0])
            await site.step()
            for record in site.log.records["t.decisions", 0][-100:]:
                decision = json.loads(record.value)
                reward = int(random.random() < pays[decision["arms"][0]])
                site.log.send("rewards", id=decision["id"], reward=reward)

    (site := new_site(policy=("linucb:explore=0.4",), seed=0)).run(traffic)
    plain, compact = (
        evaluate(open_log(site.export(f"{compact}.jsonl", compact)), parse_specs(["random"]))
        for compact in (False, True)
    )
    truth, policy = (0.5 + 0.05 + 0.3) / 3, compact.policies["random"]
    assert compact == plain and compact.rounds == 3000 and not policy.doubts
    assert "Left out 1,000 rounds in which a rule pinned the top slot" in compact.notes[0]
    for estimate in (policy.ips, policy.snips, policy.doubly_robust):
        assert estimate.value == pytest.approx(truth, abs=0.03)  # four standard errors
    assert compact.logged.low > truth + 0.1


def test_the_compact_export_of_thousands_of_arms_is_small(new_site):
    async def traffic():
        await site.change("add_arms", [f"item-{number}" for number in range(3000)])
        for number in range(5833):
            site.log.send("contexts", id=f"e{number}", user=f"u{number % 900}", features={"a": 1})

    (site := new_site()).run(traffic)
    path = site.export("log.jsonl", compact=True)
    rounds = load_log(path).rounds
    assert len(rounds) == 5833 and all(len(each.eligible) == 3000 for each in rounds)
    assert path.stat().st_size < 5_000_000


def test_only_json_lines_can_be_compact(new_site):
    with pytest.raises(InvalidInput, match=r"compact log is JSON Lines; end the name .* \.jsonl"):
        new_site().export("log.parquet", compact=True)
