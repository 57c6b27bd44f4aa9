"""Between a raster's own numbers and the networks' scale, which is that of bytes but not rounded."""

from pathlib import Path

import numpy as np

from ganshift.config_types import PixelFormat
from ganshift.media.images import LUMA
from ganshift.misc.console import log, short_path

NO_DATA = 1e30
SLACK = 0.01  # of the range; resampling overshoots by about that much


def to_scale(raster: np.ndarray, format: PixelFormat, channels: int) -> np.ndarray:
    """Its bands repeat until there are `channels`. A missing value becomes the lowest."""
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
