"""Where a published dataset's files are found, and how they are downloaded."""

import gzip
import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from zipfile import BadZipFile, ZipFile

from evenhand.bandits.cache import cache_folder
from evenhand.bandits.errors import Failure

_TIMEOUT_SECONDS = 20


@dataclass(frozen=True)
class Download:
    """One address, and the checksums that vouch for it.

    Attributes
    ----------
    checksum
        Of the bytes at the address, as `sha256:...` or `md5:...`.
    members
        For a zip to unpack, the files to keep, each with the sha256 of its uncompressed content
        unless `checksum` covers it.
    """

    url: str
    checksum: str | None = None
    members: Mapping[str, str | None] = field(default_factory=dict)

    @property
    def filenames(self) -> list[str]:
        return [PurePosixPath(path).name for path in self.members or [self.url]]


@dataclass(frozen=True)
class DatasetFiles:
    """A dataset's folder. It is complete when each of `patterns` matches a file in it."""

    folder: str
    patterns: tuple[str, ...]
    downloads: tuple[Download, ...]

    def find(self) -> Path | None:
        """Return the first complete copy under `EVENHAND_DATA` or the cache."""
        listed = os.environ.get("EVENHAND_DATA", "").split(os.pathsep)
        for root in [*(Path(root).expanduser() for root in listed if root), cache_folder("data")]:
            if all(any((root / self.folder).glob(pattern)) for pattern in self.patterns):
                return root / self.folder
        return None

    def fetch(self) -> Path:
        """Return the folder, downloading it if need be. Only checked files reach the cache."""
        if found := self.find():
            return found
        target = cache_folder("data") / self.folder
        target.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=target.parent, prefix=".download-") as scratch:
            for download in self.downloads:
                try:
                    _retrieve(download, Path(scratch))
                except (OSError, ValueError, KeyError, EOFError, BadZipFile) as error:
                    raise Failure(
                        f"could not download {download.url}: {_cause(error)}\n"
                        + self._by_hand(target)
                    ) from error
            for download in self.downloads:
                for filename in download.filenames:
                    Path(scratch, filename).replace(target / filename)
        return target

    def _by_hand(self, target: Path) -> str:
        lines = [
            f"  {', '.join(download.filenames)} {'out of' if download.members else 'from'} "
            + download.url
            for download in self.downloads
        ]
        where = f"Put these in {target}, or in {self.folder}/ under a folder of EVENHAND_DATA:"
        return "\n".join([where, *lines])


def _retrieve(download: Download, folder: Path) -> None:
    import pooch

    pooch.get_logger().setLevel("WARNING")
    saved = folder / PurePosixPath(download.url).name
    bar = _ProgressBar(saved.name)
    downloader = pooch.HTTPDownloader(progressbar=bar, chunk_size=1 << 16, timeout=_TIMEOUT_SECONDS)
    with bar.progress:
        pooch.retrieve(download.url, download.checksum, saved.name, folder, downloader=downloader)
    for member, expected in download.members.items():
        with ZipFile(saved) as archive:
            content = archive.read(member)
        plain = gzip.decompress(content) if member.endswith(".gz") else content
        if expected and hashlib.sha256(plain).hexdigest() != expected:
            raise ValueError(f"the SHA256 hash of {member} does not match the known hash")
        (folder / PurePosixPath(member).name).write_bytes(content)


def _cause(error: BaseException) -> str:
    """Return the innermost reason, without the layers that an HTTP library wraps around it."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return str(error)


class _ProgressBar:
    """Rich's bar on standard error, with the methods that pooch expects of tqdm's."""

    total = 0

    def __init__(self, title: str) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, DownloadColumn, Progress

        columns = ("Downloading {task.description}", BarColumn(), DownloadColumn())
        self.progress = Progress(*columns, console=Console(stderr=True), redirect_stdout=False)
        self._task = self.progress.add_task(title, total=None)

    def update(self, count: int) -> None:
        self.progress.update(self._task, advance=count, total=self.total or None)

    def reset(self) -> None:
        self.progress.update(self._task, completed=0)

    def close(self) -> None:
        self.progress.refresh()
