"""A log as events for running workers.

Each policy is sent the log's rows in order, under a name made of the log's content and its label.
A partition notes the last row that it learned under each name, and ignores any row up to that one.
So sending again is always safe, and the partitions' marks say where to go on after an interruption.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
import xxhash

from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.inputs.features import FeatureRules, flatten
from evenhand.bandits.inputs.rules import MAX_SLOTS
from evenhand.replay.logs.logged_round import Log, Range, earned
from evenhand.streams.events import (
    MAX_EVENT_BYTES,
    Feedback,
    Logged,
    Rejection,
    encode,
    key_of,
    partition_of,
)
from evenhand.streams.state.high_water_marks import HighWaterMarks


class TrainingLog:
    """One log's events for some policies. Making one checks every row, and sends nothing."""

    def __init__(
        self, log: Log, labels: Sequence[str], rules: FeatureRules, reward_range: Range
    ) -> None:
        self.log, self._reward_range = log, reward_range
        digest, longest = xxhash.xxh3_128(), max(labels, key=lambda label: len(encode(label)))
        for row, round_ in enumerate(log.rounds):
            try:
                flatten(round_.features, rules)
                if len(round_.arms) > MAX_SLOTS:
                    raise InvalidInput(f"a list holds at most {MAX_SLOTS} arms")
                if len(encode(self.event(row, "x" * 64, longest))) > MAX_EVENT_BYTES:
                    raise InvalidInput("the round is larger than the 256 KiB of an event")
            except (InvalidInput, UnicodeError) as error:
                raise log.error_at(row, error) from None
            content = (round_.user, _comparable(round_.features), round_.arms, round_.rewards)
            digest.update(msgspec.json.encode(content, order="sorted"))
        self.names = {
            label: f"{digest.hexdigest()}-{xxhash.xxh3_64_hexdigest(label.encode())}"
            for label in labels
        }

    def event(self, row: int, name: str, label: str) -> Feedback:
        round_ = self.log.rounds[row]
        logged = Logged(name, row, [label], [*round_.arms], round_.features, round_.propensities)
        reward = earned(round_, self._reward_range)
        return Feedback(f"logged-{row}", round_.user, type="logged", logged=logged, **reward)

    def unlearned(
        self, rows: Sequence[int], marks: Sequence[HighWaterMarks]
    ) -> Iterator[tuple[int, Feedback]]:
        """Yield each event that is not yet learned, with its partition."""
        for row in rows:
            for label, name in self.names.items():
                event = self.event(row, name, label)
                partition = partition_of(key_of(event), len(marks))
                if event.logged and not marks[partition].has_row(event.logged):
                    yield partition, event

    def rejections(self, records: Iterable[bytes]) -> dict[tuple[int, str], str]:
        """Pick ours out of the rejected topic's records. Return each reason by row and label."""
        reasons = {}
        for record in records:
            rejection = msgspec.json.decode(record, type=Rejection)
            for label, name in self.names.items():
                if found := re.search(rf'"log":"{name}","row":(\d+)', rejection.event or ""):
                    reasons[int(found[1]), label] = rejection.reason
        return reasons


def _comparable(features: dict[str, Any]) -> dict[str, Any]:
    """Give features a form that depends on neither the log's format nor the workers' rules."""
    try:
        return flatten(features, FeatureRules())
    except InvalidInput:
        return features
