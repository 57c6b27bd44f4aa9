"""Data that is not yet a folder of images becomes one: built-in sets, downloads and the user's classes."""

import csv
import io
import json
import logging
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from numbers import Integral
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from filelock import FileLock
from PIL import Image
from torch import Tensor

from ganshift.config import Settings
from ganshift.datasets.portraits import write_portraits
from ganshift.media.conversion import as_picture
from ganshift.misc.console import Progress, log, short_path
from ganshift.misc.custom_code import TARGET, Part, build, user_code_errors
from ganshift.misc.errors import UserError, first_sentence
from ganshift.misc.files import (
    PARTIAL_SUFFIX,
    cache_folder,
    digest,
    replacing,
    safe_name,
    visible_entries,
    write_text,
)
from ganshift.runtime.hardware import Hardware

MOST_MEMBERS = 500_000
SECONDS_OF_SILENCE, CHUNK_BYTES = 30, 2**18
ITEMS = "It needs a length, and each item must be an image and its label."


def builtin_places(name: str, home: Path) -> dict[str, Path]:
    """Of a set that ships in the package: where its images lie, and its labels and masks if it has any."""
    folder = unpack_builtin(name, home)
    if name == "shoes":
        return {"data.root": folder}
    return {
        "data.root": folder / "images",
        "data.labels": folder / "labels.csv",
        "data.masks": folder / "masks",
    }


def unpack_builtin(name: str, home: Path) -> Path:
    folder = home / "builtin" / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            (_write_shoes if name == "shoes" else write_portraits)(partial)
            partial.rename(folder)
    return folder


def _write_shoes(folder: Path) -> None:
    with np.load(Path(__file__).with_name("shoes.npz")) as archive:
        for subfolder, images in archive.items():
            (folder / subfolder).mkdir(parents=True)
            for number, image in enumerate(images):
                Image.fromarray(image).save(folder / subfolder / f"{number:04}.png")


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


def with_custom_dataset(settings: Settings) -> Settings:
    """Settings that say where the items now lie. Each start reads them all, and writes those that changed."""
    if not (part := settings.custom.dataset):
        return settings
    folder = cache_folder(settings.run.cache_dir) / "custom" / digest(sorted(part.items()))
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        labels = _write_images(part, folder)
        if not labels:
            raise UserError(f"The data set {part[TARGET]} has no items.")
        places = {"data.root": folder / "images", "data.builtin": None}
        if any(labels.values()):
            write_text(folder / "labels.csv", _table(labels))
            places["data.labels"] = folder / "labels.csv"
    return settings.replace(places, "custom.dataset")


def _write_images(part: Part, folder: Path) -> dict[str, dict[str, str]]:
    """Gives each file's attributes. A domain is a subfolder."""
    Hardware().reseed(0)
    items, index = build(part), folder / "index.json"
    known = json.loads(index.read_text()) if index.exists() else {}
    index.unlink(missing_ok=True)  # if this is cut short, the next start trusts no file
    labels, digests = {}, {}
    with (
        user_code_errors(f"The data set {part[TARGET]} failed", ITEMS),
        Progress("Reading items", len(items)) as progress,
    ):
        for number in progress.track(range(len(items))):
            Hardware().reseed(number)
            image, label = items[number]
            named = isinstance(label, Mapping)
            name = f"{number:07}.png" if named else f"{safe_name(_word(label, items))}/{number:07}.png"
            picture = as_picture(_on_the_scale_of_bytes(image))
            labels[name] = {str(group): _word(value, None) for group, value in label.items()} if named else {}
            digests[name] = digest(picture.tobytes() + str(picture.size).encode())
            if known.get(name) != digests[name] or not (folder / "images" / name).exists():
                with replacing(folder / "images" / name, sync=False) as partial:
                    picture.save(partial, compress_level=1)
    for stale in set((folder / "images").rglob("*.png")) - {folder / "images" / name for name in digests}:
        stale.unlink()
    write_text(index, json.dumps(digests))
    return labels


def _on_the_scale_of_bytes(image: Any) -> Any:
    """torch's data sets give floats from 0 to 1, where the API's tensors start at -1."""
    if isinstance(image, Tensor) and image.is_floating_point():
        if image.min() < -0.01 or image.max() > 1.01:
            raise ValueError("an image's floats must lie between 0 and 1, so leave out any normalisation")
        return (255 * image).round().clamp(0, 255).byte()
    return image


def _word(label: Any, items: Any) -> str:
    """A number is a place in the data set's `classes`, if it has them."""
    label = label.item() if isinstance(label, Tensor | np.generic) else label
    return str(items.classes[label] if isinstance(label, Integral) and hasattr(items, "classes") else label)


def _table(labels: Mapping[str, Mapping[str, str]]) -> str:
    text, groups = io.StringIO(), dict.fromkeys(group for label in labels.values() for group in label)
    rows = csv.writer(text, lineterminator="\n")
    rows.writerow(["file", *groups])
    rows.writerows([name, *map(label.get, groups)] for name, label in labels.items())
    return text.getvalue()
