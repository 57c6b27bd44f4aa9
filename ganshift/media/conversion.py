"""Between the forms in which programs hold an image and the translator's pictures."""

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ganshift.media.decoding import upright
from ganshift.media.images import read_image
from ganshift.misc.errors import UserError

AnyImage: TypeAlias = str | os.PathLike[str] | Image.Image | np.ndarray | Tensor
FORMS = (
    "Give a path, a Pillow image, a (height, width, channels) array of bytes or of floats in [0, 1], "
    "or a (channels, height, width) tensor of bytes or of floats in [-1, 1]."
)
ValueRange: TypeAlias = Sequence[float] | None
OVERSHOOT = 0.25  # of the range; sharp resampling reaches that far beyond it


def is_batch(image: AnyImage) -> bool:
    return isinstance(image, np.ndarray | Tensor) and image.ndim == 4 and len(image) > 0


def require_no_gradients(value: object) -> None:
    if isinstance(value, Tensor) and value.requires_grad and torch.is_grad_enabled():
        raise UserError("This tensor requires gradients, and none would reach it. Give tensor.detach().")


def check_value_range(value_range: ValueRange) -> None:
    with suppress(TypeError, ValueError):
        low, high = (0, 1) if value_range is None else value_range
        if 0 < high - low < math.inf:
            return
    raise UserError(f"value_range is the lowest and the highest value, such as (0, 1), not {value_range!r}.")


def in_usual_range(image: AnyImage, value_range: ValueRange) -> AnyImage:
    """Floats as the other functions here take them: an array's in [0, 1], and a tensor's in [-1, 1]."""
    require_no_gradients(image)
    if not isinstance(image, np.ndarray | Tensor) or not _has_floats(image):
        return image
    least, most = float(image.min()), float(image.max())
    if isinstance(image, Tensor) and value_range is None and least >= 0:
        raise UserError(
            "This tensor has no negative value, so its range is unclear. Pass value_range=(0, 1) for what "
            "ToTensor gives, or value_range=(-1, 1)."
        )
    low, high = _usual_range(image) if value_range is None else value_range
    slack = OVERSHOOT * (high - low)
    if not low - slack <= least <= most <= high + slack:
        raise UserError(
            f"Expected floats in [{low:g}, {high:g}], but they run from {least:g} to {most:g}. "
            "Pass their value_range, or undo their normalisation."
        )
    return image if value_range is None else _rescaled(image, value_range, _usual_range(image))


def in_range_of(result: AnyImage, original: AnyImage, value_range: ValueRange) -> AnyImage:
    """The inverse of `in_usual_range`. A range that was given is never exceeded."""
    if value_range is None or not isinstance(result, np.ndarray | Tensor) or not _has_floats(result):
        return result
    assert isinstance(original, np.ndarray | Tensor)
    values: Any = _rescaled(result, _usual_range(result), value_range).clip(*value_range)
    return values.to(original) if isinstance(original, Tensor) else values.astype(original.dtype)


def _has_floats(values: np.ndarray | Tensor) -> bool:
    is_float = values.is_floating_point() if isinstance(values, Tensor) else values.dtype.kind == "f"
    return is_float and 0 not in values.shape


def _usual_range(values: np.ndarray | Tensor) -> tuple[float, float]:
    return (-1, 1) if isinstance(values, Tensor) else (0, 1)


def _rescaled(values: np.ndarray | Tensor, old: Sequence[float], new: Sequence[float]) -> Any:
    """In at least single precision, since half would round to less than bytes."""
    if isinstance(values, Tensor):
        values = values.to(torch.promote_types(values.dtype, torch.float32))
    else:
        values = values.astype(np.promote_types(values.dtype, np.float32))
    return (values - old[0]) * ((new[1] - new[0]) / (old[1] - old[0])) + new[0]


def as_picture(image: AnyImage) -> Image.Image:
    if isinstance(image, str | os.PathLike):
        return read_image(Path(image))
    if isinstance(image, Image.Image):
        try:
            return upright(image)
        except OSError as error:
            raise UserError(f"Cannot read the image: {error}.") from error
    if isinstance(image, Tensor) and image.ndim in (2, 3):
        values = image.detach().cpu().movedim(0, -1 if image.ndim == 3 else 0)
        return as_picture(((values.float() + 1) / 2 if values.is_floating_point() else values).numpy())
    if (
        not isinstance(image, np.ndarray)
        or image.shape[2:] not in ((), (1,), (2,), (3,), (4,))
        or image.ndim < 2
    ):
        raise UserError(
            f"Cannot use a {type(image).__name__} of shape {getattr(image, 'shape', '?')}. {FORMS}"
        )
    if image.dtype.kind == "f":
        image = (255 * image).round().clip(0, 255).astype(np.uint8)
    if image.dtype != np.uint8 or not image.size:
        raise UserError(f"Cannot use these {image.size} numbers of type {image.dtype} as an image. {FORMS}")
    return upright(Image.fromarray(image[..., 0] if image.shape[2:] == (1,) else image))


def in_form_of(picture: Image.Image, original: AnyImage) -> AnyImage:
    if not isinstance(original, np.ndarray | Tensor):
        return picture
    values = np.array(picture)
    if isinstance(original, np.ndarray):
        values = np.atleast_3d(values) if original.ndim == 3 else values
        return (values / 255).astype(original.dtype) if original.dtype.kind == "f" else values
    planes = torch.from_numpy(np.atleast_3d(values)).movedim(2, 0)
    return (planes / 127.5 - 1 if original.is_floating_point() else planes).to(original)


def exact_pixels(image: AnyImage) -> Tensor | None:
    """A colour tensor of floats as a batch of one on the scale of bytes, but not rounded."""
    if isinstance(image, Tensor) and image.is_floating_point() and image.ndim == 3 and len(image) == 3:
        return (image.detach().cpu().double().movedim(0, 2)[None] + 1) * 127.5
    return None
