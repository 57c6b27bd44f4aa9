"""Between the forms in which programs hold an image and rasters."""

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ganshift.media.pixels import Colour
from ganshift.media.reading import in_8_bits, read_image
from ganshift.misc.errors import UserError

AnyImage: TypeAlias = str | os.PathLike[str] | Image.Image | np.ndarray | Tensor
FORMS = (
    "Give a path, a Pillow image, a (height, width, channels) array of bytes or of floats in [0, 1], "
    "or a (channels, height, width) tensor of bytes or of floats in [-1, 1]."
)
ValueRange: TypeAlias = Sequence[float] | None
BANDS = ((), (1,), (2,), (3,), (4,))
OVERSHOOT = 0.25  # of the range; sharp resampling reaches that far beyond it


def is_batch(image: AnyImage) -> bool:
    return isinstance(image, np.ndarray | Tensor) and image.ndim == 4 and len(image) > 0


def require_no_gradients(value: object) -> None:
    if isinstance(value, Tensor) and value.requires_grad and torch.is_grad_enabled():
        raise UserError("This tensor requires gradients, and none would reach it. Give tensor.detach().")


def range_of(image: AnyImage, value_range: ValueRange) -> tuple[float, float] | None:
    """That of its floats: the one that is given, or else [0, 1] for an array and [-1, 1] for a tensor."""
    require_no_gradients(image)
    low, high = _usual_range(image) if value_range is None else _checked(value_range)
    if not isinstance(image, np.ndarray | Tensor) or not _has_floats(image):
        return None
    least, most = float(image.min()), float(image.max())
    if isinstance(image, Tensor) and value_range is None and least >= 0:
        raise UserError(
            "This tensor has no negative value, so its range is unclear. Pass value_range=(0, 1) for what "
            "ToTensor gives, or value_range=(-1, 1)."
        )
    slack = OVERSHOOT * (high - low)
    if not low - slack <= least <= most <= high + slack:
        raise UserError(
            f"Expected floats in [{low:g}, {high:g}], but they run from {least:g} to {most:g}. "
            "Pass their value_range, or undo their normalisation."
        )
    return low, high


def as_raster(image: AnyImage) -> np.ndarray:
    """Grey or RGB, with or without transparency, as bytes or floats."""
    if isinstance(image, str | os.PathLike | Image.Image):
        return np.asarray(as_picture(image))
    if isinstance(image, Tensor) and image.ndim in (2, 3):
        values = image.detach().cpu().movedim(0, -1 if image.ndim == 3 else 0)
        image = (values.float() if values.is_floating_point() else values).numpy()
    if not isinstance(image, np.ndarray) or image.ndim < 2 or image.shape[2:] not in BANDS:
        shape = getattr(image, "shape", "?")
        raise UserError(f"Cannot use a {type(image).__name__} of shape {shape}. {FORMS}")
    if not image.size or not (image.dtype == np.uint8 or _has_floats(image)):
        raise UserError(f"Cannot use these {image.size} numbers of type {image.dtype} as an image. {FORMS}")
    return np.atleast_3d(image)


def as_picture(image: AnyImage) -> Image.Image:
    """Upright, as RGB or RGBA."""
    if isinstance(image, str | os.PathLike):
        return read_image(Path(image))
    if not isinstance(image, Image.Image):
        raster = as_raster(image)
        image = Colour(3, _usual_range(image) if _has_floats(raster) else None).show(raster)
    return in_8_bits(image)


def in_form_of(raster: np.ndarray, original: np.ndarray | Tensor) -> np.ndarray | Tensor:
    """The inverse of `as_raster`."""
    if isinstance(original, Tensor):
        return torch.from_numpy(raster).movedim(2, 0).to(original)
    is_flat = original.ndim == 2 and raster.shape[2] == 1
    return (raster[..., 0] if is_flat else raster).astype(original.dtype)


def _checked(value_range: Sequence[float]) -> tuple[float, float]:
    with suppress(TypeError, ValueError):
        low, high = value_range
        if 0 < high - low < math.inf:
            return float(low), float(high)
    raise UserError(f"value_range is the lowest and the highest value, such as (0, 1), not {value_range!r}.")


def _has_floats(values: np.ndarray | Tensor) -> bool:
    is_float = values.is_floating_point() if isinstance(values, Tensor) else values.dtype.kind == "f"
    return is_float and 0 not in values.shape


def _usual_range(image: AnyImage) -> tuple[float, float]:
    return (-1, 1) if isinstance(image, Tensor) else (0, 1)
