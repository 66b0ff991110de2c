"""Listing, adding and retiring a running system's arms."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec

from evenhand.bandits.catalogue.change import CatalogueChange, offering
from evenhand.bandits.errors import unknown
from evenhand.streams.kafka.connections import admin_client, plain_errors
from evenhand.streams.kafka.topics import ensure_topics, members_of
from evenhand.streams.settings import Settings
from evenhand.streams.state.catalogue_writer import publish_change
from evenhand.streams.state.share_reader import ShareReader


class ArmStatus(msgspec.Struct):
    id: str
    offered: bool
    plays: int  # in settled rounds, under all policies
    features: dict[str, float]


def list_arms(settings: Settings) -> list[ArmStatus]:
    with _share_reader(settings) as share_reader:
        plays: Counter[str] = Counter()
        for measured in share_reader.policy_measures().values():
            plays.update(measured.lifetime.arm_plays)
        catalogue = share_reader.catalogue
        return [
            ArmStatus(arm, is_offered, plays[arm], catalogue.arms.features.get(arm, {}))
            for arm, is_offered in catalogue.arms.offered().items()
        ]


def add_arms(
    settings: Settings, arms: Sequence[str], features: Mapping[str, Any] | None = None
) -> int:
    """Offer new or retired arms, each with `features`. Return how many are now offered."""
    change = offering(dict.fromkeys(arms, features))
    with _share_reader(settings) as share_reader:
        return _apply(settings, share_reader, change)


def retire_arms(settings: Settings, arms: Sequence[str]) -> int:
    """Stop offering arms, and keep what was learned of them. Return how many are still offered."""
    with _share_reader(settings) as share_reader:
        for arm in arms:
            if arm not in share_reader.catalogue.arms.row_of:
                raise unknown("arm", arm, share_reader.catalogue.arms.ids)
        return _apply(settings, share_reader, CatalogueChange(retire=list(arms)))


@contextmanager
def _share_reader(settings: Settings) -> Iterator[ShareReader]:
    partitions = ensure_topics(settings, create=False)
    with plain_errors(settings), ShareReader(settings, partitions) as share_reader:
        yield share_reader


def _apply(settings: Settings, share_reader: ShareReader, change: CatalogueChange) -> int:
    """Wait for the workers that are running, so that the caller's next context meets the change."""
    end = publish_change(settings, share_reader, change)
    with admin_client(settings) as admin:
        is_served = bool(members_of(admin, settings.name, "worker"))
    deadline = time.monotonic() + max(settings.patience, 5 * settings.snapshot_interval)
    while is_served and time.monotonic() < deadline:
        share_reader.update(0.1)
        if min((progress.catalogue for progress in share_reader.progress()), default=0) >= end:
            break
    return sum(share_reader.catalogue.arms.offered().values())
