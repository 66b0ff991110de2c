"""What each dataset that comes with evenhand declares about itself."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from evenhand.replay.dataset_options import DatasetOptions
from evenhand.replay.datasets.builtin.downloads import DatasetFiles
from evenhand.replay.datasets.dataset import Dataset


@dataclass(frozen=True)
class GeneratedSource:
    """A dataset made on the spot, the same every time for one seed."""

    generate: Callable[[], Dataset]
    size: str
    about: str


@dataclass(frozen=True)
class PublishedSource:
    """Someone else's dataset. `read` takes its folder and the options named in `options`."""

    read: Callable[[Path, DatasetOptions], Dataset]
    files: DatasetFiles
    size: str
    credit: str
    terms: str
    options: tuple[str, ...] = ()
