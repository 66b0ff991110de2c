"""Poker Hand: name the hand from the suit and rank of five cards."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from evenhand.replay.dataset_options import DatasetOptions
from evenhand.replay.datasets.builtin.downloads import DatasetFiles, Download
from evenhand.replay.datasets.builtin.sources import PublishedSource
from evenhand.replay.datasets.columns import numbers
from evenhand.replay.datasets.dataset import Dataset
from evenhand.replay.datasets.labelled import from_labels

PUBLISHED_ROWS = 1_025_010

_PATTERN = "poker-hand-*.data*"
_SHA256 = {
    "poker-hand-training-true.data": (
        "37becdf87d5f8cbf2b91d6471e965a25b86cb4a6d878c0f94a4025969fca464f"
    ),
    "poker-hand-testing.data": "3cd75958e19dd321ed5ca3f7f154c0f6aad544aab9f37731ac545b5f66b232c7",
}
_COLUMNS = tuple(f"{part}{card}" for card in range(1, 6) for part in ("suit", "rank"))
_HANDS = (
    *("nothing", "pair", "two-pairs", "three-of-a-kind", "straight", "flush", "full-house"),
    *("four-of-a-kind", "straight-flush", "royal-flush"),
)


def _read(folder: Path, _: DatasetOptions) -> Dataset:
    found = (path for path in folder.glob(_PATTERN) if path.suffix in (".data", ".gz"))
    files = {path.name.removesuffix(".gz"): path for path in found}  # not a file and its own gzip
    table = np.vstack([np.loadtxt(files[name], np.int8, delimiter=",") for name in sorted(files)])
    dataset = from_labels("poker-hand", _HANDS, table[:, 10], [numbers(_COLUMNS, table[:, :10])])
    rows = f"{len(table):,} of the published {PUBLISHED_ROWS:,}"
    return replace(dataset, facts={"rows": rows}, notes=(f"Read {rows} rows.",))


POKER_HAND = PublishedSource(
    _read,
    DatasetFiles(
        "poker-hand",
        (_PATTERN,),
        (Download("https://archive.ics.uci.edu/static/public/158/poker+hand.zip", None, _SHA256),),
    ),
    size=f"{PUBLISHED_ROWS:,} users, 10 arms, 10 features",
    credit="R. Cattral and F. Oppacher, UCI, doi:10.24432/C5KW38",
    terms="CC BY 4.0",
)
