"""Jester: 100 jokes rated from -10 to 10."""

from pathlib import Path
from zipfile import ZipFile

import numpy as np

from evenhand.replay.dataset_options import DatasetOptions
from evenhand.replay.datasets.builtin.downloads import DatasetFiles, Download
from evenhand.replay.datasets.builtin.sources import PublishedSource
from evenhand.replay.datasets.dataset import Dataset, numbered
from evenhand.replay.datasets.rated import Ratings, from_ratings

_FILE = "jester_dataset_1_1.zip"
_SHA256 = "cb7841756ded125b15f3d95c9f8241224065e96354c132a46ae4214deeab7615"
_THRESHOLD = 3.5
_NOT_RATED = 99


def _read(folder: Path, options: DatasetOptions) -> Dataset:
    import fastexcel

    with ZipFile(folder / _FILE) as archive:
        workbook = fastexcel.read_excel(archive.read("jester-data-1.xls"))
    sheet = workbook.load_sheet(0, header_row=None, dtypes="float").to_polars()
    table = sheet.to_numpy()[:, 1:]  # the first column counts the jokes rated
    users, jokes = np.nonzero(table != _NOT_RATED)
    names = [str(joke + 1) for joke in range(table.shape[1])]
    ratings = Ratings(numbered(len(table)), names, users, jokes, table[users, jokes])
    threshold = _THRESHOLD if options.threshold is None else options.threshold
    return from_ratings("jester", ratings, threshold, options)


JESTER = PublishedSource(
    _read,
    DatasetFiles(
        "jester",
        (_FILE,),
        (Download(f"https://eigentaste.berkeley.edu/dataset/{_FILE}", f"sha256:{_SHA256}"),),
    ),
    size="24,983 users, 100 arms",
    credit="Goldberg, Roeder, Gupta and Perkins (2001)",
    terms="research, with credit",
    options=("threshold", "items", "history"),
)
