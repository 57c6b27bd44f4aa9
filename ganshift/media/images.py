"""The one image reader, and the way between pictures and tensors."""

import importlib
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageOps, PngImagePlugin, UnidentifiedImageError
from torch import Tensor

from ganshift.media.decoding import upright
from ganshift.misc.errors import UserError
from ganshift.misc.files import replacing, walk
from ganshift.misc.sizes import Size

with suppress(ImportError):
    importlib.import_module("pillow_heif").register_heif_opener()

FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF", "PPM", "HEIF")
HEIC = (".heic", ".heif")  # known even without pillow-heif, so that such files are named and not overlooked
SUFFIXES = frozenset(
    [*HEIC, *(suffix for suffix, name in Image.registered_extensions().items() if name in FORMATS)]
)
MOST_PIXELS = 120_000_000
TOO_LARGE = f"it has more than {MOST_PIXELS:,} pixels"
IMAGENET_MEAN, IMAGENET_SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
LUMA = (0.299, 0.587, 0.114)

PngImagePlugin.MAX_TEXT_CHUNK = 32 * 2**20  # Photoshop's history can outgrow the default
warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # MOST_PIXELS is the limit


class UnreadableImage(UserError):
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"Cannot read {path}: {reason}.")
        self.path, self.reason = path, reason


def find_images(folder: Path, below: str = "") -> list[str]:
    return walk(folder, SUFFIXES, below)


def read_image(path: Path, page: int = 0) -> Image.Image:
    """The picture upright, as 8-bit RGB, or RGBA where it has transparency."""
    with opened(path) as image:
        if page:
            image.seek(page)
        return upright(image)


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    """The file as it is stored. Whatever goes wrong in decoding it becomes `UnreadableImage`."""
    try:
        # Given a path, Pillow maps plain TIFFs into memory, and then scrambles those that are turned.
        with (
            path.open("rb") as file,
            Image.open(file, formats=[name for name in FORMATS if name in Image.OPEN]) as image,
        ):
            if image.width * image.height > MOST_PIXELS:
                raise ValueError(TOO_LARGE)
            yield image
    except UnidentifiedImageError as error:
        if path.suffix.lower() in HEIC and "HEIF" not in Image.OPEN:
            raise UnreadableImage(path, "HEIC needs pip install pillow-heif") from error
        raise UnreadableImage(path, "it is not an image in a known format") from error
    except Image.DecompressionBombError as error:  # Pillow's own limit lies above ours
        raise UnreadableImage(path, TOO_LARGE) from error
    except (
        OSError,
        ValueError,
        SyntaxError,
        EOFError,
        RuntimeError,
        TypeError,
        struct.error,
    ) as error:
        raise UnreadableImage(path, getattr(error, "strerror", None) or str(error)) from error


def opaque(image: Image.Image) -> Image.Image:
    """On white, because the colour under a transparent pixel is arbitrary."""
    if image.mode != "RGBA":
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")


def resize(image: Image.Image, size: Size) -> Image.Image:
    """Pillow would copy an image that has the size already, and the largest take half a gigabyte."""
    return image if image.size == size[::-1] else image.resize(size[::-1], Image.Resampling.BICUBIC)


def in_mode(image: Image.Image, mode: str) -> Image.Image:
    """Like `resize`, it makes no needless copy."""
    return image if image.mode == mode else image.convert(mode)


def fit(image: Image.Image, size: Size) -> Image.Image:
    """Scaled to cover `size` and cropped to its middle, never squashed."""
    return ImageOps.fit(opaque(image), size[::-1], Image.Resampling.BICUBIC)


def to_tensor(pixels: Tensor, channels: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """(n, height, width, bands) on the scale of bytes to (n, channels, height, width) in [-1, 1]."""
    images = pixels.to(dtype, copy=True).div_(127.5).sub_(1).permute(0, 3, 1, 2)
    if channels == images.shape[1]:
        return images
    if channels == 3:
        return as_colour(images)
    red, green, blue = (weight * plane for weight, plane in zip(LUMA, images.unbind(1), strict=True))
    return (red + green + blue)[:, None]


def as_colour(images: Tensor) -> Tensor:
    """Red, green and blue are each the mean of every third channel."""
    if (channels := images.shape[1]) in (1, 3):
        return images.expand(-1, 3, -1, -1)
    return torch.stack([images[:, colour % channels :: 3].mean(1) for colour in range(3)], 1)


def for_imagenet(images: Tensor) -> Tensor:
    """From [-1, 1] to the scale that networks trained on ImageNet expect."""
    # Filled in place, since a copy from the host would wait for the device, and end a CUDA graph.
    mean, spread = (
        torch.cat([images.new_full((1, 1, 1), value) for value in each])
        for each in (IMAGENET_MEAN, IMAGENET_SPREAD)
    )
    return ((as_colour(images) + 1) / 2 - mean) / spread


def square(images: Tensor, side: int) -> Tensor:
    """The middle square of each image, scaled to `side`."""
    height, width = images.shape[2:]
    short = min(height, width)
    images = images.narrow(2, (height - short) // 2, short).narrow(3, (width - short) // 2, short)
    return images if short == side else F.interpolate(images, side, mode="bilinear", antialias=True)


def to_pixels(images: Tensor) -> Tensor:
    """To colour bytes on the CPU."""
    pixels = ((as_colour(images).float() + 1) * 127.5).round().clamp(0, 255).to(torch.uint8)
    return pixels.permute(0, 2, 3, 1).cpu().contiguous()


def as_uint8(pixels: Tensor) -> Tensor:
    """What deep pixels look like."""
    return to_pixels(to_tensor(pixels, 3)) if pixels.is_floating_point() else pixels


def pixels_of(image: Image.Image) -> Tensor:
    """A batch of one."""
    return torch.from_numpy(np.array(image))[None]


def pictures_of(pixels: Tensor) -> list[Image.Image]:
    return [Image.fromarray(each) for each in as_uint8(pixels).numpy()]


def write_image(path: Path, image: Image.Image) -> None:
    with replacing(path, sync=False) as partial:
        image.save(partial)
