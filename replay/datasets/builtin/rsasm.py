"""RS-ASM: which of 18 smart-city services each of 1,076 people would accept, in two seasons."""

from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

from evenhand.replay.dataset_options import DatasetOptions
from evenhand.replay.datasets.builtin.downloads import DatasetFiles, Download
from evenhand.replay.datasets.builtin.sources import PublishedSource
from evenhand.replay.datasets.dataset import Dataset, numbered

_FOLDER_URL = (
    "https://raw.githubusercontent.com/ngutowski/algossim/"
    "b2f65f464ece3d9b57e0c9a545a49fc35ac506af/data/rsasm"
)
_SHA256 = {
    "classes.txt": "87c5522fe5e723d5285d80f6f172f2bc1d4edfb7132e3a37aebaafb163e9e821",
    "descriptions.txt": "2945c78afe382221b9c9b6ecfd45ad6abf7e9b54a7befcd0789c4a7861848256",
    "predictions.txt": "d36531a285e7545c9cfb44451151ed40bddd2fe8753f3bcf29e66adf6834d4e7",
}
# Short names for the services, which `classes.txt` describes in French sentences.
_ARMS = (
    *("sports", "team-score", "band-concert", "classical-concert", "clothes-coupon"),
    *("book-coupon", "cafe-coupon", "restaurant-coupon", "author-exhibition", "transport-times"),
    *("weather", "science-fair", "museum", "air-quality", "local-politics", "world-news"),
    *("local-news", "digital-workshop"),
)
_FEATURES = 55


def _read(folder: Path, _: DatasetOptions) -> Dataset:
    def table(name: str, columns: range) -> np.ndarray:
        return np.loadtxt(folder / name, np.int32, delimiter=";", usecols=columns, ndmin=2)

    features = table("descriptions.txt", range(1, 1 + _FEATURES))
    rows, arms, rewards = table("predictions.txt", range(3)).T
    payoffs = np.full((len(features), len(_ARMS)), np.nan, np.float32)
    payoffs[rows, arms] = rewards
    if np.isnan(payoffs).any():
        raise ValueError("predictions.txt lacks some rewards")
    kinds = table("classes.txt", range(2, 10)).tolist()
    return Dataset(
        name="rsasm",
        arms=_ARMS,
        columns=tuple(f"f{column}" for column in range(_FEATURES)),
        features=csr_array(features.astype(np.float64)),
        payoffs=payoffs,
        users=numbered(len(features)),  # as in the paper, a person counts once per season
        row_users=np.arange(len(features)),
        arm_features={
            arm: {f"a{column}": value for column, value in enumerate(kind)}
            for arm, kind in zip(_ARMS, kinds, strict=True)
        },
    )


RSASM = PublishedSource(
    _read,
    DatasetFiles(
        "rsasm",
        tuple(_SHA256),
        tuple(Download(f"{_FOLDER_URL}/{name}", f"sha256:{sha}") for name, sha in _SHA256.items()),
    ),
    size="2,152 users, 18 arms, 55 features",
    credit="N. Gutowski, github.com/ngutowski/algossim",
    terms="from a GPL-3.0 repository",
)
