"""MovieLens 100K: films rated from 1 to 5. Arms and users keep their published ids."""

from pathlib import Path

import numpy as np

from evenhand.replay.dataset_options import DatasetOptions
from evenhand.replay.datasets.builtin.downloads import DatasetFiles, Download
from evenhand.replay.datasets.builtin.sources import PublishedSource
from evenhand.replay.datasets.dataset import Dataset
from evenhand.replay.datasets.rated import Ratings, from_ratings

_THRESHOLD = 3.0


def _read(folder: Path, options: DatasetOptions) -> Dataset:
    table = np.loadtxt(folder / "u.data", np.int64, ndmin=2)
    users, user_codes = np.unique(table[:, 0], return_inverse=True)
    films, film_codes = np.unique(table[:, 1], return_inverse=True)
    stars = table[:, 2].astype(np.float64)
    ratings = Ratings(list(map(str, users)), list(map(str, films)), user_codes, film_codes, stars)
    threshold = _THRESHOLD if options.threshold is None else options.threshold
    return from_ratings("movielens", ratings, threshold, options.items)


MOVIELENS = PublishedSource(
    _read,
    DatasetFiles(
        "ml-100k",
        ("u.data",),
        (
            Download(
                "https://files.grouplens.org/datasets/movielens/ml-100k.zip",
                "md5:0e33842e24a9c977be4e0107933c0723",
                members={"ml-100k/u.data": None},
            ),
        ),
    ),
    size="943 users, 100 arms of 1,682 films",
    credit="GroupLens; Harper and Konstan (2015)",
    terms="research only; no redistribution",
    options=("threshold", "items"),
)
