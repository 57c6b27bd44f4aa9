"""Between a raster's own numbers and the networks' scale, which is that of bytes but not rounded."""

from pathlib import Path

import numpy as np

from ganshift.config_types import PixelFormat
from ganshift.misc.console import log, short_path

SLACK = 0.01  # of the range; resampling overshoots by about that much


def to_scale(raster: np.ndarray, format: PixelFormat, channels: int) -> np.ndarray:
    """Its bands repeat until there are `channels`. What is not a number becomes the lowest value."""
    values = raster[..., np.arange(channels) % format.bands % raster.shape[-1]].astype(np.float32, copy=False)
    values -= format.low
    values *= 255 / (format.high - format.low)
    return np.nan_to_num(values, copy=False).clip(0, 255, out=values)


def from_scale(values: np.ndarray, format: PixelFormat) -> np.ndarray:
    """The inverse. Each band is the mean of its repeats."""
    bands = [values[..., band :: format.bands].mean(-1) for band in range(format.bands)]
    raster = np.stack(bands, -1).clip(0, 255) * np.float64((format.high - format.low) / 255) + format.low
    if np.dtype(format.type).kind == "f":
        return raster.astype(format.type)
    limits = np.iinfo(format.type)
    return raster.round().clip(limits.min, limits.max).astype(format.type)


def finite_range(raster: np.ndarray) -> tuple[float, float] | None:
    finite = raster[np.isfinite(raster)] if raster.dtype.kind == "f" else raster
    return (float(finite.min()), float(finite.max())) if finite.size else None


def is_clipped(low: float, high: float, format: PixelFormat) -> bool:
    slack = SLACK * (format.high - format.low)
    return low < format.low - slack or high > format.high + slack


def warn_of_losses(name: Path, rasters: list[np.ndarray], format: PixelFormat) -> None:
    if not all(np.isfinite(each).all() for each in rasters):
        log.warning(f"{short_path(name)} has values that are not finite. They count as the range's ends.")
    ends = [end for each in rasters for end in finite_range(each) or ()]
    if ends and is_clipped(min(ends), max(ends), format):
        log.warning(
            f"{short_path(name)} has values from {min(ends):g} to {max(ends):g}. They are clipped to the "
            f"model's range, {format.low:g} to {format.high:g}."
        )
