"""Covertype: which of seven kinds of forest covers a patch of land."""

from pathlib import Path

import numpy as np

from evenhand.replay.dataset_options import DatasetOptions
from evenhand.replay.datasets.builtin.downloads import DatasetFiles, Download
from evenhand.replay.datasets.builtin.sources import PublishedSource
from evenhand.replay.datasets.columns import binned, numbers, quantile_edges
from evenhand.replay.datasets.dataset import Dataset
from evenhand.replay.datasets.labelled import from_labels

_FILE = "covtype.data.gz"
_SHA256 = "0a9371cef7c964b5475d6053cc3e0894a5aa6f65ad1ed3ecb01c45aa96217945"
_MEASURED = (
    *("elevation", "aspect", "slope", "to_water", "above_water", "to_road"),
    *("shade_9am", "shade_noon", "shade_3pm", "to_fire"),
)
_BINARY = (*(f"area={n}" for n in range(1, 5)), *(f"soil={n}" for n in range(1, 41)))
_CLASSES = ("spruce", "lodgepole", "ponderosa", "cottonwood", "aspen", "douglas-fir", "krummholz")


def _read(folder: Path, _: DatasetOptions) -> Dataset:
    table = np.loadtxt(folder / _FILE, np.int16, delimiter=",", ndmin=2)
    measured = zip(_MEASURED, table.T, strict=False)
    parts = [binned(name, values, quantile_edges(values)) for name, values in measured]
    parts.append(numbers(_BINARY, table[:, len(_MEASURED) : -1]))
    return from_labels("covertype", _CLASSES, table[:, -1] - 1, parts)


COVERTYPE = PublishedSource(
    _read,
    DatasetFiles(
        "covertype",
        (_FILE,),
        (
            Download(
                "https://archive.ics.uci.edu/static/public/31/covertype.zip",
                members={_FILE: _SHA256},
            ),
        ),
    ),
    size="581,012 users, 7 arms, 94 features",
    credit="J. Blackard, UCI, doi:10.24432/C50K5N",
    terms="CC BY 4.0",
)
