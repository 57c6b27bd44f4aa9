"""The cache on disk: an array for each image in a memory-mapped file, which notices change and damage."""

import functools
import json
import math
import os
import random
import shutil
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from filelock import FileLock

from ganshift.config import Settings
from ganshift.media.images import UnreadableImage
from ganshift.misc.console import Progress
from ganshift.misc.errors import UserError
from ganshift.misc.files import cache_folder, digest, remove_partials, replacing, write_text
from ganshift.misc.sizes import Size

CACHE_VERSION = 5  # raise it when a file would decode to other pixels
FILES_AT_ONCE = 256
CHECKED_BYTES = 2**28  # at each start, of a pixel file that nothing has written to

Shape = tuple[int, ...]


class Row(NamedTuple):
    stamp: str = ""
    """The file's path, length and time of change."""
    digest: str = ""
    """Of the file's bytes, so that a copied or touched file still counts as the same."""
    grey: bool = False
    problem: str = ""
    classes: int = 0
    """A bit for each class in the mask, before it was shrunk."""
    size: Size = (0, 0)
    """Of an image that keeps its own shape, as `bands` is."""
    bands: int = 3
    low: float = 0
    high: float = 255
    """Its usual range, before it was shrunk. A raster is kept less its `low`, or float32 would blur it."""
    has_outliers: bool = False
    scale: Sequence[float] = ()
    """The range by which a raster is scaled when it is read."""
    voids: int = 0
    """A bit for each block of a coarse grid whose values are mostly missing."""
    transparent: bool = False
    colours: Sequence[Sequence[int]] = ()
    """All that it has, if they are few and flat."""
    signed: bool = False
    """Whether it is a result of ganshift's."""
    header: Sequence[Any] = ()
    content: str = ""
    """A digest of its pixels before they were shrunk, which its copies in any format share."""
    crc: int = 0
    """Of its pixels in the cache."""


class Pixels(Protocol):
    """An array, or what acts like one."""

    @property
    def shape(self) -> Shape: ...

    def __getitem__(self, rows: Any, /) -> np.ndarray: ...


class WholeImages:
    """Images of their own shapes, one after another in a file."""

    def __init__(self, file: Path, rows: list[Row], kind: type) -> None:
        self.shape, self._shapes = (len(rows),), [(*row.size, row.bands) for row in rows]
        self._starts = [0, *accumulate(map(math.prod, self._shapes))]
        total = self._starts[-1]  # zero where no image can be read, and an empty file cannot be mapped
        self._numbers: np.ndarray = np.memmap(file, kind, "r", shape=total) if total else np.zeros(0, kind)

    def __getitem__(self, row: int) -> np.ndarray:
        return self._numbers[self._starts[row] : self._starts[row + 1]].reshape(self._shapes[row])


@dataclass(frozen=True)
class ImageCache:
    pixels: Pixels
    """(files, height, width, 3) bytes; of masks, (files, height, width) class numbers."""
    rows: list[Row]


CachedImage = tuple[Row, np.ndarray]


class View(NamedTuple):
    """One form in which the cache keeps the files."""

    identity: tuple[object, ...]
    shape: Shape | None
    """Of every entry, or None where each has its own."""
    shrink: Callable[[Any], CachedImage]
    """From what was decoded."""
    numbers_of: Callable[[int], int] | None = None
    """Without a `shape`: how many the entry of this index will have."""
    kind: type = np.uint8


def open_views(
    kind: str, views: Sequence[View], stamps: list[str], decode: Callable[[int], Any], settings: Settings
) -> ImageCache:
    """The first view. If it must be built, the others are built from the same decoding."""
    home, threads = cache_folder(settings.run.cache_dir) / kind, settings.hardware.num_workers
    threads = (os.cpu_count() if threads is None else threads) or 1
    with ExitStack() as locks:
        first, others = views[0], [view for view in views if view.identity != views[0].identity]
        wanted = _ViewFolder(home, first, stamps, locks)
        if not wanted.is_current() or not wanted.is_sound() or wanted.has_healed(decode):
            rest = (_ViewFolder(home, view, stamps, locks) for view in others)
            _build([wanted, *rest], stamps, decode, threads)
        assert wanted.cache
        return wanted.cache


def stamp(file: str, path: str) -> str:
    try:
        status = os.stat(file)
    except OSError:  # a dangling link; reading it reports the cause
        return path
    # ctime notices a replacement that kept the length and mtime, and a change of permissions.
    return f"{path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


class _ViewFolder:
    """A view's folder, which it locks."""

    def __init__(self, home: Path, view: View, stamps: list[str], locks: ExitStack) -> None:
        self.view, self._stamps, self.folder = view, stamps, home / digest((CACHE_VERSION, *view.identity))
        self.folder.mkdir(parents=True, exist_ok=True)
        locks.enter_context(FileLock(self.folder / "lock"))
        self.cache: ImageCache | None = None
        with suppress(OSError, ValueError, TypeError, KeyError):
            index = json.loads((self.folder / "index.json").read_bytes())
            self._seal = index["seal"]
            self._map([Row(*row) for row in index["rows"]])

    def is_current(self) -> bool:
        return self.cache is not None and [row.stamp for row in self.cache.rows] == self._stamps

    def is_sound(self) -> bool:
        """A write shows in the file's stamp. Other damage shows in a sample, which differs at each start."""
        file = self.pixel_file(self._stamps)
        step = 1 + file.stat().st_size // CHECKED_BYTES
        sample = range(random.SystemRandom().randrange(step), len(self._stamps), step)
        return self._seal == stamp(str(file), "") and all(map(self._is_intact, sample))

    def has_healed(self, decode: Callable[[int], Any]) -> bool:
        """A failure may have had its cause outside the file, such as a missing codec."""
        assert self.cache
        failed = (index for index, row in enumerate(self.cache.rows) if row.problem)
        return any(not self.entry(index, functools.partial(decode, index))[0].problem for index in failed)

    def bytes_needed(self) -> int:
        if self.view.numbers_of:
            return (
                sum(map(self.view.numbers_of, range(len(self._stamps)))) * np.dtype(self.view.kind).itemsize
            )
        return len(self._stamps) * math.prod(self.view.shape or ())

    def entry(self, index: int, decoded: Callable[[], Any]) -> CachedImage:
        stamp = self._stamps[index]
        if self.cache and (known := self._known.get(stamp)) is not None and self._is_intact(known):
            return self.cache.rows[known], self.cache.pixels[known]
        try:
            row, pixels = self.view.shrink(decoded())
        except UnreadableImage as error:
            row, pixels = Row(problem=error.reason), np.zeros(self.view.shape or 0, np.uint8)
        return row._replace(stamp=stamp, crc=zlib.crc32(pixels.tobytes())), pixels

    def pixel_file(self, stamps: list[str]) -> Path:
        """Named after its content, so that an index never meets another build's pixels."""
        return self.folder / f"{digest(stamps)}.pixels"

    def finish(self, rows: list[Row]) -> None:
        seal = stamp(str(self.pixel_file(self._stamps)), "")
        write_text(self.folder / "index.json", json.dumps({"seal": seal, "rows": rows}))
        self._map(rows)
        for stale in set(self.folder.glob("*.pixels")) - {self.pixel_file(self._stamps)}:
            with suppress(OSError):  # Windows keeps a file that another run has mapped
                stale.unlink()

    @functools.cached_property
    def _known(self) -> dict[str, int]:
        rows = self.cache.rows if self.cache else []
        return {row.stamp: index for index, row in enumerate(rows) if not row.problem}

    def _is_intact(self, index: int) -> bool:
        assert self.cache
        return zlib.crc32(self.cache.pixels[index].tobytes()) == self.cache.rows[index].crc

    def _map(self, rows: list[Row]) -> None:
        file, shape = self.pixel_file([row.stamp for row in rows]), self.view.shape
        if shape:
            self.cache = ImageCache(np.memmap(file, np.uint8, "r", shape=(len(rows), *shape)), rows)
        else:
            rows = [row._replace(size=(row.size[0], row.size[1])) for row in rows]  # JSON has no tuples
            self.cache = ImageCache(WholeImages(file, rows, self.view.kind), rows)


def _build(views: list[_ViewFolder], stamps: list[str], decode: Callable[[int], Any], threads: int) -> None:
    def entries(index: int) -> list[CachedImage]:
        decoded = functools.cache(functools.partial(decode, index))
        return [view.entry(index, decoded) for view in views]

    for view in views:
        remove_partials(view.folder)
    _check_space(views[0].folder, sum(view.bytes_needed() for view in views))
    rows: list[list[Row]] = [[] for _ in views]
    with ExitStack() as stack:
        partials = [stack.enter_context(replacing(view.pixel_file(stamps))) for view in views]
        outputs = [stack.enter_context(each.open("wb")) for each in partials]
        pool = stack.enter_context(ThreadPoolExecutor(threads))
        progress = stack.enter_context(Progress(f"Reading {views[0].folder.parent.name}", len(stamps)))
        for start in range(0, len(stamps), FILES_AT_ONCE):
            chunk = range(len(stamps))[start : start + FILES_AT_ONCE]
            for found in pool.map(entries, chunk):
                for own, output, (row, pixels) in zip(rows, outputs, found, strict=True):
                    own.append(row)
                    output.write(pixels.tobytes())
            progress.advance(len(chunk))
        for view in views:  # the new pixels may take the name of those that the index describes
            if view.is_current():
                (view.folder / "index.json").unlink()
    for view, own in zip(views, rows, strict=True):
        view.finish(own)


def _check_space(folder: Path, needed: int) -> None:
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise UserError(
            f"The image cache needs {needed / 1e6:,.0f} MB in {folder}, which has {free / 1e6:,.0f} MB "
            "free. Free some space, choose another --cache_dir, or lower --image_size or --load_size."
        )
