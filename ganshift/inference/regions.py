"""Translating only a part of a picture. A grey mask says how much of each pixel comes from the result."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps
from torch import Tensor

from ganshift.media.conversion import AnyImage, as_picture, as_raster
from ganshift.media.images import TURNS, UnreadableImage, opaque, opened
from ganshift.media.pixels import Colour, Levels, OneHot, Picture, as_image
from ganshift.media.rasters import SIDEWAYS, gaps_of, with_gaps
from ganshift.misc.errors import UserError
from ganshift.misc.sizes import Size

MOST_TINT = 32  # between the channels of a grey that went through JPEG


class Region(NamedTuple):
    mask: Image.Image
    """White where the picture is translated."""
    orientation: int = 1
    """The EXIF tag of the picture."""

    @classmethod
    def read(cls, mask: AnyImage, *, keep: bool, of: AnyImage | None = None) -> "Region":
        """With `keep`, white is what stays. It is a part `of` a picture, whose file may be stored turned."""
        grey = _as_grey(mask)
        return cls(ImageOps.invert(grey) if keep else grey, _orientation(of))

    def fitted(self, size: Size, name: Path) -> np.ndarray:
        """Bytes of that size. A mask that has the shape of the stored pixels is turned as they are."""
        mask, (height, width) = self.mask, size
        if self.orientation in SIDEWAYS and _misfit(mask.size, size) < _misfit(mask.size, (width, height)):
            mask = mask.transpose(TURNS[self.orientation])
        if _misfit(mask.size, (width, height)) > 1:
            raise UnreadableImage(
                name, f"it is {width}×{height}, and its mask of {mask.width}×{mask.height} has another shape"
            )
        # A smoother filter would reach into what must stay.
        return np.asarray(mask.resize((width, height), Image.Resampling.BOX))


def blended(original: Picture, result: Picture, weights: np.ndarray) -> Picture:
    """Where a weight is 0, the original's own numbers. It has colour and transparency if either has."""
    before, after = np.asarray(original.raster), np.asarray(result.raster)
    if isinstance(result.encoding, OneHot) or not _are_alike(original, result):
        raise UserError("This result has another pixel format than its input, so no part can stay as it is.")
    if before.shape[2] != after.shape[2]:
        floats = result.encoding.value_range if isinstance(result.encoding, Colour) else None
        solid = floats[1] if floats else 255
        before, after = _with_bands_of(before, after, solid), _with_bands_of(after, before, solid)
    raster = np.empty_like(before)
    for row, weight in enumerate(weights):  # row by row, which bounds the memory
        mixed = before[row] + weight[:, None] / 255 * (after[row].astype(float) - before[row])
        raster[row] = mixed if raster.dtype.kind == "f" else mixed.round()
    return Picture(with_gaps(raster, gaps_of(result.raster)), result.encoding)


def _as_grey(mask: AnyImage) -> Image.Image:
    """Transparency counts as black. In a mask of only zeros and ones, one is white."""
    if isinstance(mask, np.ndarray | Tensor) and "uint8" not in str(mask.dtype):
        fractions = as_raster(mask * 1.0)
        if not 0 <= fractions.min() <= fractions.max() <= 1:
            raise UserError("A region holds booleans, bytes, or numbers from 0 to 1.")
        mask = as_image((255 * fractions).round().astype(np.uint8))
    name = Path(mask) if isinstance(mask, str | os.PathLike) else Path("the mask")
    drawn = as_picture(mask)
    picture = opaque(drawn, "black")
    if drawn.mode == "RGBA" and not picture.getbbox() and np.ptp(np.asarray(drawn)[..., 3]):
        raise UnreadableImage(name, "it is black on transparency, which counts as black too; draw in white")
    if np.ptp(np.asarray(picture), axis=2).max() > MOST_TINT:
        raise UnreadableImage(name, "it has colours, and a region is drawn in white, grey and black")
    grey = picture.convert("L")
    return grey.point(lambda value: 255 * value) if grey.getextrema()[1] == 1 else grey


def _orientation(picture: AnyImage | None) -> int:
    if isinstance(picture, str | os.PathLike):
        with suppress(UnreadableImage), opened(Path(picture)) as image:  # it may be a video or an array
            return _orientation(image)
    return picture.getexif().get(ExifTags.Base.Orientation, 1) if isinstance(picture, Image.Image) else 1


def _misfit(first: Size, second: Size) -> float:
    """Between two shapes, in pixels of the smaller one. Rounding a scaled size makes less than one."""
    return abs(first[0] * second[1] - first[1] * second[0]) / max(*first, *second)


def _are_alike(original: Picture, result: Picture) -> bool:
    if not isinstance(result.encoding, Levels) or (original.encoding.is_plain and result.encoding.is_plain):
        return True
    return (original.raster.dtype, original.raster.shape) == (result.raster.dtype, result.raster.shape)


def _with_bands_of(raster: np.ndarray, other: np.ndarray, solid: float) -> np.ndarray:
    """Both are grey or RGB, with or without transparency, which is `solid` where there was none."""
    colours = 3 if max(raster.shape[2], other.shape[2]) > 2 else 1
    own = 3 if raster.shape[2] > 2 else 1
    bands = [raster[..., :own].repeat(colours // own, 2), raster[..., own:]]
    if raster.shape[2] % 2 > other.shape[2] % 2:
        bands.append(np.full_like(raster[..., :1], solid))
    return np.dstack(bands)
