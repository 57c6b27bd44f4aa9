"""Training on crops (`--load_size`): each large image is cut into cells, which then count as images."""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from ganshift.config import DataSettings
from ganshift.datasets.cache import VOID_GRID, Scaled
from ganshift.datasets.cache_files import ImageCache, Row, WholeImages
from ganshift.datasets.splitting import FEWEST_HELD_OUT, Candidates, Split, hash_uniform
from ganshift.misc.sizes import Size


class Region(NamedTuple):
    """Of a file, which is a row of the cache. It trains, or is held out, as a whole."""

    file: int
    corner: Size
    size: Size
    is_strip: bool = False


class Cell(NamedTuple):
    """Its crop starts anywhere from its `first` corner to its `last`."""

    file: int
    first: Size
    last: Size
    usual: Size
    """The corner for sheets and scores. These crops spread evenly over their region."""


@dataclass(frozen=True)
class Cells:
    """Stands in for a cache's array. It holds each field of `Cell` as a column."""

    whole: WholeImages | Scaled
    size: Size
    files: np.ndarray
    first: np.ndarray
    last: np.ndarray
    usual: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.files), *self.size, self[np.zeros(1, int)].shape[3]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self._crops(rows, self.usual[rows])

    def at_random(self, rows: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """From two uniform numbers each."""
        room = self.last[rows] - self.first[rows] + 1
        return self._crops(rows, self.first[rows] + (draws * room).astype(int))

    def _crops(self, rows: np.ndarray, corners: np.ndarray) -> np.ndarray:
        places = zip(self.files[rows], corners, strict=True)
        return np.stack([self._crop(file, top, left) for file, (top, left) in places])

    def _crop(self, file: int, top: int, left: int) -> np.ndarray:
        if isinstance(self.whole, Scaled):
            return self.whole.crop(file, top, left)
        return self.whole[file][top : top + self.size[0], left : left + self.size[1]]


def with_strips(
    images: Candidates,
    labels: np.ndarray,
    usable: np.ndarray,
    stacks: np.ndarray,
    earlier: Split,
    data: DataSettings,
) -> np.ndarray:
    """Those that have had a strip so far, and new ones of a value that has too few to spare any."""
    scarce = np.zeros(len(labels), bool)
    for column in labels.T:
        for members in (usable & (column == value) for value in np.unique(column)):
            too_few = members.sum() * data.held_out < FEWEST_HELD_OUT
            scarce |= members & (too_few and not images.given[members].any())
    # held-out.txt alone cannot tell a file from its strip.
    whole = images.kept & (earlier.trained is not None)
    new = ~(stacks | whole | images.seen | images.given)
    return np.where(images.divided, scarce | ~(stacks | earlier.unlisted), scarce & new)


def still_unseen(cache: ImageCache, before: DataSettings, now: DataSettings) -> np.ndarray:
    """For each file, whether its strip lies within the one that it had. Others have been trained on."""
    wholes = (Region(file, (0, 0), row.size) for file, row in enumerate(cache.rows))
    trained = np.array([[_with_strip(each, data)[0].size for data in (before, now)] for each in wholes])
    return np.asarray((trained[:, 0] <= trained[:, 1]).all(1) & (before.load_size == now.load_size))


def regions_of(
    cache: ImageCache, files: np.ndarray, stripped: np.ndarray, data: DataSettings
) -> list[Region]:
    """Each file whole, but for a strip at the end of those that are `stripped`."""
    regions = []
    for file in files.tolist():
        whole = Region(file, (0, 0), cache.rows[file].size)
        regions += _with_strip(whole, data) if stripped[file] else [whole]
    return regions


def cut_up(
    cache: ImageCache, regions: list[Region], keys: list[str], size: Size
) -> tuple[ImageCache, np.ndarray]:
    """The regions' cells in a random but stable order, and the file of each."""
    assert isinstance(cache.pixels, WholeImages | Scaled)
    cells = [cell for region in regions for cell in _cells_of(region, size, cache.rows[region.file])]
    order = np.argsort(
        hash_uniform("cell", [f"{keys[cell.file]} {cell.usual}" for cell in cells]), kind="stable"
    )
    files, first, last, usual = (np.array(column)[order] for column in zip(*cells, strict=True))
    rows = [
        (row := cache.rows[file])._replace(digest=f"{row.digest} {row.size} {corner}")
        for file, corner in zip(files, usual.tolist(), strict=True)
    ]
    return ImageCache(Cells(cache.pixels, size, files, first, last, usual), rows), files


def _cells_of(region: Region, size: Size, image: Row) -> list[Cell]:
    """But for those that lie in a gap."""

    def has_values(cell: Cell) -> bool:
        row, column = (
            (cell.usual[axis] + size[axis] // 2) * VOID_GRID // image.size[axis] for axis in (0, 1)
        )
        return not image.voids >> (row * VOID_GRID + column) & 1

    rows, columns = (_spans(region.corner[axis], region.size[axis], size[axis]) for axis in (0, 1))
    cells = [Cell(region.file, *zip(row, column, strict=True)) for row, column in product(rows, columns)]
    return list(filter(has_values, cells)) or cells


def _with_strip(whole: Region, data: DataSettings) -> list[Region]:
    """Across the side that holds more crops, and a crop deep at least. An image without room stays whole."""
    axis = int(np.argmax(np.divide(whole.size, data.image_size)))
    depth = max(data.image_size[axis], round(data.held_out * whole.size[axis]))
    if (rest := whole.size[axis] - depth) < data.image_size[axis]:
        return [whole]

    def along(length: int, across: Size) -> Size:
        return (across[0], length) if axis else (length, across[1])

    strip = Region(whole.file, along(rest, (0, 0)), along(depth, whole.size), is_strip=True)
    return [whole._replace(size=along(rest, whole.size)), strip]


def _spans(start: int, length: int, side: int) -> list[tuple[int, int, int]]:
    """Along one axis, each cell's first, last and usual start. The cells share all starts evenly."""
    count, starts = round(length / side), length - side + 1
    usual = np.linspace(0, starts - 1, count) if count > 1 else [starts // 2]
    return [
        (start + at * starts // count, start + (at + 1) * starts // count - 1, start + int(usual[at]))
        for at in range(count)
    ]
