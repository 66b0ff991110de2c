"""A model on its way to the workers, as records of `NAME.models`. No I/O here.

A load is one part for each partition, cut into chunks under the load's id. The parts count only
once a change to the catalogue names that id, so every partition takes its part or none does.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import numpy as np

from evenhand.bandits.numeric.stored_array import StoredArray
from evenhand.bandits.state.transfer.portable_model import PortableModel
from evenhand.streams.events import Record
from evenhand.streams.state.snapshots import is_last_chunk, join_chunks, split_chunks


class ModelPart(msgspec.Struct):
    model: PortableModel
    catalogue_version: int  # as of which its rows are the arms'
    forgotten: dict[str, int]  # see `SavedRecommender`


def encode_part(part: ModelPart) -> Iterator[bytes]:
    return split_chunks(msgspec.msgpack.encode(part, enc_hook=StoredArray.of))


def decode_parts(records: Iterable[Record]) -> Iterator[tuple[str, ModelPart]]:
    """Yield each part that is whole, with the id of its load."""
    chunks: dict[bytes, list[bytes]] = {}
    for record in records:
        key, chunk = record.key or b"", record.value or b""
        chunks.setdefault(key, []).append(chunk)
        if is_last_chunk(chunk):
            try:
                part = msgspec.msgpack.decode(
                    join_chunks(chunks.pop(key)), type=ModelPart, dec_hook=_decode_array
                )
            except ValueError:
                continue  # retention has taken its start, or `model load` did not write it
            yield key.decode(errors="replace"), part


def _decode_array(_: Any, stored: Any) -> np.ndarray:
    return msgspec.convert(stored, StoredArray).values()
