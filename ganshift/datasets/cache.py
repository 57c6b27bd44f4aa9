"""Images and masks, decoded and shrunk once into a memory-mapped file that notices changes."""

import json
import math
import os
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from filelock import FileLock
from PIL import Image

from ganshift.config import Settings
from ganshift.config_types import NATIVE, Scale
from ganshift.labels.classes import Classes
from ganshift.media.images import MOST_PIXELS, UnreadableImage, fit, opaque, opened, read_image, resize
from ganshift.media.masks import MaskFiles, fit_mask, read_mask
from ganshift.misc.console import Progress
from ganshift.misc.errors import UserError
from ganshift.misc.files import cache_folder, digest, remove_partial_files, replacing, write_text
from ganshift.misc.sizes import Size, round_to

CACHE_VERSION = 2  # raise it when a file would decode to other pixels
FILES_AT_ONCE = 256
NO_MASK = "it has no mask"

Shape = tuple[int, ...]
Layout = Shape | Callable[[int], int]
"""The shape of every image; or, where each has its own, how many bytes the file of an index will take."""


class Row(NamedTuple):
    stamp: str
    """The file's path, length and time of change."""
    digest: str = ""
    """Of the file's bytes, so that a copied or touched file still counts as the same."""
    grey: bool = False
    problem: str = ""
    classes: int = 0
    """A bit for each class in the mask, before it was shrunk."""
    size: Size = (0, 0)
    """Of an image that keeps its own shape."""


class Pixels(Protocol):
    """An array, or what acts like one."""

    @property
    def shape(self) -> Shape: ...

    def __getitem__(self, rows: Any, /) -> np.ndarray: ...


class WholeImages:
    """Images of their own shapes, one after another in a file."""

    def __init__(self, file: Path, rows: list[Row]) -> None:
        self.shape, self._sizes = (len(rows),), [row.size for row in rows]
        self._starts = [0, *accumulate(3 * math.prod(size) for size in self._sizes)]
        total = self._starts[-1]  # zero where no image can be read, and an empty file cannot be mapped
        self._bytes = np.memmap(file, np.uint8, "r", shape=total) if total else np.zeros(0, np.uint8)

    def __getitem__(self, row: int) -> np.ndarray:
        return self._bytes[self._starts[row] : self._starts[row + 1]].reshape(*self._sizes[row], 3)


@dataclass(frozen=True)
class ImageCache:
    pixels: Pixels
    """(files, height, width, 3) bytes; of masks, (files, height, width) class numbers."""
    rows: list[Row]


Decoder = Callable[[int, str], tuple[Row, np.ndarray]]
"""Reads the file with this index and stamp."""


def open_cache(root: Path, paths: list[str], size: Size, settings: Settings) -> ImageCache:
    def decode(index: int, stamp: str) -> tuple[Row, np.ndarray]:
        file = root / paths[index]
        pixels = np.asarray(fit(read_image(file), size))
        return Row(stamp, digest(file.read_bytes()), _is_grey(pixels)), pixels

    stamps = [_stamp(f"{root}/{path}", path) for path in paths]
    return _open("images", (str(root), size), (*size, 3), stamps, decode, settings)


def open_whole_images(root: Path, paths: list[str], scale: Scale, settings: Settings) -> ImageCache:
    """With `scale` pixels on the shorter side. One that is then smaller than a crop is enlarged."""
    crop = settings.data.image_size

    def scaled(image: Image.Image) -> Size:
        asked = 1 if scale == NATIVE else scale / min(image.size)
        factor = max(asked, crop[0] / image.height, crop[1] / image.width)
        return round_to((image.height * factor, image.width * factor), 1)

    def bytes_of(index: int) -> int:
        with suppress(UnreadableImage), opened(root / paths[index]) as image:
            return 3 * min(MOST_PIXELS, math.prod(scaled(image)))
        return 0

    def decode(index: int, stamp: str) -> tuple[Row, np.ndarray]:
        file = root / paths[index]
        image = opaque(read_image(file))
        size = scaled(image)
        if math.prod(size) > MOST_PIXELS:
            raise UnreadableImage(file, f"at this --load_size it has more than {MOST_PIXELS:,} pixels")
        pixels = np.asarray(resize(image, size))
        return Row(stamp, digest(file.read_bytes()), _is_grey(pixels), size=size), pixels

    stamps = [_stamp(f"{root}/{path}", path) for path in paths]
    return _open("images", (str(root), crop, scale), bytes_of, stamps, decode, settings)


def open_mask_cache(
    photos: list[Path], files: list[MaskFiles], classes: Classes, settings: Settings
) -> ImageCache:
    size = settings.data.image_size

    def decode(index: int, stamp: str) -> tuple[Row, np.ndarray]:
        if not files[index]:
            return Row(stamp, problem=NO_MASK), np.zeros(size, np.uint8)
        try:
            mask = read_mask(files[index], classes, photos[index])
        except UnreadableImage as error:
            raise UnreadableImage(photos[index], f"its mask {error.path} is unfit: {error.reason}") from error
        present = sum(1 << number for number, count in enumerate(mask.histogram()) if count)
        return Row(stamp, digest(mask.tobytes()), classes=present), fit_mask(mask, size)

    stamps = [
        digest([_stamp(str(path), str(path)) for path in (photo, *(path for path, _ in own))])
        for photo, own in zip(photos, files, strict=True)
    ]
    identity = (str(settings.data.masks), size, classes.names, classes.colours)
    return _open("masks", identity, size, stamps, decode, settings)


def _open(
    kind: str,
    identity: tuple[object, ...],
    size: Layout,
    stamps: list[str],
    decode: Decoder,
    settings: Settings,
) -> ImageCache:
    home, threads = cache_folder(settings.run.cache_dir), settings.hardware.num_workers
    threads = (os.cpu_count() if threads is None else threads) or 1
    folder = home / kind / digest((CACHE_VERSION, *identity))
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        cache = _load(folder, size)
        if cache is None or [row.stamp for row in cache.rows] != stamps:
            cache = _build(folder, decode, stamps, size, cache, threads)
    return cache


def _is_grey(pixels: np.ndarray) -> bool:
    return bool((pixels == pixels[..., :1]).all())


def _stamp(file: str, path: str) -> str:
    try:
        status = os.stat(file)
    except OSError:  # a dangling link; reading it reports the cause
        return path
    # ctime notices a replacement that kept the length and mtime, and a change of permissions.
    return f"{path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _pixel_file(folder: Path, stamps: list[str]) -> Path:
    """Named after its content, so that an index never meets another build's pixels."""
    return folder / f"{digest(stamps)}.pixels"


def _load(folder: Path, size: Layout) -> ImageCache | None:
    try:
        rows = [Row(*row) for row in json.loads((folder / "index.json").read_bytes())]
        return _map(_pixel_file(folder, [row.stamp for row in rows]), rows, size)
    except (OSError, ValueError, TypeError):
        return None


def _map(file: Path, rows: list[Row], size: Layout) -> ImageCache:
    if callable(size):
        rows = [row._replace(size=(row.size[0], row.size[1])) for row in rows]  # JSON has no tuples
        return ImageCache(WholeImages(file, rows), rows)
    return ImageCache(np.memmap(file, np.uint8, "r", shape=(len(rows), *size)), rows)


def _build(
    folder: Path, decode: Decoder, stamps: list[str], size: Layout, old: ImageCache | None, threads: int
) -> ImageCache:
    remove_partial_files(folder)
    _check_space(
        folder, sum(map(size, range(len(stamps)))) if callable(size) else len(stamps) * math.prod(size)
    )
    known = {row.stamp: index for index, row in enumerate(old.rows)} if old else {}

    def fetch(index: int, stamp: str) -> tuple[Row, np.ndarray]:
        if old and stamp in known:
            return old.rows[known[stamp]], old.pixels[known[stamp]]
        try:
            return decode(index, stamp)
        except UnreadableImage as error:
            return Row(stamp, problem=error.reason), np.zeros(0 if callable(size) else size, np.uint8)

    rows = []
    pixel_file = _pixel_file(folder, stamps)
    with (
        replacing(pixel_file) as partial,
        partial.open("wb") as output,
        ThreadPoolExecutor(threads) as pool,
        Progress(f"Reading {folder.parent.name}", len(stamps)) as progress,
    ):
        for start in range(0, len(stamps), FILES_AT_ONCE):
            chunk = slice(start, start + FILES_AT_ONCE)
            for row, pixels in pool.map(fetch, range(len(stamps))[chunk], stamps[chunk]):
                rows.append(row)
                output.write(pixels.tobytes())
            progress.advance(len(rows) - start)
    write_text(folder / "index.json", json.dumps(rows))
    for stale in set(folder.glob("*.pixels")) - {pixel_file}:
        with suppress(OSError):  # Windows keeps a file that another run has mapped
            stale.unlink()
    return _map(pixel_file, rows, size)


def _check_space(folder: Path, needed: int) -> None:
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise UserError(
            f"The image cache needs {needed / 1e6:,.0f} MB in {folder}, which has {free / 1e6:,.0f} MB "
            "free. Free some space, choose another --cache_dir, or lower --image_size or --load_size."
        )
