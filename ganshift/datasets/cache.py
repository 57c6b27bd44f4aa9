"""Images, decoded and shrunk once into a memory-mapped file that notices changes."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock

from ganshift.config import Settings
from ganshift.misc.console import Progress
from ganshift.misc.errors import UserError
from ganshift.misc.files import cache_folder, digest, remove_partial_files, replacing, write_text
from ganshift.misc.images import UnreadableImage, fit, read_image
from ganshift.misc.sizes import Size

CACHE_VERSION = 1  # raise it when a file would decode to other pixels
FILES_AT_ONCE = 256


class Row(NamedTuple):
    stamp: str
    """The file's path, length and time of change."""
    digest: str = ""
    """Of the file's bytes, so that a copied or touched file still counts as the same."""
    grey: bool = False
    problem: str = ""


@dataclass(frozen=True)
class ImageCache:
    pixels: np.ndarray
    """(files, height, width, 3) bytes."""
    rows: list[Row]


def open_cache(root: Path, paths: list[str], size: Size, settings: Settings) -> ImageCache:
    home, threads = cache_folder(settings.run.cache_dir), settings.hardware.num_workers
    threads = (os.cpu_count() if threads is None else threads) or 1
    folder = home / "images" / digest((CACHE_VERSION, str(root), size))
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        stamps = [_stamp(root, path) for path in paths]
        cache = _load(folder, size)
        if cache is None or [row.stamp for row in cache.rows] != stamps:
            cache = _build(folder, [root / path for path in paths], stamps, size, cache, threads)
    return cache


def _stamp(root: Path, path: str) -> str:
    try:
        status = os.stat(f"{root}/{path}")
    except OSError:  # a dangling link; reading it reports the cause
        return path
    # ctime notices a replacement that kept the length and mtime, and a change of permissions.
    return f"{path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _pixel_file(folder: Path, stamps: list[str]) -> Path:
    """Named after its content, so that an index never meets another build's pixels."""
    return folder / f"{digest(stamps)}.pixels"


def _load(folder: Path, size: Size) -> ImageCache | None:
    try:
        rows = [Row(*row) for row in json.loads((folder / "index.json").read_bytes())]
        return _map(_pixel_file(folder, [row.stamp for row in rows]), rows, size)
    except (OSError, ValueError, TypeError):
        return None


def _map(file: Path, rows: list[Row], size: Size) -> ImageCache:
    return ImageCache(np.memmap(file, np.uint8, "r", shape=(len(rows), *size, 3)), rows)


def _build(
    folder: Path, files: list[Path], stamps: list[str], size: Size, old: ImageCache | None, threads: int
) -> ImageCache:
    remove_partial_files(folder)
    _check_space(folder, len(files) * size[0] * size[1] * 3)
    known = {row.stamp: index for index, row in enumerate(old.rows)} if old else {}

    def fetch(file: Path, stamp: str) -> tuple[Row, np.ndarray]:
        if old and stamp in known:
            return old.rows[known[stamp]], old.pixels[known[stamp]]
        return _decode(file, stamp, size)

    rows = []
    pixel_file = _pixel_file(folder, stamps)
    with (
        replacing(pixel_file) as partial,
        partial.open("wb") as output,
        ThreadPoolExecutor(threads) as pool,
        Progress("Reading images", len(files)) as progress,
    ):
        for start in range(0, len(files), FILES_AT_ONCE):
            chunk = slice(start, start + FILES_AT_ONCE)
            for row, pixels in pool.map(fetch, files[chunk], stamps[chunk]):
                rows.append(row)
                output.write(pixels.tobytes())
            progress.advance(len(rows) - start)
    write_text(folder / "index.json", json.dumps(rows))
    for stale in set(folder.glob("*.pixels")) - {pixel_file}:
        with suppress(OSError):  # Windows keeps a file that another run has mapped
            stale.unlink()
    return _map(pixel_file, rows, size)


def _decode(file: Path, stamp: str, size: Size) -> tuple[Row, np.ndarray]:
    try:
        pixels = np.asarray(fit(read_image(file), size))
    except UnreadableImage as error:
        return Row(stamp, problem=error.reason), np.zeros((*size, 3), np.uint8)
    return Row(stamp, digest(file.read_bytes()), bool((pixels == pixels[..., :1]).all())), pixels


def _check_space(folder: Path, needed: int) -> None:
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise UserError(
            f"The image cache needs {needed / 1e6:,.0f} MB in {folder}, which has {free / 1e6:,.0f} MB "
            "free. Free some space, choose another --cache_dir, or lower --image_size."
        )
