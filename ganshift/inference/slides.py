"""Slides and maps that are too large to hold. Each tile of the result is made from a window around it."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ganshift.inference.outputs import Output
from ganshift.inference.pipeline import Pipeline
from ganshift.inference.sources import Reader, Source
from ganshift.inference.tiles import GRID, Tiling
from ganshift.inference.translator import Style, Translation
from ganshift.media import tiff
from ganshift.media.images import MOST_PIXELS, UnreadableImage
from ganshift.media.pixels import Picture
from ganshift.media.reading import Contents
from ganshift.media.writing import write_slide
from ganshift.misc.console import Progress
from ganshift.misc.sizes import Size
from ganshift.models.networks import SharedStatistics

LARGEST_TILE, MOST_DOWNSAMPLINGS = 1024, 6
HALO = 8  # pixels of a shrunk slide; resampling and the transfer of detail reach that far

Area = tuple[slice, slice]


class Window(NamedTuple):
    area: Area
    tile: Area
    """Within the area."""


def middle(path: Path, reader: Reader) -> Source:
    """For the sheet."""
    with tiff.opened(path) as file:
        sides = zip(file.header.size, reader.arch.image_size, strict=True)
        area = (slice(max(0, whole - part) // 2, min(whole, (whole + part) // 2)) for whole, part in sides)
        return next(reader.pages(Contents(path, file.header, [file.window(*area)], file.profile)))


@torch.no_grad()
def translate_slide(path: Path, output: Output, style: Style, pipeline: Pipeline, reader: Reader) -> None:
    """A sample of the whole stands in for it where values are checked and statistics are taken."""
    tiling, statistics = Tiling.of(pipeline.translator.networks), SharedStatistics()
    with tiff.opened(path) as file:
        size, side = file.header.size, min(LARGEST_TILE, tiling.side - 2 * tiling.margin)
        factor, (down, across) = _shrinking(path, size, pipeline, reader), map(tiling.samples, size)
        sample = np.ma.vstack([np.ma.hstack([file.window(rows, each) for each in across]) for rows in down])
        contents = Contents(path, file.header, [sample], file.profile)
        margin = HALO * factor if factor > 1 else math.ceil(tiling.margin / GRID) * GRID
        windows = list(_windows(size, side, margin))

        def read(area: Area) -> Source:
            return next(reader.pages(contents, [file.window(*area)]))

        def translated(source: Source) -> Translation:
            image = pipeline.shrunk(source.picture, source.picture.size)
            with statistics.in_use():
                return next(pipeline.translator.translate(image, [style.vector[None]]))

        def tiles(overview: Translation | None) -> Iterator[Picture]:
            with Progress(f"Tiles of {path.name}", len(windows)) as progress:
                for area, tile in progress.track(windows):
                    source = read(area)
                    part = partial(_part, area=area, factor=factor)
                    translation = overview.map(part) if overview else translated(source)
                    raster, encoding = source.made_whole(pipeline.finish(translation, source, style.target))
                    yield Picture(raster[tile], encoding)

        first = next(reader.pages(contents, checks=True))
        if factor == 1:
            translated(first)
        overview = _overview(read, windows, size, factor, style, pipeline) if factor > 1 else None
        write_slide(output.path, tiles(overview), size, side, path, output.signature)


def _shrinking(path: Path, size: Size, pipeline: Pipeline, reader: Reader) -> int:
    """The power of two that comes nearest to the scale that was asked for or learnt.

    Without one, the networks see every pixel. Nobody trains on whole slides shrunk to a thumbnail.
    """
    if pipeline.translator.main.fixed_scale or reader.half is not None:
        raise UnreadableImage(path, "it is a slide, which --paired and a model of aligned images cannot take")
    if not isinstance(scale := pipeline.work_size or reader.arch.load_size, int):
        return 1
    factor = 2 ** int(np.clip(round(math.log2(min(size) / scale)), 0, MOST_DOWNSAMPLINGS))
    if factor > 1 and math.prod(size) > MOST_PIXELS * factor**2:
        raise UnreadableImage(
            path,
            f"shrunk, it still has more than {MOST_PIXELS:,} pixels; give a lower --work_size, or --native",
        )
    return factor


def _windows(size: Size, side: int, margin: int) -> Iterator[Window]:
    def spans(length: int) -> Iterator[tuple[slice, slice]]:
        for start in range(0, length, side):
            before = min(start, margin)
            yield slice(start - before, min(length, start + side + margin)), slice(before, before + side)

    for (rows, kept_rows), (columns, kept_columns) in product(*map(spans, size)):
        yield Window((rows, columns), (kept_rows, kept_columns))


def _overview(
    read: Callable[[Area], Source],
    windows: list[Window],
    size: Size,
    factor: int,
    style: Style,
    pipeline: Pipeline,
) -> Translation:
    """The translation of the whole slide, shrunk by `factor`."""
    small = torch.empty(1, pipeline.translator.arch.channels, *(math.ceil(each / factor) for each in size))
    with Progress("Shrinking", len(windows)) as progress:
        for area, tile in progress.track(windows):
            place = _part(small, area, factor)
            shrunk = pipeline.shrunk(read(area).picture, (place.shape[2], place.shape[3]))
            _part(place, tile, factor).copy_(_part(shrunk, tile, factor))
    return next(pipeline.at_one_scale(small, [style.vector[None]], None))


def _part(shrunk: Tensor, area: Area, factor: int) -> Tensor:
    rows, columns = (slice(each.start // factor, math.ceil(each.stop / factor)) for each in area)
    return shrunk[..., rows, columns]
