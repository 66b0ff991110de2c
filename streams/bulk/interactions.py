"""Importing a history of interactions into a running system."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from evenhand.bandits.catalogue.change import CatalogueChange
from evenhand.bandits.catalogue.factors import fit_factors
from evenhand.bandits.inputs.interactions import Interactions
from evenhand.bandits.numeric.layout import Ints
from evenhand.streams.bulk.feedback import (
    Stalled,
    send_events,
    wait_for_progress,
    wait_until_learned,
)
from evenhand.streams.events import Feedback, key_of, partition_of
from evenhand.streams.interaction_events import interaction_events
from evenhand.streams.kafka.connections import plain_errors
from evenhand.streams.settings import Settings
from evenhand.streams.state.catalogue_writer import publish_change
from evenhand.streams.state.share_reader import ShareReader


class ImportResult(NamedTuple):
    sent: int  # interactions, including any that the workers knew already
    skipped: int
    added_arms: list[str]
    skipped_arms: list[str]

    def describe_skipped(self) -> str:
        return (
            f"Skipped {self.skipped:,} interactions with {len(self.skipped_arms):,} arms that the "
            f"catalogue lacks, such as {self.skipped_arms[0]!r}."
        )


def send_interactions(
    settings: Settings,
    share_reader: ShareReader,
    history: Interactions,
    advance: Callable[[int], None] = lambda _: None,
) -> ImportResult:
    """Return once the snapshots cover the history. Sending any of it twice changes nothing."""
    catalogue, partitions = share_reader.catalogue, len(share_reader.shares)
    with plain_errors(settings):
        # 1. The arms and their factors, which every worker must have before it learns from them.
        change, held = fit_factors(history), catalogue.arms.row_of
        change.arms = catalogue.arms_to_add(history.arms)
        taken = {*change.arms, *filter(held.__contains__, history.arms)}
        change.factors = {arm: own for arm, own in change.factors.items() if arm in taken}
        if taken and change != CatalogueChange():
            keep = [held[arm] for arm in history.arms if arm in held]
            end = publish_change(settings, share_reader, change, keep)
            everywhere = dict.fromkeys(range(partitions), end)
            if wait_for_progress(share_reader, "catalogue", everywhere):
                raise Stalled(
                    f"the workers of {settings.name!r} stopped before any interaction was sent; "
                    "it is safe to run this again"
                )

        # 2. Each user's interactions, to that user's partition.
        def count(events: Sequence[Feedback]) -> None:
            advance(sum(len(event.arms) for event in events))

        is_taken = np.array([arm in taken for arm in history.arms], np.bool_)[history.arm_codes]
        events = interaction_events(_arms_by_user(history, np.flatnonzero(is_taken)))
        placed = ((partition_of(key_of(event), partitions), event) for event in events)
        wait_until_learned(settings, share_reader, send_events(settings, placed, count))
    skipped = [arm for arm in history.arms if arm not in taken]
    return ImportResult(int(is_taken.sum()), int((~is_taken).sum()), change.arms, skipped)


def _arms_by_user(history: Interactions, kept: Ints) -> Iterator[tuple[str, list[str]]]:
    """Group the interactions at these places by user, each user's in their order."""
    kept = kept[np.argsort(history.user_codes[kept], kind="stable")]
    arms = [history.arms[code] for code in history.arm_codes[kept].tolist()]
    counts, end = np.bincount(history.user_codes[kept], minlength=len(history.users)), 0
    for user, count in zip(history.users, counts.tolist(), strict=True):
        yield user, arms[end : (end := end + count)]
