"""The audit agrees with a sound worker, and each check fires when the log or the state is wrong."""

import asyncio
import json

import pytest
from msgspec.structs import replace

from evenhand.bandits.state.model import Model
from evenhand.bandits.state.partition import Partition
from evenhand.bandits.state.policy_partition import PolicyPartition
from evenhand.streams.settings import Settings
from tests.agents.worker.memory_log import MemoryLog, MemoryWorker

SETTINGS = Settings(
    name="t", policy=("linucb",), wait=10, seed=0, aggregate="sum", reward_events={"click": 0.25}
)
ARMS = [
    {"id": "boots", "features": {"shelf": "shoes", "price": 80}},
    {"id": "clogs", "features": {"shelf": "shoes", "price": 120}},
    {"id": "tote", "features": {"shelf": "bags"}},
    {"id": "old", "expires": 500},
    {"id": "soon", "published": 5000},
    {"id": "retired"},
    {"id": "deleted"},
]
BOOTS = {"eligible": ["boots"], "min_slots": 0}


class Shop:
    """One worker, which reads each event as it is sent. The time starts at 1,000 s."""

    def __init__(self, log, run):
        self.log, self._run = log, run
        self.worker = run(MemoryWorker(log, SETTINGS).start())
        self.tell(type="add_arms", arms=ARMS)
        self.tell(type="retire_arms", arms=["retired"])
        self.tell(type="delete_arms", arms=["deleted"])

    def ask(self, id, **fields):
        self._send("contexts", id=id, user="u", **fields)
        return self.log.events("decisions")[-1]["arms"]

    def tell(self, **event):
        self._send("rewards", user="u", **event)

    def audit(self):
        self.log.time += 20_000
        self._run(self.worker.drain())
        self._run(self.worker.save())
        return self.log.audit(SETTINGS)

    def findings(self, check):
        return [e for each in self.audit().findings if each.check == check for e in each.examples]

    def alter(self, topic, **fields):
        record = self.log.records[f"t.{topic}", 0][-1]
        record.value = json.dumps(json.loads(record.value) | fields).encode()

    def _send(self, kind, **event):
        self.log.time += 1
        self.log.send(kind, **event)
        self._run(self.worker.drain())


@pytest.fixture
def shop(monkeypatch):
    with asyncio.Runner() as runner:
        yield Shop(MemoryLog(monkeypatch), runner.run)


@pytest.mark.parametrize(
    ("context", "altered", "finding"),
    [
        ({}, {"arms": ["old"]}, "shows 'old', which had expired"),
        ({}, {"arms": ["soon"]}, "shows 'soon', which was not yet published"),
        ({}, {"arms": ["soon"], "rules": None}, "has a lifetime that was ignored"),
        ({}, {"arms": ["retired"]}, "which was retired"),
        ({}, {"arms": ["deleted"]}, "which the catalogue did not hold"),
        ({"eligible": ["boots"]}, {"arms": ["tote"]}, "which is not eligible"),
        ({"exclude": ["tote"], "pinned": ["tote"]}, {"arms": ["tote"]}, "which is excluded"),
        ({"where": {"shelf": "shoes"}}, {"arms": ["tote"]}, "whose 'shelf' does not match"),
        ({"where": {"price": {"max": 80}}}, {"arms": ["clogs"]}, "whose 'price' does not match"),
        ({"where": {"price": {"min": 1}}}, {"arms": ["tote"]}, "whose 'price' does not match"),
        ({"where": {"shelf": {"not": "bags"}}}, {"arms": ["tote"]}, "whose 'shelf' does not"),
        ({"pinned": ["old", "tote"]}, {"arms": ["boots"]}, "start with the pinned ['tote']"),
        ({"pinned": ["tote"]}, {"arms": [], "propensities": []}, "start with the pinned"),
        ({"pinned": ["tote"], **BOOTS}, {"propensities": [0.5]}, "propensity other than 1"),
        ({"slots": 2}, {"arms": ["tote", "tote"]}, "shows an arm twice"),
        ({"slots": 3, "min_slots": 2}, {"arms": ["tote"]}, "though min_slots is 2"),
        ({}, {"arms": ["tote", "boots"]}, "has 2 arms for 1 slots"),
        ({"exclude": ["tote"]}, {"rules": None}, "logs another exclude"),
        ({"max_shows": 1}, {"rules": {"max_shows": 2}}, "logs another max_shows"),
        ({"time": 900}, {"rules": {"time": 901}}, "logs another time"),
        ({"eligible": ["boots"]}, {"eligible": None}, "logs another eligible"),
    ],
)
def test_a_decision_that_breaks_a_rule_is_found(shop, context, altered, finding):
    shop.ask("e", **context)
    assert shop.audit().findings == []
    shop.alter("decisions", **altered)
    assert finding in "\n".join(shop.findings("rules"))


@pytest.mark.parametrize("rule", [{"max_shows": 1}, {"skip_rewarded": True}])
def test_an_arm_that_the_users_past_rules_out_is_found(shop, rule):
    shop.ask("first", **BOOTS)
    shop.tell(id="first", event="click")
    assert shop.ask("second", **BOOTS, **rule) == []
    report = shop.audit()
    assert (report.findings, report.decisions, report.empty_rows) == ([], 2, 1)
    assert report.outcomes == {"open": 0, "counted": 1, "defaulted": 0, "cancelled": 0}
    shop.alter("decisions", arms=["boots"], propensities=[1])
    [finding] = shop.findings("rules")
    assert next(iter(rule)) in finding


@pytest.mark.parametrize(
    "events",
    [
        [{"type": "cancel", "id": "first"}],
        [{"type": "forget"}],
        [{"type": "delete_arms", "arms": ["boots"]}, {"type": "add_arms", "arms": ["boots"]}],
    ],
)
def test_a_show_that_no_longer_counts_may_be_repeated(shop, events):
    shop.ask("first", **BOOTS)
    for event in events:
        shop.tell(**event)
    assert shop.ask("second", **BOOTS, max_shows=1) == ["boots"]
    assert shop.audit().findings == []


def test_a_decision_of_format_1_has_no_rules_and_its_show_was_not_counted(shop):
    shop.ask("old", eligible=["boots"])
    shop.worker.processor.partition.policies["linucb"].add_shows(0, [0], -1)
    shop.alter("decisions", catalogue=0, rules=None)
    shop.alter("contexts", exclude="a field of the caller's own")
    assert shop.ask("new", **BOOTS, max_shows=1) == ["boots"]
    assert shop.audit().findings == []


def test_a_show_that_the_state_did_not_give_back_is_found(shop, monkeypatch):
    monkeypatch.setattr(Partition, "count_shows", lambda *_: None)
    shop.ask("e", **BOOTS, deferred=True)
    assert shop.findings("shows") == [
        "'u' was shown 'boots' 0 times in the log, and 1 in the state"
    ]


@pytest.mark.parametrize(
    ("fault", "checks"),
    [
        (None, set()),
        ((Model, "clear_reused", lambda *_: None), {"model"}),
        ((PolicyPartition, "clear_reused", lambda *_: None), {"arms", "shows"}),
        ((PolicyPartition, "_current_picks", lambda _, round_: round_.picks), {"arms", "model"}),
    ],
)
def test_what_a_removed_arm_leaves_in_its_row_is_found(shop, monkeypatch, fault, checks):
    if fault:
        monkeypatch.setattr(*fault)
    shop.ask("settled", **BOOTS)
    shop.audit()
    shop.ask("open", **BOOTS)
    shop.tell(type="delete_arms", arms=["boots"])
    shop.tell(type="add_arms", arms=["boots"])
    shop.tell(id="open", reward=1)
    report = shop.audit()
    assert {finding.check for finding in report.findings} == checks
    assert (report.policies["linucb"].rounds, report.policies["linucb"].reward) == (2, 1)


def test_a_snapshot_is_judged_by_its_own_version_of_the_catalogue(shop):
    shop.ask("e", **BOOTS)
    shop.audit()
    shop.tell(type="delete_arms", arms=["boots"])
    shop.tell(type="add_arms", arms=["sandals"])
    report = shop.log.audit(SETTINGS)
    assert (report.findings, report.unread) == ([], 2)


def test_a_warm_start_is_checked_unless_two_arms_have_had_its_id(shop):
    def teach(row, arm):
        logged = {"log": "old", "row": row, "policies": ["linucb"], "arms": [arm]}
        shop.tell(type="logged", id=row, logged=logged, reward=1)

    teach(0, "boots")
    shop.tell(type="delete_arms", arms=["boots"])
    shop.tell(type="add_arms", arms=["boots"])
    teach(1, "tote")
    assert shop.audit().findings == []
    shop.alter("rewards", reward=0.5)
    assert shop.findings("model") == ["linucb, 'tote': the stored ridge.moment is not the log's"]


def test_each_event_is_in_the_sum_once(shop):
    shop.ask("e", **BOOTS)
    for event in [{"event": "click"}, {"event": "buy", "arm": "boots", "reward": 0.5}] * 2:
        shop.tell(id="e", **event)
    report = shop.audit()
    assert (report.findings, report.policies["linucb"].reward) == ([], 0.75)
    shop.alter("rewards", event="share", reward=0.125)
    assert "earned 0.875, and the state 1 that earned 0.75" in shop.findings("rounds")[0]


def test_a_change_of_arms_that_was_lost_is_found(shop):
    shop.tell(type="retire_arms", arms=["unheard of"])
    assert shop.audit().findings == []
    shop.log.records["t.rejected", 0].clear()
    [finding] = shop.findings("unanswered")
    assert "offset 3 of rewards was neither made nor rejected" in finding


def test_sums_that_a_half_life_has_faded_are_no_finding_even_once_it_is_unset(shop):
    fading, plain = (
        replace(SETTINGS, policy=(f"linucb={text}",)) for text in ("linucb:half_life=100", "linucb")
    )
    for settings, is_checked in (fading, False), (plain, True):
        shop.worker.kill()
        shop.worker = shop._run(MemoryWorker(shop.log, settings).start())
        for number in range(12):
            shop.ask(f"{is_checked}-{number}", **BOOTS)
            shop.tell(id=f"{is_checked}-{number}", event="click")
            shop.audit()
        report = shop.log.audit(settings)
        assert (report.findings, report.policies["linucb"].sums_checked) == ([], is_checked)
    assert shop.worker.replica.registry.models["linucb"].sums[0]["0.ridge.halvings"].any()
