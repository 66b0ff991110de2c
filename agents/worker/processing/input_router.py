"""Sorting a partition's input records: its own events, others' events, and what is unusable."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from evenhand.agents.worker.processing.side_outputs import SideOutputs
from evenhand.bandits.catalogue.change import CatalogueChange
from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.state.model_registry import CatalogueChangeNeeded
from evenhand.bandits.state.partition import Partition
from evenhand.streams.events import ARM_EVENTS, Context, Feedback, Record, key_of, partition_of
from evenhand.streams.headers import ORIGIN, EventOrigin
from evenhand.streams.replies import ReplyAddress
from evenhand.streams.state.high_water_marks import HighWaterMarks

_Event = TypeVar("_Event", Context, Feedback)


class BatchFull(Exception):
    """Raised by a handler to leave this record, and those after it, for the next batch."""


class ReadPosition(NamedTuple):
    end: int  # the next offset to read
    needs: CatalogueChange | None = None  # of the catalogue, before that record can be read


class InputRouter:
    def __init__(self, partition: Partition, marks: HighWaterMarks, outputs: SideOutputs) -> None:
        self._partition, self._marks, self._outputs = partition, marks, outputs

    def read(
        self,
        topic: str,
        records: Sequence[Record],
        decode: Callable[[bytes, list[str]], _Event],
        handle: Callable[[_Event, Record, int], None],
    ) -> ReadPosition:
        """Hand each sound event of ours to `handle`, with the time that it first reached Kafka."""
        users = self._partition.users
        unknown: list[str] = []
        for record in records:
            origin = EventOrigin.of(record) if record.headers else None
            if (value := record.value) is None or (origin and self._marks.has_event(topic, origin)):
                continue
            try:
                event = decode(value, unknown)
                if event.user in users or self._is_home(topic, event, record, origin):
                    handle(event, record, origin.time if origin else record.timestamp)
                else:
                    unknown.clear()  # its own partition will count them
            except InvalidInput as error:
                caller = ReplyAddress.of(dict(record.headers))
                self._outputs.reject(error, topic, record.offset, value, caller)
            except CatalogueChangeNeeded as needed:
                return ReadPosition(record.offset, needed.change)
            except BatchFull:
                return ReadPosition(record.offset)
            while unknown:
                self._outputs.unknown_fields[topic, unknown.pop()] += 1
            if origin:
                self._marks.add_event(topic, origin)
        return ReadPosition(records[-1].offset + 1)

    def _is_home(
        self, topic: str, event: _Event, record: Record, origin: EventOrigin | None
    ) -> bool:
        """Say whether an event is in its user's partition, and forward it if not."""
        if isinstance(event, Feedback) and event.type in ARM_EVENTS:  # any worker can take these
            return True
        home = partition_of(key_of(event), self._partition.registry.partitions)
        if home != self._partition.number:
            if origin:
                raise InvalidInput(f"it has the {ORIGIN} header, yet is misplaced", "user")
            self._outputs.forward(topic, home, key_of(event), record)
        return home == self._partition.number
