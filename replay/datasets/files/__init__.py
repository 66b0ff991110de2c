"""Someone's own file as a dataset: a table with a label, ratings, interactions or a matrix."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from evenhand.bandits.errors import InvalidInput
from evenhand.replay.dataset_options import DatasetOptions
from evenhand.replay.datasets.dataset import Dataset, topic_name
from evenhand.replay.datasets.files.labels import load_labelled
from evenhand.replay.datasets.files.matrix import is_matrix, load_matrix
from evenhand.replay.datasets.files.ratings import load_ratings
from evenhand.replay.datasets.table_features import MAX_NAMED
from evenhand.replay.tables import read_table
from evenhand.replay.tables.lookalikes import note_lookalikes
from evenhand.replay.tables.roles import USUAL_NAMES

_EXTENSIONS = re.compile(r"(\.[A-Za-z]\w{1,6})?(\.(?i:gz|bz2|xz|zst|zip))?$")


def load_file(path: Path, options: DatasetOptions) -> Dataset:
    name = topic_name(_EXTENSIONS.sub("", path.name, count=1))
    if options.label is None:
        dataset = _load_unlabelled(name, path, options)
    else:
        dataset = load_labelled(name, path, options.label, options)
    if repeated := [column for column, count in Counter(dataset.columns).items() if count > 1]:
        raise InvalidInput(f"two columns both give the feature {repeated[0]!r}; rename one")
    notes = [*dataset.notes, *note_lookalikes(dataset.arms)]
    if (count := len(dataset.columns)) > MAX_NAMED:
        notes.append(f"There are {count:,} features; a model hashes those past {MAX_NAMED}.")
    if dataset.timeline:
        notes.append(f"The {len(dataset.timeline.rows):,} visits come in the order of their times.")
    return replace(dataset, notes=tuple(notes))


def _load_unlabelled(name: str, path: Path, options: DatasetOptions) -> Dataset:
    asked = {"user": options.user, "item": options.item, "rating": options.rating}
    usual = [column for role in asked if asked[role] is None for column in USUAL_NAMES[role]]
    named = filter(None, [*asked.values(), options.time])
    table = read_table(path, [*named, *usual], header=options.header)
    return (load_matrix if is_matrix(table, options) else load_ratings)(name, table, options)
