"""Fetching a data set from `data.url`. Its folder appears whole, or not at all."""

import logging
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath

from filelock import FileLock

from ganshift.config import Settings
from ganshift.misc.console import Progress, log, short_path
from ganshift.misc.errors import UserError, first_sentence
from ganshift.misc.files import cache_folder, digest, visible_entries
from ganshift.misc.partial_files import PARTIAL_SUFFIX

MOST_MEMBERS = 500_000
SECONDS_OF_SILENCE, CHUNK_BYTES = 30, 2**18


def download_data(settings: Settings) -> None:
    """Unless `data.root` is there."""
    url, checksum, root = settings.data.url, settings.data.checksum, settings.data.root
    if not (url and root) or root.exists():
        return
    if not checksum:
        raise UserError("data.url needs data.checksum, the archive's SHA-256, as sha256sum prints it.")
    locks = cache_folder(settings.run.cache_dir) / "downloads"
    locks.mkdir(parents=True, exist_ok=True)
    with FileLock(locks / digest(str(root))):
        if root.exists():  # another worker has fetched it
            return
        log.info(f"Downloading {url} into {short_path(root)}. This is done once.")
        home = next(each for each in root.parents if each.exists())
        prefix = f".download-{digest(str(root))}{PARTIAL_SUFFIX}"
        for leftover in home.glob(f"{prefix}*"):
            shutil.rmtree(leftover)
        try:
            with tempfile.TemporaryDirectory(prefix=prefix, dir=home) as scratch:
                unpacked = unpack(_fetch(url, checksum, Path(scratch)), Path(scratch, "data"))
                root.parent.mkdir(parents=True, exist_ok=True)
                unpacked.rename(root)
        except (
            OSError,
            ValueError,
            EOFError,
            RuntimeError,
            zipfile.BadZipFile,
            tarfile.TarError,
            zlib.error,
        ) as error:
            raise UserError(
                f"Cannot get the data from {url}: {first_sentence(error)}. Nothing was kept. To do it by "
                f"hand, download that file and unpack it, so that its folders of images lie in {root}."
            ) from error


class _Bar:
    """What pooch asks of a progress bar. It shows megabytes."""

    total = 0

    def __init__(self, progress: Progress) -> None:
        self._progress, self._bytes = progress, 0

    def update(self, count: int) -> None:
        self._bytes += count
        self._progress.total = max(self.total, self._bytes) // 10**6
        self._progress.advance(self._bytes // 10**6 - self._progress.done)

    def reset(self) -> None:
        self._bytes = 0

    def close(self) -> None:
        pass


def _fetch(url: str, checksum: str, folder: Path) -> Path:
    import pooch  # it takes a moment, which runs without a download need not wait for

    pooch.get_logger().setLevel(logging.ERROR)
    with Progress("Megabytes", 0) as progress:
        downloader = pooch.HTTPDownloader(_Bar(progress), CHUNK_BYTES, timeout=SECONDS_OF_SILENCE)
        return Path(pooch.retrieve(url, f"sha256:{checksum}", "archive", folder, downloader=downloader))


def unpack(archive: Path, folder: Path) -> Path:
    """Gives the data's own folder, which most archives wrap in one more."""
    if zipfile.is_zipfile(archive):
        with zipfile.ZipFile(archive) as zipped:
            _check(((each.filename, each.file_size) for each in zipped.infolist()), archive.parent)
            zipped.extractall(folder)
    elif tarfile.is_tarfile(archive):
        with tarfile.open(archive) as tar:
            _check(((each.name, each.size) for each in tar), archive.parent)
            tar.extractall(folder, filter="data")  # it refuses links that lead outside
    else:
        raise ValueError("it is neither a zip nor a tar archive")
    entries = [
        each for each in visible_entries(folder) if not each.name.lower().startswith(("readme", "licen"))
    ]
    wrapped = len(entries) == 1 and entries[0].is_dir(follow_symlinks=False)
    if not wrapped:
        return folder
    for note in set(folder.iterdir()) - {Path(entries[0])}:
        if not (kept := Path(entries[0], note.name)).exists():
            note.rename(kept)
    return Path(entries[0])


def _check(members: Iterable[tuple[str, int]], place: Path) -> None:
    room = shutil.disk_usage(place).free
    for count, (name, size) in enumerate(members):
        if (path := PureWindowsPath(name)).anchor or ".." in path.parts:  # it reads both kinds of slash
            raise ValueError(f"its member {name} would land outside the folder")
        if (room := room - size) < 0:
            raise ValueError("unpacked, it is larger than the free space")
        if count == MOST_MEMBERS:
            raise ValueError(f"it has more than {MOST_MEMBERS:,} members")
