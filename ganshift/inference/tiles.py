"""Translating an image in overlapping tiles, where it is too large to go through the networks whole."""

import math
from collections.abc import Callable, Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ganshift.inference.translator import Translation
from ganshift.misc.console import Progress
from ganshift.models.networks import Networks, SharedStatistics

GRID = 128  # tiles start on it, so that strides and the fixed pattern of `photo` fall as in the whole
WHOLE_NUMBERS, TILE_NUMBERS = 2**27, 2**25  # pixels times channels in the first layer; about 3 GB and 1 GB
MARGIN, LOCAL_MARGIN = 128, 320  # a pixel of `photo` reaches further, but hardly acts there
ROOMY_SIDE = 1408  # in a smaller tile, the local margins are over two thirds of the work
FEATHER = 32
SAMPLES = 4  # along each side

Translate = Callable[[Tensor, Tensor | None], Translation]
"""Takes a batch of one image, and its mask if one is given."""


class Tiling(NamedTuple):
    most_whole: float
    """Pixels that go through the networks at once."""
    side: int
    margin: int
    """Around a tile: what it sees, but leaves to its neighbours."""

    @classmethod
    def of(cls, networks: Networks) -> "Tiling":
        arch, main = networks.arch, networks.main
        channels = max(main.full_size_width, 2 * len(arch.classes) if arch.takes_masks else 0)
        margin, grid = LOCAL_MARGIN if main.receptive_field else MARGIN, max(GRID, main.stride)
        side = math.isqrt(TILE_NUMBERS // channels)
        if main.receptive_field:  # it may take twice the memory to be roomy
            side = max(side, min(ROOMY_SIDE, math.isqrt(2 * TILE_NUMBERS // channels)))
        side = 2 * margin + max(1, (side - 2 * margin) // grid) * grid
        # Instance norms make tiles differ a little from the whole, so those models stay whole for longer.
        most_whole = side**2 if main.receptive_field else WHOLE_NUMBERS // channels
        return cls(math.inf if main.fixed_scale else most_whole, side, margin)

    def spans(self, length: int) -> Iterator[slice]:
        starts = range(0, max(1, length - 2 * self.margin), self.side - 2 * self.margin)
        return (slice(start, min(start + self.side, length)) for start in starts)

    def samples(self, length: int) -> list[slice]:
        """Evenly spread parts, which together are no longer than a tile."""
        part = min(length, self.side // SAMPLES)
        starts = np.linspace(0, length - part, min(SAMPLES, length // part)).astype(int).tolist()
        return [slice(start, start + part) for start in starts]

    def fade(self, span: slice) -> Tensor:
        """How much a tile covers the one before it. It fades in across the middle of the overlap."""
        places = torch.arange(span.stop - span.start)
        return ((places - self.margin) / FEATHER + 0.5).clamp(0 if span.start else 1, 1)


def in_tiles(translate: Translate, image: Tensor, mask: Tensor | None, tiling: Tiling) -> Translation:
    """Every tile is normalised by the statistics of one sample of the whole image, so their tones agree."""
    statistics, (height, width) = SharedStatistics(), image.shape[2:]

    def part(rows: slice | Tensor, columns: slice | Tensor) -> Translation:
        with statistics.in_use():
            tile = translate(image[..., rows, columns], None if mask is None else mask[..., rows, columns])
        return tile._replace(image=tile.image.clamp(-1, 1))

    down, across = (torch.from_numpy(np.r_[*tiling.samples(each)]) for each in (height, width))
    sample = part(down[:, None], across)
    canvases = [
        None if each is None else each.new_zeros(*each.shape[:2], height, width) for each in sample[1:]
    ]
    places = list(product(tiling.spans(height), tiling.spans(width)))
    with Progress("Tiles", len(places)) as progress:
        for rows, columns in progress.track(places):
            weight = tiling.fade(rows).outer(tiling.fade(columns)).to(image)
            for canvas, tile in zip(canvases, part(rows, columns)[1:], strict=True):
                if canvas is not None and tile is not None:
                    canvas[..., rows, columns] = _blended(canvas[..., rows, columns], tile, weight)
    return Translation._make([image, *canvases])


def _blended(below: Tensor, tile: Tensor, weight: Tensor) -> Tensor:
    """Class numbers cannot be mixed."""
    return below.lerp(tile, weight) if tile.is_floating_point() else tile.where(weight >= 0.5, below)
