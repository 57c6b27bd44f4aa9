"""Finding images by folder or name, making Pillow's upright 8-bit sRGB, and making tensors of them."""

import importlib
import io
import re
import unicodedata
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from posixpath import splitext

import numpy as np
import tifffile
import torch
import torch.nn.functional as F
from PIL import ExifTags, Image, ImageCms, ImageOps, ImageSequence, PngImagePlugin, UnidentifiedImageError
from torch import Tensor

from ganshift.config_types import MATTE
from ganshift.misc.console import log, short_path
from ganshift.misc.errors import UserError, listing
from ganshift.misc.files import replacing, walk
from ganshift.misc.sizes import Size

with suppress(ImportError):
    importlib.import_module("pillow_heif").register_heif_opener()

Image.init()
# EPS runs Ghostscript, and IPTC may hold EPS. Pillow misreads FITS, and only recognises the others.
UNREAD = ("EPS", "IPTC", "FITS", "BUFR", "GRIB", "HDF5", "MPEG", "WMF")
FORMATS = [name for name in Image.ID if name not in UNREAD]
HEIC = (".heic", ".heif")  # known even without pillow-heif, so that the message can name it
ARRAYS = (".npy", ".npz")
PICTURES = frozenset(
    [*HEIC, *(f".{each}" for each in tifffile.TIFF.FILE_EXTENSIONS if "." not in each)]
    # Pillow opens MPO through JPEG.
    + [suffix for suffix, name in Image.registered_extensions().items() if name in (*FORMATS, "MPO")]
)
SUFFIXES = PICTURES.union(ARRAYS)
IMAGE_SUFFIX = re.compile(f"({'|'.join(map(re.escape, sorted(SUFFIXES)))})$", re.IGNORECASE)
MOST_PIXELS = 120_000_000
TOO_LARGE = f"it has more than {MOST_PIXELS:,} pixels"
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
LUMA = (0.299, 0.587, 0.114)

PngImagePlugin.MAX_TEXT_CHUNK = 32 * 2**20  # Photoshop's history can outgrow the default
warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # MOST_PIXELS is the limit

PROFILED_MODES = {"RGB ": "RGB", "GRAY": "L", "CMYK": "CMYK"}
LOW_DEPTH_SCALES = {"L;2": 85, "L;4": 17}
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class UnreadableImage(UserError):
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"Cannot read {path}: {reason}.")
        self.path, self.reason = path, reason


class Unfit(Exception):
    """Within `decoding`: our own reason why a file cannot be used."""


def find_images(folder: Path, below: str = "") -> list[str]:
    names = walk(folder, SUFFIXES, below)
    left_out = set(sidecars(names))
    return [name for name in names if name not in left_out]


def sidecars(names: Sequence[str]) -> list[str]:
    """Arrays that are named after a picture beside them, and so hold its landmarks, latents or the like."""
    if not (arrays := [name for name in names if name.lower().endswith(ARRAYS)]):
        return []
    stems = {stem for stem, suffix in map(splitext, names) if suffix.lower() in PICTURES}
    return [name for name in arrays if any(name[: end.start()] in stems for end in re.finditer("[._]", name))]


def name_passed_over(folder: Path, names: Sequence[str], suffixes: Collection[str] = SUFFIXES) -> None:
    """By suffix, so that a thousand captions do not hide one picture."""
    others: dict[str, list[str]] = {}
    for name in names:
        if (suffix := splitext(name)[1].lower()) not in suffixes:
            others.setdefault(suffix, []).append(name)
    for own in others.values():
        log.info(
            f"Passed over in {short_path(folder)}, as no picture that ganshift reads: {listing(own, 5)}."
        )


def animation_frames(path: Path) -> Iterator[Image.Image]:
    """Each has its `duration` in its `info`, and the `loop` count if the file has one."""
    with opened(path) as image:
        # An animated PNG may begin with a still for viewers that cannot play it.
        for frame in islice(ImageSequence.Iterator(image), bool(image.info.get("default_image")), None):
            picture = upright(frame)
            picture.info = {key: frame.info[key] for key in ("duration", "loop") if key in frame.info}
            yield picture


@contextmanager
def decoding(path: Path) -> Iterator[None]:
    """Whatever goes wrong becomes `UnreadableImage`."""
    try:
        yield
    except (UnreadableImage, MemoryError):
        raise
    except Exception as error:  # a damaged file can fail in any way, and a codec's words help nobody
        reasons = {
            Unfit: str(error),
            Image.DecompressionBombError: TOO_LARGE,  # Pillow's own limit lies above ours
            UnidentifiedImageError: "it is not an image in a known format",
        }
        reason = reasons.get(type(error)) or getattr(error, "strerror", None)
        raise UnreadableImage(path, reason or "it is damaged, or in a form that cannot be decoded") from error


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    """The file as Pillow has it."""
    if path.suffix.lower() in HEIC and "HEIF" not in FORMATS:
        raise UnreadableImage(path, "HEIC needs pip install pillow-heif")
    # Given a path, Pillow maps plain TIFFs into memory, and then scrambles those that are turned.
    with decoding(path), path.open("rb") as file, Image.open(file, formats=FORMATS) as image:
        if image.width * image.height > MOST_PIXELS:
            raise Unfit(TOO_LARGE)
        yield image


def opaque(image: Image.Image, background: str = "white") -> Image.Image:
    """The colour under a transparent pixel is arbitrary."""
    if image.mode not in ("RGBA", "LA"):
        return image
    below = Image.new("RGBA", image.size, background)
    return Image.alpha_composite(below, image.convert("RGBA")).convert(image.mode.removesuffix("A"))


def resize(image: Image.Image, size: Size) -> Image.Image:
    """Pillow would copy an image that has the size already, and the largest take half a gigabyte."""
    return image if image.size == size[::-1] else image.resize(size[::-1], Image.Resampling.BICUBIC)


def fit(image: Image.Image, size: Size) -> Image.Image:
    """Scaled to cover `size` and cropped to its middle, never squashed."""
    return ImageOps.fit(opaque(image), size[::-1], Image.Resampling.BICUBIC)


def to_tensor(pixels: Tensor, channels: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """(n, height, width, bands) on the scale of bytes to (n, channels, height, width) in [-1, 1]."""
    return with_channels(pixels.to(dtype, copy=True).div_(127.5).sub_(1).permute(0, 3, 1, 2), channels)


def with_channels(images: Tensor, channels: int) -> Tensor:
    """As they are, in colour, in grey, or as an opaque `MATTE`."""
    if channels == images.shape[1]:
        return images
    colour = as_colour(images)
    if channels > 1:
        return colour.repeat(1, 2, 1, 1) if channels == MATTE else colour
    red, green, blue = (weight * channel for weight, channel in zip(LUMA, colour.unbind(1), strict=True))
    return (red + green + blue)[:, None]


def as_colour(images: Tensor) -> Tensor:
    """Red, green and blue are each the mean of every third channel."""
    if (channels := images.shape[1]) in (1, 3):
        return images.expand(-1, 3, -1, -1)
    return torch.stack([images[:, colour % channels :: 3].mean(1) for colour in range(3)], 1)


def for_imagenet(images: Tensor) -> Tensor:
    """From [-1, 1] to the scale that networks trained on ImageNet expect."""
    # Filled in place, since a copy from the host would wait for the device, and end a CUDA graph.
    mean, std = (
        torch.cat([images.new_full((1, 1, 1), value) for value in each])
        for each in (IMAGENET_MEAN, IMAGENET_STD)
    )
    return ((as_colour(images) + 1) / 2 - mean) / std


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
    """What pixels of any depth and bands look like."""
    return (
        to_pixels(to_tensor(pixels, 3)) if pixels.is_floating_point() or pixels.shape[-1] == MATTE else pixels
    )


def pixels_of(image: Image.Image) -> Tensor:
    """A batch of one."""
    return torch.from_numpy(np.array(image))[None]


def pictures_of(pixels: Tensor) -> list[Image.Image]:
    return [Image.fromarray(each) for each in as_uint8(pixels).numpy()]


def write_image(path: Path, image: Image.Image) -> None:
    with replacing(path, sync=False) as partial:
        image.save(partial)


def turned_upright(image: Image.Image) -> Image.Image:
    """Pillow's `exif_transpose` writes the other tags back, and fails on those that cameras mistype."""
    image.load()  # which turns a TIFF, and drops its tag
    turn = TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return image if turn is None else image.transpose(turn)


def upright(image: Image.Image) -> Image.Image:
    """An image of up to 8 bits as RGB, or RGBA where it has transparency."""
    _scale_transparent_colour(image)
    turned = turned_upright(image)
    result = turned.convert("RGBA" if turned.has_transparency_data else "RGB")
    if (profile := image.info.get("icc_profile")) and (colours := _in_srgb(turned, profile)):
        result = Image.merge(result.mode, (*colours.split(), *result.split()[3:]))
    result.info = {}  # its orientation and profile have been applied
    return result


def _scale_transparent_colour(image: Image.Image) -> None:
    """Pillow brings a PNG's pixels to 8 bits, but not the colour that they are compared with."""
    key, tiles = image.info.get("transparency"), getattr(image, "tile", None)
    if key is None or not tiles or image.format != "PNG":
        return
    if tiles[0].args == "RGB;16B":
        image.info["transparency"] = tuple(part >> 8 for part in key)
    elif (scale := LOW_DEPTH_SCALES.get(tiles[0].args)) and key * scale <= 255:
        image.info["transparency"] = key * scale


def _in_srgb(image: Image.Image, embedded: bytes) -> Image.Image | None:
    """None where the colours stay: they are sRGB, or the profile is broken, which viewers overlook too."""
    with suppress(OSError, ImageCms.PyCMSError, KeyError, ValueError):
        profile = ImageCms.ImageCmsProfile(io.BytesIO(embedded))
        mode = PROFILED_MODES[profile.profile.xcolor_space]
        fits = (mode == "CMYK") == (image.mode == "CMYK") and (mode != "L" or image.mode in ("L", "LA", "1"))
        if fits and not (profile.profile.profile_description or "").startswith("sRGB"):
            plain = image.convert("RGBA").convert(mode) if image.mode == "P" else image.convert(mode)
            return ImageCms.profileToProfile(plain, profile, ImageCms.createProfile("sRGB"), outputMode="RGB")
    return None


class Matcher:
    """A name may lack folders or the suffix, or have other ones, another case or leading zeros."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._paths, self._exact = paths, {path: index for index, path in enumerate(paths)}
        self._folders = {
            name for folder in {path.rpartition("/")[0] for path in paths} for name in _parts(folder)
        }
        self._indices: dict[Callable[[str], str], dict[str, list[int]]] = {}

    def find(self, name: str) -> list[int]:
        """The closest matches: more than one if `name` is ambiguous."""
        if name in self._exact:
            return [self._exact[name]]
        parts = _parts(name)
        for start in range(len(parts)):
            for spell in (str, _stem, _numbered):
                found = self._index(spell).get(spell("/".join(parts[start:])), [])
                if start and parts[start - 1] in self._folders:  # cat/1.jpg is never dog/1.jpg
                    found = [each for each in found if self._paths[each].count("/") < len(parts) - start]
                if found:
                    return found
        return []

    def _index(self, spell: Callable[[str], str]) -> dict[str, list[int]]:
        if spell not in self._indices:
            index = self._indices[spell] = {}
            for number, parts in enumerate(map(_parts, self._paths)):
                for start in range(len(parts)):
                    index.setdefault(spell("/".join(parts[start:])), []).append(number)
        return self._indices[spell]


def _parts(path: str) -> list[str]:
    return unicodedata.normalize("NFC", path).casefold().replace("\\", "/").split("/")


def _stem(name: str) -> str:
    return IMAGE_SUFFIX.sub("", name)


def _numbered(name: str) -> str:
    """A spreadsheet drops the zeros of `00012`, and CelebAMask-HQ adds them."""
    return re.sub(r"(?<![^/])0+(?=\d+$)", "", _stem(name))
