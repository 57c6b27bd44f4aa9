"""Pixel formats. Each encodes a file's own numbers as the networks' floats, and decodes them again.

A raster is a (height, width, bands) array of the file's own type. Encoded, it is a (1, channels, height,
width) tensor in [-1, 1].
"""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from ganshift.config_types import PixelFormat
from ganshift.labels.classes import Classes
from ganshift.media.images import LUMA, pictures_of, to_tensor, with_channels
from ganshift.misc.console import log, short_path
from ganshift.misc.sizes import Size

NO_DATA = 1e30
SLACK = 0.01  # of the range; resampling overshoots by about that much


@dataclass(frozen=True)
class Colour:
    """Grey or RGB, as bytes or as floats in a `value_range`. Transparency is one more channel."""

    channels: int
    value_range: tuple[float, float] | None = None
    is_plain = True
    """Whether an ordinary picture file holds it."""

    def encode(self, raster: np.ndarray) -> Tensor:
        low, high = self.value_range or (0, 255)
        values = torch.from_numpy(np.moveaxis(raster, 2, 0).astype(np.float32, order="C"))[None]
        values.sub_(low).div_((high - low) / 2).sub_(1)
        if raster.shape[2] in (1, 3):
            return with_channels(values, self.channels)
        return torch.cat([with_channels(values[:, :-1], self.channels), values[:, -1:]], 1)

    def decode(self, images: Tensor) -> np.ndarray:
        low, high = self.value_range or (0, 255)
        values = (images[0] + 1).mul_((high - low) / 2).add_(low)
        values = values if self.value_range else values.round_().clamp_(0, 255).byte()
        return np.dstack(list(values.numpy()))

    def show(self, raster: np.ndarray) -> Image.Image:
        return _as_image(Colour(self.channels).decode(self.encode(raster)) if self.value_range else raster)


@dataclass(frozen=True)
class Levels:
    """Any type of number, in any number of bands."""

    format: PixelFormat
    channels: int

    @property
    def is_plain(self) -> bool:
        return self.format.is_plain

    def encode(self, raster: np.ndarray) -> Tensor:
        return to_tensor(torch.from_numpy(to_scale(raster, self.format, self.channels))[None], self.channels)

    def decode(self, images: Tensor) -> np.ndarray:
        return from_scale((images[0].movedim(0, 2).numpy() + 1) * 127.5, self.format)

    def show(self, raster: np.ndarray) -> Image.Image:
        if self.is_plain:
            return _as_image(raster)
        return pictures_of(torch.from_numpy(to_scale(raster, self.format, self.channels))[None])[0]


@dataclass(frozen=True)
class OneHot:
    """Class numbers. Encoded, each class has a channel that holds its probability."""

    classes: Classes
    is_plain = True

    def encode(self, raster: np.ndarray) -> Tensor:
        return F.one_hot(torch.tensor(raster[..., 0]).long(), len(self.classes)).movedim(2, 0)[None].float()

    def decode(self, images: Tensor) -> np.ndarray:
        return images[0].argmax(0)[..., None].byte().numpy()

    def show(self, raster: np.ndarray) -> Image.Image:
        return self.classes.picture(raster[..., 0])


Encoding = Colour | Levels | OneHot


class Picture(NamedTuple):
    """What a reader gives and a writer takes."""

    raster: np.ndarray
    encoding: Encoding

    @property
    def size(self) -> Size:
        return self.raster.shape[0], self.raster.shape[1]

    def encode(self, rows: slice = slice(None), columns: slice = slice(None)) -> Tensor:
        return self.encoding.encode(self.raster[rows, columns])

    def show(self) -> Image.Image:
        """In 8 bits, as a person would see it."""
        return self.encoding.show(self.raster)


def _as_image(raster: np.ndarray) -> Image.Image:
    return Image.fromarray(raster[..., 0] if raster.shape[2] == 1 else raster)


def to_scale(raster: np.ndarray, format: PixelFormat, channels: int) -> np.ndarray:
    """To the scale of bytes, unrounded. Bands repeat to fill `channels`. A missing value is the lowest."""
    if format.bands == 1 and raster.shape[-1] == 3:  # a colour file of a grey domain
        raster = raster @ np.array(LUMA, np.float32)[:, None]
    bands = np.arange(channels) % format.bands % raster.shape[-1]
    values = raster[..., bands].astype(np.result_type(raster, np.float32), copy=False)
    values[~has_value(values)] = format.low
    values.clip(format.low, format.high, out=values)
    values -= format.low
    values *= 255 / (format.high - format.low)
    return values.astype(np.float32, copy=False)


def from_scale(values: np.ndarray, format: PixelFormat) -> np.ndarray:
    """The inverse. Each band is the mean of its repeats."""
    bands = [values[..., band :: format.bands].mean(-1) for band in range(format.bands)]
    raster = np.stack(bands, -1).clip(0, 255) * np.float64((format.high - format.low) / 255) + format.low
    if np.dtype(format.type).kind == "f":
        return raster.astype(format.type)
    limits = np.iinfo(format.type)
    return raster.round().clip(limits.min, limits.max).astype(format.type)


def has_value(raster: np.ndarray) -> np.ndarray:
    """Not NaN, infinite, or the extreme float with which maps mark missing data."""
    return np.abs(raster) < np.float64(NO_DATA) if raster.dtype.kind == "f" else np.ones(raster.shape, bool)


def finite_range(raster: np.ndarray) -> tuple[float, float] | None:
    finite = raster[has_value(raster)] if raster.dtype.kind == "f" else raster
    return (float(finite.min()), float(finite.max())) if finite.size else None


def is_clipped(low: float, high: float, format: PixelFormat) -> bool:
    slack = SLACK * (format.high - format.low)
    return low < format.low - slack or high > format.high + slack


def warn_of_losses(name: Path, rasters: list[np.ndarray], format: PixelFormat) -> None:
    if not all(has_value(each).all() for each in rasters):
        log.warning(f"{short_path(name)} has values that are not finite. They count as the range's lowest.")
    ends = [end for each in rasters for end in finite_range(each) or ()]
    if ends and is_clipped(min(ends), max(ends), format):
        log.warning(
            f"{short_path(name)} has values from {min(ends):g} to {max(ends):g}. They are clipped to the "
            f"model's range, {format.low:g} to {format.high:g}."
        )
