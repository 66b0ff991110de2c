"""MovieLens 100K: films rated from 1 to 5. Arms and users keep their published ids."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from evenhand.replay.dataset_options import ALL, DatasetOptions
from evenhand.replay.datasets.builtin.downloads import DatasetFiles, Download
from evenhand.replay.datasets.builtin.sources import PublishedSource
from evenhand.replay.datasets.dataset import Dataset
from evenhand.replay.datasets.rated import Ratings, from_ratings

_THRESHOLD = 3.0
_GENRES = (
    *("unknown", "Action", "Adventure", "Animation", "Children's", "Comedy", "Crime"),
    *("Documentary", "Drama", "Fantasy", "Film-Noir", "Horror", "Musical", "Mystery", "Romance"),
    *("Sci-Fi", "Thriller", "War", "Western"),
)
_FILES = DatasetFiles(
    "ml-100k",
    ("u.data",),
    (
        Download(
            "https://files.grouplens.org/datasets/movielens/ml-100k.zip",
            "md5:0e33842e24a9c977be4e0107933c0723",
            members={"ml-100k/u.data": None, "ml-100k/u.item": None},
        ),
    ),
)


def _read(folder: Path, options: DatasetOptions) -> Dataset:
    users, films, stars, times = np.loadtxt(folder / "u.data", np.int64, ndmin=2).T
    threshold = _THRESHOLD if options.threshold is None else options.threshold
    ratings = Ratings.of_numbers(users, films, stars, times)
    dataset = from_ratings("movielens", ratings, threshold, options)
    if options.items != ALL:
        return dataset
    # A folder that serves for the most rated films may lack this file.
    genres = _read_genres(replace(_FILES, patterns=("u.item",)).fetch() / "u.item")
    return replace(dataset, arm_features={film: {"genre": genres[film]} for film in dataset.arms})


def _read_genres(path: Path) -> dict[str, list[str]]:
    films = (line.split("|") for line in path.read_text("latin-1").split("\n") if line)
    return {
        film: [genre for genre, flag in zip(_GENRES, flags, strict=True) if flag == "1"]
        for film, _title, _date, _video_date, _url, *flags in films
    }


MOVIELENS = PublishedSource(
    _read,
    _FILES,
    size="943 users, 100 arms, or all 1,682 films with their genres",
    credit="GroupLens; Harper and Konstan (2015)",
    terms="research only; no redistribution",
    options=("threshold", "items", "history", "by_time"),
)
