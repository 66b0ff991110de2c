"""What an in-memory log implies, in the plainest terms, and with no part of the audit.

It knows only the events that `test_arm_turnover` sends. Every arm that was ever added is its own
`Arm` object, so an id or a row that is used again cannot be mistaken for the same arm.
"""

import json
import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from types import SimpleNamespace

from evenhand.bandits.catalogue.catalogue import Catalogue
from evenhand.streams.state.catalogue_records import decode_change

WAIT_MS = 10_000
EVENTS = {"click": 0.25, "buy": 0.5}


@dataclass(eq=False)
class Arm:
    id: str
    row: int


class PlainModel:
    def __init__(self, log, settings):
        self.decisions = []
        self.versions = [{}]  # each maps the ids that were held to what was known of them
        self._log, self._settings = log, settings
        self._catalogue, self._arms = Catalogue(), {}
        self._contexts, self._feedback, self._read = {}, defaultdict(list), Counter()

    def update(self):
        """Read what is new in the log."""
        for record in self._new("catalogue", 0):
            self._apply(decode_change(record.value))
        for number in range(self._log.partitions):
            for record in self._new("contexts", number):
                self._contexts[number, record.offset] = json.loads(record.value)
            for record in self._new("rewards", number):
                event = json.loads(record.value) | {"at": record.timestamp, "offset": record.offset}
                self._feedback[event.get("user"), event.get("id")].append(event)
            for record in self._new("decisions", number):
                made = SimpleNamespace(**json.loads(record.value), at=record.timestamp)
                made.partition, made.context = number, self._contexts[number, made.offset]
                made.shown = [self.versions[made.catalogue][id].arm for id in made.arms]
                self.decisions.append(made)

    def arms_by_row(self, version):
        return {held.arm.row: held.arm for held in self.versions[version].values()}

    def signals(self, decision, kind):
        """Return the events of one kind that the decision took before it ended."""
        taken, is_first = defaultdict(list), self._settings.aggregate == "first"
        for event in self._feedback[decision.user, decision.id]:
            is_rewarded = is_first and taken["reward"]
            if is_rewarded and (taken["activate"] or not decision.context["deferred"]):
                break
            fits = event["type"] != "reward" or (event["arm"] in decision.arms and not is_rewarded)
            if fits and decision.time - WAIT_MS <= event["at"] <= decision.at + WAIT_MS:
                taken[event["type"]].append(event)
        return taken[kind]

    def given_back_at(self, decision):
        times = [event["at"] for event in self.signals(decision, "cancel")]
        if decision.context["deferred"] and not self.signals(decision, "activate"):
            times.append(decision.at + WAIT_MS)
        return min(times, default=math.inf)

    def earned(self, decision, arm):
        rewards = self.signals(decision, "reward")
        return sum(EVENTS[name] for name in {e["event"] for e in rewards if e["arm"] == arm.id})

    def forgets(self, user):
        return [event["at"] for event in self._feedback[user, None]]

    def check_rules(self, decision):
        context, held = decision.context, self.versions[decision.catalogue]
        live = [
            id
            for id, arm in held.items()
            if not arm.is_retired
            and arm.published <= decision.time / 1000 < arm.expires
            and id not in context.get("exclude", ())
        ]
        pinned = [id for id in context.get("pinned", ()) if id in live][: context["slots"]]
        shelf = context.get("where", {}).get("shelf")
        allowed = {
            id
            for id in set(live) - set(pinned)
            if id in context.get("eligible", live) and (not shelf or held[id].shelf == [shelf])
        }
        limit = context.get("max_shows", self._settings.max_shows)
        least = context.get("min_slots", 0)
        if not (limit or context.get("skip_rewarded")):
            length = min(context["slots"], len(pinned) + len(allowed))
            assert len(decision.arms) == (length if length >= least else 0), decision
        if decision.arms:
            assert least <= len(set(decision.arms)) == len(decision.arms) <= context["slots"]
            assert decision.arms[: len(pinned)] == pinned, decision
            assert decision.propensities[: len(pinned)] == [1] * len(pinned), decision
            assert allowed.issuperset(decision.arms[len(pinned) :]), decision
        for arm in decision.shown[len(pinned) :]:
            earlier = self._remembered_shows(decision, arm)
            assert len(earlier) < (limit or math.inf), f"shown again: {decision} after {earlier}"
            known = getattr(decision, "rewards_read", 0)
            for each in earlier if context.get("skip_rewarded") else ():
                rewards = [e for e in self.signals(each, "reward") if e["arm"] == arm.id]
                paid = [e for e in rewards if e["offset"] < known and e["at"] > each.at]
                assert not paid, f"rewarded before: {decision} after {paid}"

    def _remembered_shows(self, decision, arm):
        """Return the earlier decisions that showed this user this arm, and must still count."""
        forgot = max((at for at in self.forgets(decision.user) if at <= decision.at), default=-1)
        return [
            each
            for each in self.decisions
            if each.user == decision.user
            and arm in each.shown
            and each.offset < decision.offset
            and each.time > forgot
            and self.given_back_at(each) > decision.at
        ]

    def _new(self, kind, number):
        records, start = self._log.records[f"t.{kind}", number], self._read[kind, number]
        self._read[kind, number] = len(records)
        return records[start:]

    def _apply(self, change):
        table, removed = self._catalogue.arms, self._catalogue.plan(change).removed
        for id in removed if self._catalogue.apply(change) else ():
            del self._arms[id]
        self.versions.append({})
        for id, row in table.row_of.items():
            published, expires = table.lifetime(id)
            self.versions[-1][id] = SimpleNamespace(
                arm=self._arms.setdefault(id, Arm(id, row)),
                is_retired=id in table.retired,
                published=published or -math.inf,
                expires=expires or math.inf,
                shelf=table.attributes.get(id, {}).get("shelf"),
            )
