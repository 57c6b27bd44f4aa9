"""Between the forms in which programs hold an image and the translator's pictures."""

import os
from pathlib import Path
from typing import TypeAlias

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


def is_batch(image: AnyImage) -> bool:
    return isinstance(image, np.ndarray | Tensor) and image.ndim == 4 and len(image) > 0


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
    if image.dtype.kind == "f" and image.size and -0.5 < image.min() <= image.max() < 2:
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
