"""The catalogue as a gateway or a `Client` follows it."""

from typing import Self

from evenhand.bandits.catalogue.catalogue import Catalogue
from evenhand.streams.events import Record
from evenhand.streams.kafka import batch_io
from evenhand.streams.kafka.topics import Topics
from evenhand.streams.settings import Settings
from evenhand.streams.state.catalogue_records import decode_change
from evenhand.streams.state.shares import restore_catalogue
from evenhand.streams.state.snapshots import CATALOGUE, SnapshotReader


class CatalogueCopy:
    def __init__(self, settings: Settings) -> None:
        self.catalogue = Catalogue(settings.max_columns)
        self.end = 0  # the offset up to which changes are applied

    @classmethod
    async def from_checkpoint(cls, settings: Settings) -> Self:
        """Start from what the first partition has stored, so that history need not be read."""
        copy, share = cls(settings), SnapshotReader([CATALOGUE])
        async for record in batch_io.read_to_end(settings, Topics.of(settings.name).shares, 0):
            share.take(record.offset, record.key, record.value)
        copy.end = restore_catalogue(copy.catalogue, share)
        return copy

    def on_record(self, record: Record) -> tuple[int, int] | None:
        """Apply a change. If an event asked for it, return that event's partition and offset.

        `Catalogue.has_applied` would not do: it is also true of a refused event, once a later one
        has been applied.
        """
        change, self.end = decode_change(record.value), record.offset + 1
        return change.source if self.catalogue.apply(change) else None
