"""Pixel formats. Each encodes a file's own numbers as the networks' floats, and decodes them again.

Encoded, a raster is a (1, channels, height, width) tensor in [-1, 1].
"""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from ganshift.config_types import MATTE, Form, PixelFormat
from ganshift.labels.classes import Classes
from ganshift.media.images import LUMA, UnreadableImage, pictures_of, to_tensor, with_channels
from ganshift.media.rasters import gaps_of, transparent, usual_range, with_gaps
from ganshift.misc.console import log, short_path
from ganshift.misc.sizes import Size

SLACK = 0.01  # of the range; resampling overshoots by about that much
MOST_LOST = 0.05  # of the range, on average, by clipping an input
LEAST_OPACITY = 1e-4
ANY_FORM = Form()


@dataclass(frozen=True)
class Colour:
    """Grey or RGB, as bytes or as floats in a `value_range`. Transparency is one more channel."""

    channels: int
    value_range: tuple[float, float] | None = None
    form: Form = ANY_FORM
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
        colours, transparency = images[:, : self.channels], images[:, self.channels :]
        if self.form.alpha:
            colours, transparency = _unmatted(colours)
        colours = with_channels(colours, 1 if self.form.grey else min(3, self.channels))
        values = (torch.cat([colours, transparency], 1)[0] + 1).mul_((high - low) / 2).add_(low)
        values = values if self.value_range else values.round_().clamp_(0, 255).byte()
        return np.dstack(list(values.numpy()))

    def show(self, raster: np.ndarray) -> Image.Image:
        if not self.value_range:
            return as_image(raster)
        channels = 1 if raster.shape[2] < 3 else min(3, self.channels)
        return as_image(Colour(channels).decode(Colour(channels, self.value_range).encode(raster)))


@dataclass(frozen=True)
class Levels:
    """Any type of number, in any number of bands."""

    format: PixelFormat
    channels: int
    form: Form = ANY_FORM

    @property
    def is_plain(self) -> bool:
        return self.format.is_plain

    def encode(self, raster: np.ndarray) -> Tensor:
        return to_tensor(torch.from_numpy(to_scale(raster, self.format, self.channels))[None], self.channels)

    def decode(self, images: Tensor) -> np.ndarray:
        return from_scale((images[0].movedim(0, 2).numpy() + 1) * 127.5, self.format)

    def show(self, raster: np.ndarray) -> Image.Image:
        if not self.is_plain:
            values = torch.from_numpy(to_scale(np.asarray(raster), self.format, self.channels))
            raster = with_gaps(np.asarray(pictures_of(values[None])[0]), gaps_of(raster))
        return as_image(raster)


@dataclass(frozen=True)
class OneHot:
    """Class numbers. Encoded, each class has a channel that holds its probability."""

    classes: Classes
    form = ANY_FORM
    is_plain = True

    def encode(self, raster: np.ndarray) -> Tensor:
        return F.one_hot(torch.tensor(raster[..., 0]).long(), len(self.classes)).movedim(2, 0)[None].float()

    def decode(self, images: Tensor) -> np.ndarray:
        return images[0].argmax(0)[..., None].byte().numpy()

    def show(self, raster: np.ndarray) -> Image.Image:
        return (
            as_image(self.coloured(raster))
            if np.ma.is_masked(raster)
            else self.classes.picture(raster[..., 0])
        )

    def coloured(self, raster: np.ndarray) -> np.ndarray:
        return with_gaps(self.classes.coloured(np.asarray(raster)[..., 0]), gaps_of(raster))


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


def as_image(raster: np.ndarray) -> Image.Image:
    """Of bytes."""
    raster = transparent(raster)
    return Image.fromarray(raster[..., 0] if raster.shape[2] == 1 else raster)


def _unmatted(images: Tensor) -> tuple[Tensor, Tensor]:
    """The colours and the transparency of a `MATTE` (Smith and Blinn 1996)."""
    on_white, on_black = ((images.clamp(-1, 1) + 1) / 2).split(MATTE // 2, 1)
    opacity = (1 - (on_white - on_black).mean(1, keepdim=True)).clamp(0, 1)
    colours = (on_white + on_black - 1 + opacity) / 2 / opacity.clamp(min=LEAST_OPACITY)
    return 2 * colours.clamp(0, 1) - 1, 2 * opacity - 1


def to_scale(raster: np.ndarray, format: PixelFormat, channels: int) -> np.ndarray:
    """To the scale of bytes, unrounded. Bands repeat to fill `channels`."""
    if format.bands == 1 and raster.shape[-1] == 3:  # a colour file of a grey domain
        raster = raster @ np.array(LUMA, np.float32)[:, None]
    bands = np.arange(channels) % format.bands % raster.shape[-1]
    values = raster[..., bands].astype(np.result_type(raster, np.float32), copy=False)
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


def is_clipped(low: float, high: float, format: PixelFormat) -> bool:
    slack = SLACK * (format.high - format.low)
    return low < format.low - slack or high > format.high + slack


def check_range(name: Path, rasters: list[np.ndarray], format: PixelFormat) -> None:
    """Refuses what clipping would change much. A lone extreme value counts for little."""
    lost, count, width = 0.0, 0, format.high - format.low
    for values in map(np.ma.compressed, rasters):
        outside = values[(values < format.low) | (values > format.high)].astype(float)
        lost += (abs(outside - outside.clip(format.low, format.high)) / width).clip(max=1).sum()
        count += values.size
    if not lost:
        return
    ends = [end for each in rasters if np.ma.count(each) for end in usual_range(each)]
    found, known = f"values from {min(ends):.7g} to {max(ends):.7g}", f"{format.low:.7g} to {format.high:.7g}"
    if lost > MOST_LOST * count:
        raise UnreadableImage(
            name, f"it has {found}, far outside the model's range of {known}; convert it to those units"
        )
    if is_clipped(min(ends), max(ends), format):
        log.warning(f"{short_path(name)} has {found}. They are clipped to the model's range, {known}.")
