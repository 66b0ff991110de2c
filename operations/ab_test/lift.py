"""What each policy of an A/B test earned a round, worked out from the log."""

import math
from array import array
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from evenhand.bandits.errors import InvalidInput, unknown
from evenhand.bandits.numeric.layout import Floats, Ints
from evenhand.operations.ab_comparison import PolicyComparison, RewardSample, compare
from evenhand.operations.audit.reference_join import Outcome, ReferenceJoin
from evenhand.operations.export import rewards_whole_since, settling_manifest
from evenhand.operations.topic_reader import open_topics
from evenhand.streams.settings import Settings

_RISK = 0.05  # of naming a winner that is none, over all the looks and all the policies


class EarningRounds(NamedTuple):
    """One entry for each settled round of a policy."""

    times: Floats  # Unix seconds
    units: Ints  # a number for the user, or one of its own for a round with none
    rewards: Floats  # of the whole row, in the caller's units

    def between(self, since: float, until: float) -> "EarningRounds":
        kept = (since <= self.times) & (self.times < until)
        return EarningRounds(self.times[kept], self.units[kept], self.rewards[kept])


class PolicyEarnings(msgspec.Struct):
    users: int  # a round with no user counts as one
    rounds: int
    reward: float
    reward_per_round: float | None


class Lift(msgspec.Struct):
    """Each policy against the first, over the rounds from `since` up to but not at `until`."""

    name: str
    since: float
    until: float
    looks: int
    level: float  # of each interval
    policies: dict[str, PolicyEarnings]
    comparisons: list[PolicyComparison]
    notes: list[str]


class SettledLog(NamedTuple):
    rounds: dict[str, EarningRounds]  # the baseline first
    whole_since: float  # retention may have deleted the rewards of earlier rounds
    settled_until: float  # the time of the first decision that is still open


def read_rounds(settings: Settings, labels: Sequence[str] = ()) -> SettledLog:
    """Read the rounds of the policies with these `labels`; by default, of those that serve."""
    columns: dict[str, array[float]] = defaultdict(lambda: array("d"))
    units: dict[object, int] = {}
    whole_since, settled_until = -math.inf, math.inf
    with open_topics(settings, strict=False) as topic_reader:
        manifests = [settling_manifest(topic_reader, n)[0] for n in range(topic_reader.partitions)]
        labels = _check_labels(labels or manifests[0].config.serving, manifests[0].config.policies)
        for number, manifest in enumerate(manifests):
            low, high = manifest.config.reward_range
            reference = ReferenceJoin(manifest, number, topic_reader.partitions)
            stop = topic_reader.span("decisions", number).stop  # none newer than the rewards
            reference.read_feedback(topic_reader.records("rewards", number))
            whole_since = max(whole_since, rewards_whole_since(topic_reader, number) / 1000)
            for entry in reference.entries(topic_reader.records("decisions", number, stop=stop)):
                decision = entry.decision
                if decision.policy in labels and entry.outcome is Outcome.OPEN:
                    settled_until = min(settled_until, decision.time / 1000)
                elif decision.policy in labels and entry.rewards and not entry.is_forgotten:
                    unit = units.setdefault(decision.user or (number, decision.offset), len(units))
                    earned = sum(low + reward * (high - low) for reward in entry.rewards)
                    columns[decision.policy].extend((decision.time / 1000, unit, earned))
    tables = {label: np.array(columns[label]).reshape(-1, 3).T for label in labels}
    rounds = {label: EarningRounds(t, u.astype(np.int64), r) for label, (t, u, r) in tables.items()}
    return SettledLog(rounds, whole_since, settled_until)


def measure_lift(
    name: str, log: SettledLog, since: float | None, until: float | None, looks: int = 1
) -> Lift:
    """Compare the policies over the part of this span in which all served and all has settled."""
    since, until, notes = _common_span(log, since, until)
    rounds = {label: each.between(since, until) for label, each in log.rounds.items()}
    size = 1 + max(int(each.units.max(initial=0)) for each in rounds.values())
    samples = {label: _sample(each, size) for label, each in rounds.items()}
    baseline, *others = samples
    level = 1 - _RISK / (looks * len(others))  # by Bonferroni's inequality
    policies = {
        label: PolicyEarnings(
            users=int(np.count_nonzero(sample.users[:, 0])),
            rounds=int(sample.rounds),
            reward=sample.reward,
            reward_per_round=sample.reward / sample.rounds if sample.rounds else None,
        )
        for label, sample in samples.items()
    }
    comparisons = [compare(label, baseline, samples, level) for label in others]
    return Lift(name, since, until, looks, level, policies, comparisons, notes)


def _check_labels(labels: Sequence[str], known: Mapping[str, str]) -> list[str]:
    for label in labels if known else ():
        if label not in known:
            raise unknown("policy", label, known, "policy")
    if len(distinct := list(dict.fromkeys(labels))) < 2:
        choices = f" among {', '.join(known)}" if len(known) > 1 else ""
        raise InvalidInput(f"a comparison needs two policies; name them with --policy{choices}")
    return distinct


def _common_span(
    log: SettledLog, since: float | None, until: float | None
) -> tuple[float, float, list[str]]:
    for label, rounds in log.rounds.items():
        if not len(rounds.times):
            raise InvalidInput(f"the log has no settled round of {label!r}; try again later")
    first = max(float(rounds.times.min()) for rounds in log.rounds.values())
    last = min(float(rounds.times.max()) for rounds in log.rounds.values()) + 0.0005
    start, end = max(first, since or first), min(last, last if until is None else until)
    notes = []
    if log.whole_since > start:
        start = log.whole_since
        notes.append("The span starts late, because retention has deleted earlier rewards.")
    if log.settled_until < end:
        end = log.settled_until
        # Rewarded rounds settle first, so a later end would flatter every policy.
        notes.append("The span ends at the first decision that still awaits its reward.")
    if start >= end:
        raise InvalidInput(
            "there is no time in that span at which all these policies served and their rounds "
            "have settled; widen --since and --until, or try again once the wait has passed"
        )
    return start, end, notes


def _sample(rounds: EarningRounds, units: int) -> RewardSample:
    columns = [np.bincount(rounds.units, weights, units) for weights in (None, rounds.rewards)]
    users = np.column_stack(columns).astype(float)
    return RewardSample(users, *users.sum(axis=0).tolist())
