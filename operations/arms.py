"""Listing and changing a running system's arms."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

import msgspec

from evenhand.bandits.catalogue.arm_table import ArmTable
from evenhand.bandits.catalogue.change import CatalogueChange
from evenhand.bandits.errors import unknown
from evenhand.bandits.inputs.attributes import Attributes
from evenhand.bandits.inputs.features import FeatureRules
from evenhand.streams.kafka.connections import admin_client, plain_errors
from evenhand.streams.kafka.topics import ensure_topics, members_of
from evenhand.streams.settings import Settings
from evenhand.streams.state.catalogue_writer import publish_change
from evenhand.streams.state.share_reader import ShareReader

ArmState = Literal["offered", "scheduled", "expired", "retired"]
Confirmation = Literal["confirmed", "no workers", "timed out"]


class ArmStatus(msgspec.Struct):
    id: str
    offered: bool
    plays: int  # in settled rounds, under all policies
    features: dict[str, float]  # as the models see them
    attributes: Attributes  # as `where` sees them
    state: ArmState
    published: float | None
    expires: float | None


class ChangeResult(NamedTuple):
    """The catalogue after a change, which Kafka keeps whether or not the workers confirmed it."""

    states: Counter[ArmState]
    confirmation: Confirmation


def list_arms(settings: Settings, only: Sequence[str] = ()) -> list[ArmStatus]:
    with _share_reader(settings) as share_reader:
        plays = share_reader.arm_plays()
        catalogue, states = share_reader.catalogue, _states(share_reader)
    for arm in only:
        if arm not in states:
            raise unknown("arm", arm, states)
    return [
        ArmStatus(
            arm,
            states[arm] == "offered",
            int(plays[catalogue.arms.row_of[arm]]),
            catalogue.arms.features.get(arm, {}),
            catalogue.attribute_index.attributes(arm),
            states[arm],
            *catalogue.arms.lifetime(arm),
        )
        for arm in dict.fromkeys(only) or states
    ]


def change_arms(
    settings: Settings, change: CatalogueChange, features: Mapping[str, Any] | None = None
) -> ChangeResult:
    """Make a change, and wait for the workers, so that the caller's next context meets it.

    `features` holds those of the change's arms as they were given. They are read again if the
    catalogue has lists with columns of their own, which a vector must then go on using.
    """
    with _share_reader(settings) as share_reader:
        columns = share_reader.catalogue.arm_columns
        for arm, given in features.items() if features and columns.lists else ():
            if given:
                change.describe(arm, given, FeatureRules(), columns)
        share_reader.catalogue.check_known((*change.retire, *change.delete))
        end = publish_change(settings, share_reader, change)
        confirmation = _wait_for_workers(settings, share_reader, end)
        return ChangeResult(Counter(_states(share_reader).values()), confirmation)


@contextmanager
def _share_reader(settings: Settings) -> Iterator[ShareReader]:
    partitions = ensure_topics(settings, create=False)
    with plain_errors(settings), ShareReader(settings, partitions) as share_reader:
        yield share_reader


def _wait_for_workers(settings: Settings, share_reader: ShareReader, end: int) -> Confirmation:
    with admin_client(settings) as admin:
        if not members_of(admin, settings.name, "worker"):
            return "no workers"
    deadline = time.monotonic() + max(settings.patience, 5 * settings.snapshot_interval)
    while min((progress.catalogue for progress in share_reader.progress()), default=0) < end:
        if time.monotonic() > deadline:
            return "timed out"
        share_reader.update(0.1)
    return "confirmed"


def _states(share_reader: ShareReader) -> dict[str, ArmState]:
    arms, now = share_reader.catalogue.arms, share_reader.shares.traffic_clock().now(time.time)
    return {arm: _state(arms, arm, now) for arm in arms.offered()}


def _state(arms: ArmTable, arm: str, now: float) -> ArmState:
    published, expires = arms.lifetime(arm)
    if expires is not None and expires <= now:
        return "expired"
    if arm in arms.retired:
        return "retired"
    return "scheduled" if published is not None and now < published else "offered"
