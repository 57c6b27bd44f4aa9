"""The one reader of still files. Pillow, tifffile and NumPy each say what theirs hold."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO
from zipfile import ZipFile

import imagecodecs
import numpy as np
from numpy.lib import format as npy
from PIL import ExifTags, Image, PngImagePlugin

from ganshift.config_types import PixelFormat
from ganshift.media import rasters, tiff
from ganshift.media.images import ARRAYS, TOO_LARGE, Unfit, UnreadableImage, decoding, opened, upright
from ganshift.media.pixels import as_image, to_scale
from ganshift.media.rasters import SIDEWAYS, Header

ANIMATED = ("GIF", "PNG", "WEBP", "AVIF", "FLI")  # other formats' further frames are layers or previews
PNG_BANDS = {"I;16B": 1, "LA;16B": 2, "RGB;16B": 3, "RGBA;16B": 4}


@dataclass(frozen=True)
class Contents:
    path: Path
    header: Header
    pages: list[np.ndarray]
    """Upright rasters. An animation gives its first frame."""
    profile: bytes | None = None

    def in_colour(self, raster: np.ndarray) -> np.ndarray:
        """One of its rasters in 8-bit sRGB, with its transparency and its gaps."""
        header, values = self.header, np.asarray(raster)
        if header.plain and values.shape[2] >= 3 and not self.profile:
            return raster
        if (bands := min(3, values.shape[2] - header.alpha)) == 2 or header.bands > 4:
            raise UnreadableImage(self.path, f"it has {header}, which 8-bit colour cannot hold")
        colours, alpha = values[..., :bands], values[..., bands : bands + header.alpha]
        if header.type != "uint8":
            colours = to_scale(
                np.nan_to_num(colours), PixelFormat(header.type, bands, *self._black_and_white), bands
            )
            alpha = alpha * (255 / (1 if values.dtype.kind == "f" else np.iinfo(values.dtype).max))
        image = as_image(np.dstack([colours, alpha]).round().astype(np.uint8))
        image.info["icc_profile"] = self.profile
        return rasters.with_gaps(np.asarray(upright(image)), rasters.gaps_of(raster))

    def show(self) -> Image.Image:
        return as_image(self.in_colour(self.pages[0]))

    @cached_property
    def _black_and_white(self) -> tuple[float, float]:
        """All pages share it, or a stack would flicker."""
        if self.profile and self.header.type == "uint16":  # a finished photo, however dark
            return 0, 2**16 - 1
        bands = self.header.bands - self.header.alpha
        ends = [end for page in self.pages for end in rasters.usual_range(page[..., :bands])]
        return rasters.black_and_white(self.pages[0].dtype, min(ends), max(ends))


def read_header(path: Path) -> Header:
    if tiff.is_tiff(path):
        with tiff.opened(path) as file:
            return file.header
    if path.suffix.lower() in ARRAYS:
        return _array_header(path)[0]
    with opened(path) as image:
        return _header(image)


def read_file(path: Path) -> Contents:
    if tiff.is_tiff(path):
        with tiff.opened(path) as file:
            if file.header.is_slide:
                raise UnreadableImage(path, f"{TOO_LARGE}, which only --rgb_demo takes")
            return Contents(path, file.header, file.pages(), file.profile)
    if path.suffix.lower() in ARRAYS:
        header, _, axes = _array_header(path)
        with _opened_array(path) as stream:
            values = npy.read_array(stream, allow_pickle=False)  # loading a pickle runs code
        values = values * np.uint8(255) if values.dtype == bool else values.astype(header.type, copy=False)
        return Contents(path, header, list(map(rasters.without_marks, rasters.as_pages(values, axes))))
    with opened(path) as image:
        if (header := _header(image)).plain:
            return Contents(path, header, [np.asarray(upright(image))])
        # Pillow would cut a colour PNG down to 8 bits.
        values = imagecodecs.png_decode(path.read_bytes()) if image.format == "PNG" else np.array(image)
        return _high_depth_contents(path, image, values)


def in_8_bits(image: Image.Image) -> Image.Image:
    """Upright, as RGB or RGBA. Pillow's own conversion clips a high bit depth instead of scaling it."""
    with decoding(name := Path("the image")):
        if image.mode[0] in "IF":
            return _high_depth_contents(name, image, np.array(image)).show()
        return upright(image)


def _high_depth_contents(path: Path, image: Image.Image, numbers: np.ndarray) -> Contents:
    header, values = _header(image), np.atleast_3d(numbers)
    clear = values[..., -1] == 0 if values.shape[2] > header.bands else None  # one colour may stand for that
    raster = rasters.without_marks(rasters.with_gaps(values[..., : header.bands].astype(header.type), clear))
    return Contents(
        path, header, [rasters.turned(raster, _orientation(image))], image.info.get("icc_profile")
    )


def read_image(path: Path) -> Image.Image:
    """The first picture, as 8-bit RGB, or RGBA where it has transparency or gaps."""
    return read_file(path).show()


def read_layout(path: Path) -> tiff.Layout:
    if tiff.is_tiff(path):
        with tiff.opened(path) as file, decoding(path):
            return file.layout()
    if path.suffix.lower() in ARRAYS:
        _, shape, axes = _array_header(path)
        return tiff.Layout((tiff.Stack.of(axes, shape),))
    return tiff.Layout()


def _header(image: Image.Image) -> Header:
    size = image.size if _orientation(image) in SIDEWAYS else image.size[::-1]
    if image.format in ANIMATED and getattr(image, "is_animated", False):
        return Header(size=size, is_animation=True)
    coding = image.tile[0].args if isinstance(image, PngImagePlugin.PngImageFile) and image.tile else None
    if (bands := PNG_BANDS.get(str(coding))) or image.mode[0] in "IF":
        is_wide = image.mode == "I" and image.format != "PPM"
        kind = "float32" if image.mode == "F" else "int32" if is_wide else "uint16"
        return Header(kind, bands or 1, 1, size, plain=False, alpha=bands in (2, 4))
    return Header(size=size)


def _orientation(image: Image.Image) -> int:
    """Asked for a tag that it has not met yet, Pillow would decode a whole PNG."""
    return image.getexif().get(ExifTags.Base.Orientation, 1) if "exif" in image.info else 1


@contextmanager
def _opened_array(path: Path) -> Iterator[IO[bytes]]:
    with decoding(path), path.open("rb") as file:
        if path.suffix.lower() == ".npy":
            yield file
            return
        with ZipFile(file) as archive:
            if len(names := archive.namelist()) != 1:
                raise Unfit(f"it holds {len(names)} arrays, and not one")
            with archive.open(names[0]) as member:
                yield member


def _array_header(path: Path) -> tuple[Header, tuple[int, ...], str]:
    """With its shape and its likely axes. No number is read, so an archive is not unpacked."""
    with _opened_array(path) as file:
        is_first_version = npy.read_magic(file) == (1, 0)
        shape, _, kind = (npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0)(file)
        if len(shape) < 2 or 0 in shape:
            raise Unfit(f"its array of shape {shape} is no picture")
        axes = rasters.likely_axes("YX".rjust(len(shape), "Q"), shape)
        if axes.endswith("QYX") and shape[-3] <= 4:  # bands first, as torch has them
            axes = axes.replace("QYX", "SYX")
        is_rgba = kind == np.uint8 and "S" in axes and shape[axes.index("S")] == 4
        header = Header.of(kind, shape, axes, alpha=is_rgba)
        if excess := rasters.excess([header]):
            raise Unfit(excess)
        return header, shape, axes
