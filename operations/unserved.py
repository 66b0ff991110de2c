"""Who a policy leaves out, and what they have in common."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

import msgspec
import numpy as np
from scipy.stats import hypergeom

from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.inputs.features import FeatureRules, flatten
from evenhand.bandits.metrics.measures import UnservedRule
from evenhand.bandits.numeric.layout import Ints
from evenhand.operations.ab_comparison import RewardSample
from evenhand.operations.topic_reader import TopicReader
from evenhand.streams.events import decode_decision

_LISTED = 10
_FALSE_ALARMS = 0.05  # the chance of naming any feature, if none has to do with being unserved
_ROUNDING = 1e-9

Flat = Mapping[str, float]


class UserRecord(msgspec.Struct):
    user: str
    rounds: int
    reward: float


class FeatureShare(msgspec.Struct):
    """The share of the unserved who have a feature, and the share of the other judged users."""

    feature: str
    unserved: float
    others: float


class UnservedReport(msgspec.Struct):
    judged_users: int
    unserved_users: int
    worst: list[UserRecord]
    features: list[FeatureShare]


def unserved_report(
    topic_reader: TopicReader,
    users: Sequence[str | None],
    samples: Mapping[str, RewardSample],
    rules: FeatureRules,
) -> dict[str, UnservedReport]:
    """Describe the unserved of each policy. The samples' rows are those of `users`."""
    settings = topic_reader.settings
    rule = settings.unserved_rule()
    verdicts = {label: _judge(sample, rule) for label, sample in samples.items()}
    wanted = {str(users[row]) for judged, bad in verdicts.values() if bad for row in judged}
    features = _last_features(topic_reader, wanted, rules)

    def described(rows: Sequence[int]) -> list[Flat]:
        return [features[user] for row in rows if (user := users[row]) in features]

    report = {}
    for label, (judged, count) in verdicts.items():
        tallies = samples[label].users
        worst = [
            UserRecord(str(users[row]), int(tallies[row, 0]), float(tallies[row, 1]))
            for row in judged[:_LISTED]
        ]
        shares = over_represented(described(judged[:count]), described(judged[count:]))
        report[label] = UnservedReport(len(judged), count, worst, shares)
    return report


def over_represented(unserved: Sequence[Flat], others: Sequence[Flat]) -> list[FeatureShare]:
    """Return the features that more of the unserved have than chance explains, surest first.

    This is Fisher's exact test, one-sided, with Bonferroni's correction for the features tried.
    """
    if not (unserved and others):
        return []
    everyone = len(unserved) + len(others)
    holders = _holders([*unserved, *others])
    in_all = np.array([len(rows) for rows in holders.values()])
    among = np.array([np.count_nonzero(rows < len(unserved)) for rows in holders.values()])
    chances = hypergeom.logsf(among - 1, everyone, in_all, len(unserved))
    names = list(holders)
    return [
        FeatureShare(
            names[i], int(among[i]) / len(unserved), int(in_all[i] - among[i]) / len(others)
        )
        for i in np.argsort(chances, kind="stable")[:_LISTED]
        if chances[i] < np.log(_FALSE_ALARMS / len(names))
    ]


def _holders(users: Sequence[Flat]) -> dict[str, Ints]:
    """Return who has each feature. A number makes two features, either side of its median."""
    rows: dict[str, list[int]] = defaultdict(list)
    for row, features in enumerate(users):
        for name in features:
            rows[name].append(row)
    holders = {}
    for name, held in rows.items():
        values = [users[row][name] for row in held]
        if set(values) == {1.0}:
            holders[name] = np.array(held)
        elif len(held) > 1:
            column = np.zeros(len(users))
            column[held] = values
            median = np.quantile(column, 0.5, method="lower")
            if median == column.max():
                median = column[column < median].max(initial=column.min())
            holders[f"{name} > {median:g}"] = np.flatnonzero(column > median)
            holders[f"{name} <= {median:g}"] = np.flatnonzero(column <= median)
    return holders


def _judge(sample: RewardSample, rule: UnservedRule) -> tuple[list[int], int]:
    """Return the judged users' rows, worst served first, and how many of them are unserved."""
    if not sample.reward:
        return [], 0
    (rounds, reward), accuracy = sample.users.T, sample.reward / sample.rounds
    judged = np.flatnonzero((rounds > 0) & (rounds >= rule.rewards / accuracy - _ROUNDING))
    own = reward[judged] / rounds[judged]
    unserved = int(np.count_nonzero(own <= rule.fraction * accuracy + _ROUNDING))
    return judged[np.lexsort((-rounds[judged], own))].tolist(), unserved


def _last_features(
    topic_reader: TopicReader, users: Collection[str], rules: FeatureRules
) -> dict[str, Flat]:
    keys = {user.encode() for user in users}
    features: dict[str, Flat] = {}
    for number in range(topic_reader.partitions) if keys else ():
        last = {r.key: r.value for r in topic_reader.records("decisions", number) if r.key in keys}
        for value in last.values():
            try:
                decision = decode_decision(value or b"")
                if decision.user is not None:
                    features[decision.user] = flatten(decision.features, rules)
            except (InvalidInput, msgspec.DecodeError):
                continue
    return features
