"""Rasters: (height, width, bands) arrays of a file's own numbers, masked where values are missing."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from ganshift.config_types import MOST_BANDS, MOST_COLOURS
from ganshift.media.images import MOST_PIXELS, TOO_LARGE, Unfit
from ganshift.misc.sizes import Size

MOST_NUMBERS, MOST_PAGES = 2**29, 10_000  # in a file
BAND_AXES = "SC"  # tifffile's names for samples and channels
SIDEWAYS, BOTTOM_UP, MIRRORED = (5, 6, 7, 8), (3, 4, 7, 8), (2, 3, 6, 7)  # EXIF's orientations
NO_DATA = np.float64(1e19)  # maps and climate models mark missing data with floats beyond it
USUAL_MARKS = (-999, -9999, -32767, -32768, -99999)  # of missing data
RARE, FAR = 0.01, 2  # an outlier's fraction of the pixels, and its distance in spans of the other values
SAMPLE_SIDE = 32  # a grid of so many pixels a side gives most photos away
MOST_LAYERS, SOFT_STEP = 16, 2  # more levels, with most neighbours that close, are shades and not labels
SENSOR_BITS = (8, 10, 12, 14, 16)
OVERSHOOT = 1.5  # resampling and highlights take some floats beyond black and white


class Header(NamedTuple):
    type: str = "uint8"
    bands: int = 3
    pages: int = 1
    size: Size = (0, 0)
    """Of the first page, upright."""
    plain: bool = True
    """Whether 8-bit colour holds all of it."""
    alpha: bool = False
    """Whether the last band is transparency."""
    declares_gaps: bool = False
    is_animation: bool = False
    is_slide: bool = False
    """A tiled slide or map that is too large to hold."""

    @classmethod
    def of(cls, kind: np.dtype, shape: Sequence[int], axes: str, alpha: bool) -> "Header":
        sides = dict(zip(axes, shape, strict=True))
        bands, size = math.prod(sides.get(axis, 1) for axis in BAND_AXES), (sides["Y"], sides["X"])
        if kind.kind not in "buif" or kind.itemsize > 8:
            raise Unfit(f"its numbers are {kind}")
        if bands > MOST_BANDS:
            raise Unfit(f"it has {bands} bands, and the limit is {MOST_BANDS}")
        name, alpha = "uint8" if kind.kind == "b" else kind.name, alpha and bands in (2, 4)
        plain = name == "uint8" and bands - alpha in (1, 3) and "C" not in axes
        return cls(name, bands, math.prod(shape) // (bands * math.prod(size)), size, plain, alpha)

    @property
    def may_have_gaps(self) -> bool:
        return self.declares_gaps or self.alpha or not self.type.startswith("u")

    def __str__(self) -> str:
        return "8-bit colour or grey" if self.plain else f"{self.bands} band(s) of {self.type}"


def excess(headers: Sequence[Header]) -> str | None:
    """Why a file with these stacks is too large to hold, if it is."""
    if max(math.prod(each.size) for each in headers) > MOST_PIXELS:
        return TOO_LARGE
    if sum(each.pages for each in headers) > MOST_PAGES:
        return f"it has more than {MOST_PAGES:,} pages"
    if sum(each.pages * each.bands * math.prod(each.size) for each in headers) > MOST_NUMBERS:
        return f"it holds more than {MOST_NUMBERS:,} numbers; split the stack"
    return None


def likely_axes(axes: str, shape: Sequence[int]) -> str:
    """Q is an axis without a name. A (height, width, bands) array would pass for many narrow pages."""
    if axes.endswith("QYX") and shape[-1] <= min(MOST_BANDS, min(shape[-3:-1]) / 2):
        return f"{axes[:-3]}YXS"
    return axes


def as_pages(values: np.ndarray, axes: str) -> np.ndarray:
    last = [axes.index(each) for each in f"YX{BAND_AXES}" if each in axes]
    values = np.moveaxis(values, last, range(-len(last), 0))
    height, width, *bands = values.shape[-len(last) :]
    return values.reshape(-1, height, width, math.prod(bands))


def turned(raster: np.ndarray, orientation: int) -> np.ndarray:
    raster = raster.swapaxes(0, 1) if orientation in SIDEWAYS else raster
    return raster[:: -1 if orientation in BOTTOM_UP else 1, :: -1 if orientation in MIRRORED else 1]


def by_band(change: Callable[[Image.Image], Image.Image], values: np.ndarray) -> np.ndarray:
    """Lets what works on a picture work on a raster, in float32."""
    bands = (Image.fromarray(each.astype(np.float32)) for each in np.moveaxis(values, 2, 0))
    return np.stack([np.asarray(change(each)) for each in bands], 2)


def gaps_of(raster: np.ndarray) -> np.ndarray | None:
    """(height, width). A pixel that lacks one band counts as missing."""
    return np.asarray(np.ma.getmaskarray(raster).any(2)) if np.ma.is_masked(raster) else None


def with_gaps(raster: np.ndarray, *more: np.ndarray | None) -> np.ndarray:
    """A plain array where nothing is missing."""
    every = [each for each in (gaps_of(raster), *more) if each is not None and each.any()]
    if not every:
        return np.asarray(raster)
    return np.ma.masked_array(raster, np.logical_or.reduce(every)[..., None].repeat(raster.shape[2], 2))


def without_marks(raster: np.ndarray) -> np.ndarray:
    """Masks what is missing though no file says so: NaN, extreme floats, and a mark well below the rest."""
    if raster.dtype.kind not in "if":
        return with_gaps(raster)
    raster = with_gaps(raster, ~(np.abs(np.asarray(raster)) < NO_DATA).all(2))
    known = np.ma.compressed(raster)
    lowest = float(known.min(initial=0))
    if lowest not in USUAL_MARKS and lowest > -9999:
        return raster
    if (rest := known[known > lowest]).size:
        low, high = usual_range(rest)
        least_gap = (high - low) / (10 if lowest in USUAL_MARKS else 1)
        if float(rest.min()) - lowest <= least_gap:
            return raster
    return with_gaps(raster, (np.asarray(raster) == lowest).any(2))


def filled(raster: np.ndarray) -> np.ndarray:
    """Each gap mirrors what lies beside it, so that the networks see only measured values, and no edge."""
    if (gaps := gaps_of(raster)) is None or gaps.all():
        return np.ma.filled(raster, 0)
    from scipy.ndimage import distance_transform_edt  # it takes a moment, and most files have no gap

    nearest = distance_transform_edt(gaps, return_distances=False, return_indices=True)[:, gaps]
    mirrored = (2 * nearest - np.nonzero(gaps)).clip(0, np.array(gaps.shape)[:, None] - 1)
    values = np.array(raster)
    values[gaps] = values[tuple(np.where(gaps[tuple(mirrored)], nearest, mirrored))]
    return values


def transparent(raster: np.ndarray) -> np.ndarray:
    """With its gaps as transparency, which is all that a picture file has for them."""
    if (gaps := gaps_of(raster)) is None:
        return raster
    values = np.pad(np.asarray(raster), ((0, 0), (0, 0), (0, raster.shape[2] % 2)))
    alpha = np.iinfo(raster.dtype).max if raster.shape[2] % 2 else values[..., -1]
    values[..., -1] = np.where(gaps, 0, alpha)
    return values


def usual_range(raster: np.ndarray) -> tuple[float, float]:
    """From the lowest to the highest value, but for rare ones that a wide gap parts from all others.

    A percentile would also cut off what is rare and real, such as a few bright cells in the dark.
    """
    levels, counts = np.unique(np.ma.compressed(raster), return_counts=True)
    if not levels.size:
        return 0, 0
    # The core, which always stays, has nearly all of the pixels, and the middle four fifths of the levels.
    levels, tenth = levels.astype(float), (len(levels) + 5) // 10
    first, last = np.searchsorted(counts.cumsum(), np.array([RARE, 1 - RARE]) * counts.sum())
    first, last = min(first, tenth), max(last, len(levels) - 1 - tenth)
    return _before_a_gap(levels[first::-1], levels[last]), _before_a_gap(levels[last:], levels[first])


def _before_a_gap(outwards: np.ndarray, other_end: float) -> float:
    """The last of these levels, which lead away from the core, that no wide gap parts from it."""
    is_gap = abs(np.diff(outwards)) > FAR * abs(outwards[:-1] - other_end)
    return float(outwards[is_gap.argmax() if is_gap.any() else -1])


def black_and_white(kind: np.dtype, low: float, high: float) -> tuple[float, float]:
    """For showing such values in 8 bits. A sensor's 12 bits come in a file of 16, which does not say so."""
    slack = OVERSHOOT if kind.kind == "f" else 1
    whites = [1] * (kind.kind == "f") + [2**bits - 1 for bits in SENSOR_BITS]
    white = next((each for each in whites if high <= each * slack), high)
    return 0 if low >= white * (1 - slack) else low, white


def flat_colours(raster: np.ndarray) -> list[list[int]]:
    """Those of a picture that has only a few, in areas and not as noise or shading, such as a label map."""
    sample = raster[:: 1 + raster.shape[0] // SAMPLE_SIDE, :: 1 + raster.shape[1] // SAMPLE_SIDE]
    seen = len(set(map(tuple, sample.reshape(-1, raster.shape[2]).tolist())))
    if raster.dtype.kind == "f" or seen > MOST_COLOURS:
        return []
    left, right = raster[:, :-1], raster[:, 1:]
    changes = (left != right).any(2)
    lone_pixels = changes[:, :-1] & changes[:, 1:]
    if 2 * lone_pixels.sum() > changes.sum():  # noise
        return []
    steps = abs(right[changes].astype(float) - left[changes]).max(1)
    if seen > MOST_LAYERS and (steps <= SOFT_STEP).sum() > 0.75 * len(steps):  # shading
        return []
    colours = np.unique(np.concatenate([raster[:, 0], right[changes]]), axis=0)
    return list(colours.tolist()) if len(colours) <= MOST_COLOURS else []
