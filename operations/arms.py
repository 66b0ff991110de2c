"""Listing, adding and retiring a running system's arms."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec

from evenhand.bandits.catalogue import Change, offering
from evenhand.bandits.errors import unknown
from evenhand.streams.announce import announce
from evenhand.streams.cluster import admin_client, plain_errors
from evenhand.streams.overview import Overview
from evenhand.streams.settings import Settings
from evenhand.streams.topics import ensure_topics, members_of


class Arm(msgspec.Struct):
    id: str
    offered: bool
    plays: int  # in settled rounds, under all policies
    features: dict[str, float]


def list_arms(settings: Settings) -> list[Arm]:
    with _overview(settings) as overview:
        plays: Counter[str] = Counter()
        for standing in overview.standings().values():
            plays.update(standing.lifetime.arm_plays)
        catalogue = overview.catalogue
        return [
            Arm(arm, is_offered, plays[arm], catalogue.traits.get(arm, {}))
            for arm, is_offered in catalogue.offered().items()
        ]


def add_arms(
    settings: Settings, arms: Sequence[str], features: Mapping[str, Any] | None = None
) -> int:
    """Offer new or retired arms, each with `features`. Return how many are now offered."""
    change = offering(dict.fromkeys(arms, features))
    with _overview(settings) as overview:
        return _apply(settings, overview, change)


def retire_arms(settings: Settings, arms: Sequence[str]) -> int:
    """Stop offering arms, and keep what was learned of them. Return how many are still offered."""
    with _overview(settings) as overview:
        for arm in arms:
            if arm not in overview.catalogue.index:
                raise unknown("arm", arm, overview.catalogue.arms)
        return _apply(settings, overview, Change(retire=list(arms)))


@contextmanager
def _overview(settings: Settings) -> Iterator[Overview]:
    partitions = ensure_topics(settings, create=False)
    with plain_errors(settings), Overview(settings, partitions) as overview:
        yield overview


def _apply(settings: Settings, overview: Overview, change: Change) -> int:
    """Wait for the workers that are running, so that the caller's next context meets the change."""
    end = announce(settings, overview, change)
    with admin_client(settings) as admin:
        is_served = bool(members_of(admin, settings.name, "worker"))
    deadline = time.monotonic() + max(settings.patience, 5 * settings.snapshot_interval)
    while is_served and time.monotonic() < deadline:
        overview.update(0.1)
        if min((progress.catalogue for progress in overview.progress()), default=0) >= end:
            break
    return sum(overview.catalogue.offered().values())
