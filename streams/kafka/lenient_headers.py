"""Letting aiokafka read past a header whose name is not UTF-8.

Kafka accepts such a record from any producer, and aiokafka then fails on every fetch that holds it.
It has no option for this, so this file and the Faust adapter are the two that use its internals.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any

from aiokafka.consumer import fetcher
from aiokafka.record.default_records import _DefaultRecordBatchPy
from aiokafka.record.memory_records import _MemoryRecordsPy


class _LenientBuffer(bytearray):
    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return _LenientBuffer(item) if isinstance(index, slice) else item

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)


class _LenientBatch(_DefaultRecordBatchPy):  # type: ignore[misc]
    def _maybe_uncompress(self) -> None:
        super()._maybe_uncompress()
        self._buffer: bytearray = _LenientBuffer(self._buffer)


class _LenientBatches:
    """A fetch's batches from an offset on, parsed in Python."""

    def __init__(self, data: bytes, offset: int) -> None:
        records, self._batches = _MemoryRecordsPy(data), []
        while records.has_next():
            batch = _LenientBatch(records._next_slice)
            records._cache_next()
            if batch.magic >= 2 and batch.next_offset > offset:  # older ones have no headers
                self._batches.append(batch)

    def has_next(self) -> bool:
        return bool(self._batches)

    def next_batch(self) -> _LenientBatch:
        return self._batches.pop(0)


@cache
def allow_any_header_name() -> None:
    """Make every consumer of this process parse a fetch again, slowly, if a header fails it."""
    parse, unpack = fetcher.MemoryRecords, fetcher.PartitionRecords._unpack_records

    class _FetchedBatches:
        def __init__(self, data: bytes) -> None:
            parsed, self.data = parse(data), data
            self.has_next, self.next_batch = parsed.has_next, parsed.next_batch
            self.size_in_bytes = parsed.size_in_bytes

    def unpack_leniently(self: Any) -> Iterator[Any]:
        try:
            yield from unpack(self)
        except UnicodeDecodeError:
            self._records = _LenientBatches(self._records.data, self.next_fetch_offset)
            yield from unpack(self)

    fetcher.MemoryRecords = _FetchedBatches
    fetcher.PartitionRecords._unpack_records = unpack_leniently
