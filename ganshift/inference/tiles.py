"""Translating a picture in overlapping tiles, where it is too large to go through the networks whole."""

import math
from collections.abc import Callable, Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
from PIL import Image

from ganshift.inference.draft import Draft
from ganshift.media.rasters import by_band
from ganshift.misc.console import Progress
from ganshift.misc.sizes import Box
from ganshift.models.networks import Networks, SharedStatistics

GRID = 128  # tiles start on it, so that strides and the fixed pattern of `photo` fall as in the whole
WHOLE_NUMBERS, TILE_NUMBERS = 2**27, 2**25  # pixels times channels in the first layer; about 3 GB and 1 GB
MARGIN, LOCAL_MARGIN = 128, 320  # a pixel of `photo` reaches further, but hardly acts there
FEATHER = 32
SAMPLES = 4  # along each side

Translate = Callable[[Image.Image, Image.Image | None], Draft]
"""Takes a picture, and its mask if one is given."""


class Tiling(NamedTuple):
    most_whole: int
    """Pixels that go through the networks at once."""
    side: int
    margin: int
    """Around a tile: what it sees, but leaves to its neighbours."""

    @classmethod
    def of(cls, networks: Networks) -> "Tiling":
        arch, main = networks.arch, networks.main
        channels = max(main.full_size_width, 2 * len(arch.classes) if arch.takes_masks else 0)
        margin, grid = LOCAL_MARGIN if main.receptive_field else MARGIN, max(GRID, main.stride)
        side = 2 * margin + max(1, (math.isqrt(TILE_NUMBERS // channels) - 2 * margin) // grid) * grid
        # Instance norms make tiles differ a little from the whole, so those models stay whole for longer.
        return cls(side**2 if main.receptive_field else WHOLE_NUMBERS // channels, side, margin)

    def spans(self, length: int) -> Iterator[tuple[int, int]]:
        starts = range(0, max(1, length - 2 * self.margin), self.side - 2 * self.margin)
        return ((start, min(start + self.side, length)) for start in starts)

    def boxes(self, height: int, width: int) -> Iterator[Box]:
        places = list(product(self.spans(height), self.spans(width)))
        with Progress("Tiles", len(places)) as progress:
            for (top, bottom), (left, right) in progress.track(places):
                yield left, top, right, bottom


def in_tiles(translate: Translate, picture: Image.Image, mask: Image.Image | None, tiling: Tiling) -> Draft:
    """Every tile is normalised by the statistics of one sample of the whole picture, so their tones agree."""
    statistics = SharedStatistics()
    with statistics.in_use():
        example = translate(_sample(picture, tiling.side), mask and _sample(mask, tiling.side))

    def canvas(like: Image.Image) -> Image.Image:
        return Image.new(like.mode, picture.size)

    whole = Draft(
        picture,
        canvas(example.picture),
        example.kept and canvas(example.kept),
        tuple(map(canvas, example.masks)),
    )
    for box in tiling.boxes(picture.height, picture.width):
        with statistics.in_use():
            tile = translate(picture.crop(box), mask and mask.crop(box))
        _paste(tile, whole, box, Image.fromarray((255 * _share(box, tiling.margin)).round().astype(np.uint8)))
    return whole


def raster_in_tiles(
    translate: Callable[[np.ndarray], np.ndarray], values: np.ndarray, tiling: Tiling
) -> np.ndarray:
    statistics, whole = SharedStatistics(), np.zeros_like(values)
    with statistics.in_use():
        translate(by_band(lambda band: _sample(band, tiling.side), values))
    for box in tiling.boxes(values.shape[0], values.shape[1]):
        inside = slice(box[1], box[3]), slice(box[0], box[2])
        with statistics.in_use():
            whole[inside] += _share(box, tiling.margin)[..., None] * (
                translate(values[inside]) - whole[inside]
            )
    return whole


def _paste(tile: Draft, whole: Draft, box: Box, share: Image.Image) -> None:
    whole.picture.paste(tile.picture, box, share)
    if whole.kept and tile.kept:
        whole.kept.paste(tile.kept, box, share)
    for mask, part in zip(whole.masks, tile.masks, strict=True):  # class numbers cannot be mixed
        mask.paste(part, box, share.convert("1", dither=Image.Dither.NONE))


def _sample(picture: Image.Image, side: int) -> Image.Image:
    """Evenly spread parts of it, side by side."""

    def chosen(length: int) -> list[tuple[int, int]]:
        part = min(length, side // SAMPLES)
        starts = np.linspace(0, length - part, min(SAMPLES, length // part)).astype(int).tolist()
        return [(start, start + part) for start in starts]

    columns = chosen(picture.width)
    rows = [[picture.crop((x0, y0, x1, y1)) for x0, x1 in columns] for y0, y1 in chosen(picture.height)]
    return Image.fromarray(np.vstack([np.hstack(list(map(np.asarray, row))) for row in rows]))


def _share(box: Box, margin: int) -> np.ndarray:
    """How much a tile covers those above it and to its left. It fades in across the middle of the overlap."""
    left, top, right, bottom = box
    across, down = (
        ((np.arange(end - start) - margin) / FEATHER + 0.5).clip(0, 1) if start else np.ones(end)
        for start, end in ((left, right), (top, bottom))
    )
    return np.outer(down, across)
