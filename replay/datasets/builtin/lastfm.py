"""Last.fm: the artists that each listener played most. Any listed artist pays."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from evenhand.replay.dataset_options import ALL, DatasetOptions
from evenhand.replay.datasets.builtin.downloads import DatasetFiles, Download
from evenhand.replay.datasets.builtin.sources import PublishedSource
from evenhand.replay.datasets.dataset import Dataset
from evenhand.replay.datasets.rated import Ratings, from_ratings

_FILE = "user_artists.dat"
_COUNTS = (1892, 17_632, 92_834)  # listeners, artists and pairs, which stand in for a checksum


def _read(folder: Path, options: DatasetOptions) -> Dataset:
    table = np.loadtxt(folder / _FILE, np.int64, skiprows=1, ndmin=2)
    ratings = Ratings.of_numbers(table[:, 0], table[:, 1], table[:, 2])
    if (counts := (len(ratings.users), len(ratings.items), len(table))) != _COUNTS:
        raise ValueError(f"listeners, artists and pairs number {counts}, not {_COUNTS}")
    options = replace(options, items=options.items or ALL)
    dataset = from_ratings("lastfm", ratings, options.threshold or 0.0, options)
    note = "A rating is the number of times that the listener played the artist."
    return replace(dataset, notes=(note, *dataset.notes), defaults={"visits": 20, "max_shows": 1})


LASTFM = PublishedSource(
    _read,
    DatasetFiles(
        "lastfm",
        (_FILE,),
        (
            Download(
                "https://files.grouplens.org/datasets/hetrec2011/hetrec2011-lastfm-2k.zip",
                members={_FILE: None},
            ),
        ),
    ),
    size="1,892 users, 17,632 arms",
    credit="Last.fm; Cantador, Brusilovsky and Kuflik (HetRec 2011)",
    terms="non-commercial use",
    options=("threshold", "items", "history"),
)
