"""Warm-starting a running system: sending a log, and waiting until it is learned."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field

from evenhand.bandits.catalogue.catalogue import Catalogue
from evenhand.bandits.catalogue.change import CatalogueChange, flatten_arm_features
from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.inputs.features import FeatureRules
from evenhand.replay.logs.logged_round import Log
from evenhand.replay.logs.training_log import TrainingLog
from evenhand.streams.bulk.feedback import send_events, wait_until_learned
from evenhand.streams.events import Feedback
from evenhand.streams.kafka import connections
from evenhand.streams.kafka.topics import Topics
from evenhand.streams.settings import Settings
from evenhand.streams.state.catalogue_writer import publish_change
from evenhand.streams.state.manifest import feature_rules_of
from evenhand.streams.state.share_reader import ShareReader


@dataclass
class WarmStartResult:
    learned: dict[str, int]  # rounds, by label
    learned_before: dict[str, int]
    rejected: list[str] = field(default_factory=list)  # a place and a reason each
    notes: list[str] = field(default_factory=list)


def send_log(
    settings: Settings,
    share_reader: ShareReader,
    log: Log,
    labels: Sequence[str],
    advance: Callable[[int], None] = lambda _: None,
) -> WarmStartResult:
    """Send what the policies have not learned yet, and return once the shares cover it."""
    manifests, catalogue = share_reader.shares.complete(), share_reader.catalogue
    rules = feature_rules_of(manifests, settings.features)
    marks = [share_reader.marks(partition) for partition in range(len(manifests))]
    training_log = TrainingLog(log, labels, rules, manifests[0].config.reward_range)
    rows, notes = _rows_on_offer(log, catalogue)
    notes += _publish_arms(settings, share_reader, log, rows, rules)
    rejected_topic = Topics.of(settings.name).rejected
    sent: Counter[str] = Counter()

    def count(events: Sequence[Feedback]) -> None:
        sent.update(label for each in events if each.logged for label in each.logged.policies)
        advance(len(events))

    with connections.plain_errors(settings), closing(connections.consumer(settings)) as reader:
        before = connections.bounds(reader, rejected_topic)
        ends = send_events(settings, training_log.unlearned(rows, marks), count)
        wait_until_learned(settings, share_reader, ends)
        now = connections.bounds(reader, rejected_topic)
        spans = {place: range(before[place].stop, span.stop) for place, span in now.items()}
        rejected = training_log.rejections(
            record.value for record in connections.read(reader, spans)
        )
    lost = Counter(label for _, label in rejected)
    return WarmStartResult(
        learned={label: sent[label] - lost[label] for label in labels},
        learned_before={label: len(rows) - sent[label] for label in labels},
        rejected=[f"{log.where(row)}: {why}" for (row, _), why in sorted(rejected.items())],
        notes=notes,
    )


def _rows_on_offer(log: Log, catalogue: Catalogue) -> tuple[list[int], list[str]]:
    def is_gone(arm: str) -> bool:
        return arm in catalogue.arms.retired or (
            catalogue.closed and arm not in catalogue.arms.row_of
        )

    rows = [row for row, round_ in enumerate(log.rounds) if not any(map(is_gone, round_.arms))]
    if len(rows) == len(log.rounds):
        return rows, []
    arm = next(arm for round_ in log.rounds for arm in round_.arms if is_gone(arm))
    which = f"an arm that is retired or not in the closed catalogue, such as {arm!r}"
    if not rows:
        raise InvalidInput(f"every round of {log.path} shows {which}")
    return rows, [f"Skipped {len(log.rounds) - len(rows):,} rounds that show {which}."]


def _publish_arms(
    settings: Settings,
    share_reader: ShareReader,
    log: Log,
    rows: Sequence[int],
    rules: FeatureRules,
) -> list[str]:
    """Add the new arms at once, with their features, so that too many are refused up front."""
    rounds, known = (log.rounds[row] for row in rows), share_reader.catalogue.arms.row_of
    new = {arm: r.arm_features.get(arm, {}) for r in rounds for arm in r.arms if arm not in known}
    if not new:
        return []
    arm_features = {
        arm: flatten_arm_features(features, rules, share_reader.catalogue.arm_columns)
        for arm, features in new.items()
        if features
    }
    publish_change(
        settings, share_reader, CatalogueChange(arms=list(new), arm_features=arm_features)
    )
    return [f"Added {len(new):,} arms to the catalogue, such as {next(iter(new))!r}."]
