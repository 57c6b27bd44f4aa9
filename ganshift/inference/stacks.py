"""Files that are more than one 8-bit picture: stacks of pages, and all that a model of deep images takes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
from PIL import Image

from ganshift.inference import deep
from ganshift.inference.applier import Applier
from ganshift.inference.outputs import Output
from ganshift.inference.sources import Source
from ganshift.inference.translator import Result, Style
from ganshift.labels.groups import Target
from ganshift.media.encoding import Metadata
from ganshift.media.images import UnreadableImage, opaque, opened, read_image
from ganshift.media.levels import warn_of_losses
from ganshift.media.rasters import TIFFS, png_holds, read_header, read_rasters, write_rasters
from ganshift.misc.console import log, short_path
from ganshift.models.architecture import Architecture


def read_pages(path: Path) -> list[np.ndarray]:
    """As rasters, whatever the file."""
    if not (header := read_header(path)).plain:
        return read_rasters(path)
    return [np.asarray(opaque(read_image(path, page))) for page in range(header.pages)]


@dataclass
class Stack:
    path: Path
    applier: Applier

    def __post_init__(self) -> None:
        self._arch: Architecture = self.applier.translator.arch
        header = read_header(self.path)
        self._pages = header.pages
        if header.plain or self._arch.formats:
            return
        unfit = f"it has {header}, and the model learnt from 8-bit images"
        try:
            with opened(self.path) as image:  # it counts each channel of a hyperstack as a page
                self._pages = getattr(image, "n_frames", 1)
        except UnreadableImage as error:
            raise UnreadableImage(self.path, unfit) from error
        if self._pages not in (header.pages, header.pages * header.bands):
            raise UnreadableImage(self.path, unfit)
        log.warning(f"{short_path(self.path)} has {header}. This model takes it as 8-bit colour.")

    @property
    def is_one_picture(self) -> bool:
        return self._pages == 1 and not self._arch.formats and self.applier.half is None

    def suffixes(self, style: Style) -> tuple[str, ...] | None:
        """Of the files that can hold its result. None where any can."""
        format = self._arch.format_of(style.target) if self._arch.formats else None
        if self._pages > 1 or (format and not png_holds(format.type, format.bands)):
            return TIFFS
        return (".png", *TIFFS) if format and not format.is_plain else None

    def load(self, targets: Sequence[Target]) -> Source:
        """Gives the first page."""
        if self._arch.formats:
            self._rasters = list(map(self.applier.input_half, read_pages(self.path)))
            try:
                self._format = deep.source_format(self.applier, self._rasters[0], targets)
            except deep.UnfitRaster as error:
                raise UnreadableImage(self.path, error.reason) from error
            warn_of_losses(self.path, self._rasters, self._format)
        return next(self._sources())

    def translate(self, style: Style, output: Output | None, metadata: Metadata) -> Result:
        """Gives the first page, for the sheet. Without an `output`, that is all that it makes."""
        pages = (self._translated(source, style) for source in self._sources())
        first = next(pages)
        picture = deep.picture_of(first, style, self._arch) if self._arch.formats else _as_picture(first)
        if output and self.suffixes(style) is None:
            output.write(_as_picture(first), metadata)
        elif output:
            write_rasters(output.path, chain([first], pages), metadata.dpi, output.signature)
        return Result(picture)

    def _sources(self) -> Iterator[Source]:
        for page in range(self._pages):
            if self._arch.formats:
                source = deep.as_source(self._rasters[page], self._format, self._arch)
            else:
                source = Source(
                    Image.fromarray(self.applier.input_half(np.asarray(opaque(read_image(self.path, page)))))
                )
            if excess := self.applier.excess(source):
                raise UnreadableImage(self.path, excess)
            yield source

    def _translated(self, source: Source, style: Style) -> np.ndarray:
        if self._arch.formats:
            return deep.translate_raster(self.applier, source, self._format, style)
        ((_, _, result),) = self.applier.apply([source], [style.vector])
        picture = result.picture
        return np.atleast_3d(np.asarray(picture.convert("RGB") if picture.mode == "P" else picture))


def _as_picture(raster: np.ndarray) -> Image.Image:
    return Image.fromarray(raster[..., 0] if raster.shape[2] == 1 else raster)
