"""The stored formats as plain values, read as docs/formats.md describes them.

Nothing here imports evenhand, so renaming a stored field there cannot rename it here too.
"""

import json
from pathlib import Path

import msgspec
import numpy as np
import zstandard

SAMPLES = Path(__file__).parents[1] / "samples"


def recommender_format(path):
    return int(path.read_bytes().partition(b"\n")[0].removeprefix(b"evenhand recommender "))


def read_recommender(path):
    """Return what a saved Recommender holds, less what can be rebuilt from the rest."""
    saved = _unpack(path.read_bytes().partition(b"\n")[2])
    del saved["derived"]
    return saved | {"sums": _arrays([saved["sums"]]), "private": _private([saved["private"]])}


def manifests(records):
    """Return the manifests among one partition's records of `.state`, oldest first."""
    return [json.loads(r.value) for r in records if r.value and b"/manifest/" in r.key]


def read_snapshot(records, manifest):
    """Return the `sums` and the `private` state that a manifest names, with deltas applied."""
    return {
        "sums": _arrays(segments(records, manifest, "sums")),
        "private": _private(segments(records, manifest, "private")),
    }


def segments(records, manifest, stream):
    chunks = {record.key.decode(): record.value for record in records if record.value}
    found, packed = [], b""
    for number in range(*manifest["streams"][stream]):
        chunk = chunks[f"{manifest['epoch']}/{stream}/{number}"]
        packed += chunk[1:]
        if chunk[0] == 0:
            found.append(_unpack(packed))
            packed = b""
    return found


class Cells(frozenset):
    """An array's non-zero cells as (index, value), so that its padding does not matter."""

    def at(self, *index):
        return dict(self).get(index, 0)


def _unpack(packed):
    return msgspec.msgpack.decode(zstandard.decompress(packed))


def _arrays(segments):
    """Return each array under "LABEL PATH". A later segment replaces the rows that it holds."""
    arrays = {}
    for segment in segments:
        for label, blocks in segment.items():
            for path, (dtype, shape, data, numbers) in blocks.items():
                rows = np.arange(shape[0]) if numbers is None else np.frombuffer(numbers, "<u4")
                values = np.frombuffer(data, dtype).reshape(shape)
                arrays.setdefault(f"{label} {path}", {}).update(zip(rows, values, strict=True))
    return {
        name: Cells(
            ((int(number), *index), row[tuple(index)].item())
            for number, row in rows.items()
            for index in np.argwhere(row).tolist()
        )
        for name, rows in arrays.items()
    }


def _private(segments):
    rounds, early = {}, {}
    for join in (segment["join"] for segment in segments):
        rounds |= join["rounds"]
        early = {key: each for key, each in early.items() if key not in join["rounds"]}
        early |= join["early"]
    # The keys that fall due, by queue. Deltas only add to these, and the horizon ends them.
    horizon, due = segments[-1]["join"]["horizon"], set()
    for segment in segments:
        for queue, cohorts in enumerate(segment["join"]["cohorts"]):
            due |= {(queue, time, key) for time, keys in cohorts for key in keys}
    return segments[-1] | {
        "new_users": [user for segment in segments for user in segment["new_users"]],
        "arrays": _arrays(segment["arrays"] for segment in segments),
        "join": segments[-1]["join"]
        | {
            "rounds": {key: held for key, held in rounds.items() if held is not None},
            "early": early,
            "cohorts": {entry for entry in due if entry[1] >= horizon},
        },
    }
