"""Datasets to replay: the built-in ones by name, and anyone's own file by path."""

from pathlib import Path
from zipfile import BadZipFile

from evenhand.bandits.errors import InvalidInput, unknown
from evenhand.replay.dataset_options import DatasetOptions
from evenhand.replay.datasets.builtin import (
    bernoulli,
    control,
    covertype,
    jester,
    lastfm,
    movielens,
    news,
    poker_hand,
    rsasm,
    shop,
)
from evenhand.replay.datasets.builtin.sources import GeneratedSource, PublishedSource
from evenhand.replay.datasets.dataset import Dataset

__all__ = ["BUILT_IN", "Dataset", "DatasetOptions", "is_available", "load_dataset"]

BUILT_IN: dict[str, GeneratedSource | PublishedSource] = {
    "control": control.FULL,
    "control-truncated": control.TRUNCATED,
    "shop": shop.SHOP,
    "news": news.NEWS,
    "rsasm": rsasm.RSASM,
    "covertype": covertype.COVERTYPE,
    "poker-hand": poker_hand.POKER_HAND,
    "movielens": movielens.MOVIELENS,
    "jester": jester.JESTER,
    "lastfm": lastfm.LASTFM,
}


def is_available(name: str) -> bool:
    """Say whether a dataset would load without a download."""
    source = BUILT_IN.get(name)
    return not isinstance(source, PublishedSource) or source.files.find() is not None


def load_dataset(source: str, options: DatasetOptions = DatasetOptions()) -> Dataset:  # noqa: B008
    """Load a dataset by name or path. A published one is downloaded if it is not here yet.

    >>> load_dataset("bernoulli:0.5,0.25").payoffs.tolist()
    [[0.5, 0.25]]
    """
    dataset = _load(source, options)
    if options.keep_features is not None and not dataset.columns:
        raise InvalidInput(f"--keep-features does not apply to {source}, which has no features")
    return dataset


def _load(source: str, options: DatasetOptions) -> Dataset:
    match BUILT_IN.get(source):
        case GeneratedSource() as generated:
            options.allow_only((), source)
            return generated.generate()
        case PublishedSource() as published:
            options.allow_only(published.options, source)
            return _read(published, options)
    if source == "bernoulli" or source.startswith(bernoulli.PREFIX):
        options.allow_only((), "Bernoulli arms")
        return bernoulli.from_means(source.partition(":")[2])
    path = Path(source).expanduser()
    if source and (path.suffix or path.name != source or path.is_file()):
        from evenhand.replay.datasets.files import load_file  # polars is slow to import

        return load_file(path, options)
    raise unknown("dataset", source, [*BUILT_IN, f"{bernoulli.PREFIX}MEANS"])


def _read(published: PublishedSource, options: DatasetOptions) -> Dataset:
    folder = published.files.fetch()
    try:
        return published.read(folder, options)
    except InvalidInput:
        raise
    except (ValueError, LookupError, EOFError, OSError, BadZipFile) as error:
        raise InvalidInput(
            f"the files in {folder} are not as published ({error}); "
            "remove them to download them again"
        ) from error
