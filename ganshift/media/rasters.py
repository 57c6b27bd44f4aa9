"""Files as numbers and not as colours: any type, any bands, and every page of a stack.

A raster is a (height, width, bands) array of the file's own type.
"""

import logging
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import imagecodecs
import imageio.v3 as iio
import numpy as np
import tifffile
from PIL import ExifTags, Image, PngImagePlugin

from ganshift.config_types import MOST_BANDS
from ganshift.media.images import MOST_PIXELS, TOO_LARGE, UnreadableImage, opened
from ganshift.misc.files import replacing
from ganshift.misc.sizes import Size

TIFFS = (".tif", ".tiff")
MAYBE_DEEP = (*TIFFS, ".png", ".pgm", ".pnm", ".pfm")
MOST_NUMBERS, MOST_PAGES = 2**29, 10_000  # in a file
BAND_AXES = "SC"  # tifffile's names for samples and channels
PNG_BANDS = {"I;16B": 1, "LA;16B": 2, "RGB;16B": 3, "RGBA;16B": 4}
PNG_HEADER_BYTES = 33  # the signature and the first chunk
SIDEWAYS, BOTTOM_UP, MIRRORED = (5, 6, 7, 8), (3, 4, 7, 8), (2, 3, 6, 7)  # EXIF's orientations

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # what matters of it becomes an error here


class Header(NamedTuple):
    type: str = "uint8"
    bands: int = 3
    pages: int = 1
    size: Size = (0, 0)
    """Of the first page, upright."""
    plain: bool = True
    """Whether 8-bit colour holds all of it."""

    def __str__(self) -> str:
        return "8-bit colour or grey" if self.plain else f"{self.bands} band(s) of {self.type}"


def is_tiff(path: Path) -> bool:
    """By its content, since files get renamed."""
    with suppress(OSError), path.open("rb") as file:
        return file.read(4) in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
    return False


def read_header(path: Path) -> Header:
    if is_tiff(path):
        with _tiff(path) as file:
            return _tiff_header(file)
    with opened(path) as image:
        size = image.height, image.width
        coding = image.tile[0].args if isinstance(image, PngImagePlugin.PngImageFile) else None
        turned = "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation) in SIDEWAYS
        if coding in PNG_BANDS or image.mode[0] in "IF":
            kind = "float32" if image.mode == "F" else "uint16"
            return Header(kind, PNG_BANDS.get(str(coding), 1), 1, size, plain=False)
        return Header(size=size[::-1] if turned else size)


def read_rasters(path: Path) -> list[np.ndarray]:
    """Each page of a file that is not plain."""
    if not is_tiff(path):
        with opened(path) as image:
            # Pillow, and so imageio, would cut a colour PNG down to 8 bits.
            values = imagecodecs.png_decode(path.read_bytes()) if image.format == "PNG" else np.array(image)
        header = read_header(path)
        return [np.atleast_3d(values)[..., : header.bands].astype(header.type)]
    with _tiff(path) as file, iio.imopen(path, "r", plugin="tifffile") as reader:
        _tiff_header(file)
        return [
            _upright(page, series.keyframe.tags.valueof("Orientation", 1))
            for index, series in _full_size_series(file)
            for page in _as_pages(reader.read(index=index), series.axes)
        ]


def write_rasters(
    path: Path, pages: Iterable[np.ndarray], dpi: tuple[float, float] | None, note: str
) -> None:
    """As a TIFF; or as a PNG, which holds one page of grey or colour in 16 bits."""
    with replacing(path, sync=False) as partial:
        if path.suffix.lower() not in TIFFS:
            (page,) = pages
            _write_png(partial, page, note)
            return
        with tifffile.TiffWriter(partial) as writer:
            for page in pages:
                writer.write(
                    page[..., 0] if page.shape[2] == 1 else page,
                    contiguous=True,
                    software=note,
                    resolution=dpi,
                    **_tiff_layout(page),
                )


def png_holds(type: str, bands: int) -> bool:
    return type in ("uint8", "uint16") and bands in (1, 3)


def tiff_software(path: Path) -> str:
    with _tiff(path) as file:
        return file.pages.first.software


def tiff_dpi(path: Path) -> tuple[float, float] | None:
    """None where the file names no unit of length."""
    with _tiff(path) as file:
        page = file.pages.first
        known = "XResolution" in page.tags and page.resolutionunit != tifffile.RESUNIT.NONE
        across, down = page.get_resolution(tifffile.RESUNIT.INCH)
    return (across, down) if known and min(across, down) > 0 else None


def by_band(change: Callable[[Image.Image], Image.Image], values: np.ndarray) -> np.ndarray:
    """Lets what works on a picture work on a raster, in float32."""
    return np.stack([np.asarray(change(each)) for each in bands_of(values)], 2)


def bands_of(values: np.ndarray) -> Iterator[Image.Image]:
    return (Image.fromarray(each.astype(np.float32)) for each in np.moveaxis(values, 2, 0))


@contextmanager
def _tiff(path: Path) -> Iterator[tifffile.TiffFile]:
    try:
        with tifffile.TiffFile(path) as file:
            yield file
    except Exception as error:  # a damaged file can fail in any way, in tifffile or in a codec
        raise UnreadableImage(
            path, getattr(error, "strerror", None) or str(error) or "it is damaged"
        ) from error


def _full_size_series(file: tifffile.TiffFile) -> list[tuple[int, tifffile.TiffPageSeries]]:
    """Without thumbnails."""
    return [(at, each) for at, each in enumerate(file.series) if not (at and each.keyframe.is_reduced)]


def _tiff_header(file: tifffile.TiffFile) -> Header:
    if any(number == MOST_PAGES for number, _ in enumerate(file.pages)):
        raise ValueError(f"it has more than {MOST_PAGES:,} pages")
    every = [series for _, series in _full_size_series(file)]
    headers = list(map(_series_header, every))
    if not headers:
        raise ValueError("it holds no image")
    if len({str(each) for each in headers}) > 1:
        raise ValueError("its pages differ in type or bands")
    if max(math.prod(each.size) for each in headers) > MOST_PIXELS:
        raise ValueError(TOO_LARGE)
    if sum(series.size for series in every) > MOST_NUMBERS:
        raise ValueError(f"it holds more than {MOST_NUMBERS:,} numbers; split the stack")
    if headers[0].bands > MOST_BANDS:
        raise ValueError(f"it has {headers[0].bands} bands, and the limit is {MOST_BANDS}")
    return headers[0]._replace(pages=sum(each.pages for each in headers))


def _series_header(series: tifffile.TiffPageSeries) -> Header:
    sides, page = dict(zip(series.axes, series.shape, strict=True)), series.keyframe
    if series.dtype.kind not in "buif":
        raise ValueError(f"its numbers are {series.dtype}")
    bands, size = math.prod(sides.get(axis, 1) for axis in BAND_AXES), (sides.get("Y", 1), sides.get("X", 1))
    unnamed = tifffile.EXTRASAMPLE.UNSPECIFIED in page.extrasamples
    plain = series.dtype.name in ("uint8", "bool") and "C" not in sides and not unnamed and bands <= 4
    turned = page.tags.valueof("Orientation", 1) in SIDEWAYS
    pages = series.size // (bands * math.prod(size))
    return Header(series.dtype.name, bands, pages, size[::-1] if turned else size, plain)


def _as_pages(values: np.ndarray, axes: str) -> np.ndarray:
    last = [axes.index(each) for each in f"YX{BAND_AXES}" if each in axes]
    values = np.moveaxis(values, last, range(-len(last), 0))
    height, width, *bands = values.shape[-len(last) :]
    return values.reshape(-1, height, width, math.prod(bands))


def _upright(page: np.ndarray, orientation: int) -> np.ndarray:
    page = page.swapaxes(0, 1) if orientation in SIDEWAYS else page
    return page[:: -1 if orientation in BOTTOM_UP else 1, :: -1 if orientation in MIRRORED else 1]


def _tiff_layout(page: np.ndarray) -> dict[str, Any]:
    """Left to guess, tifffile would call a fourth band transparency."""
    if page.shape[2] == 3:
        return {"photometric": "rgb"}
    return {"photometric": "minisblack", "planarconfig": "contig" if page.shape[2] > 1 else None}


def _write_png(path: Path, page: np.ndarray, note: str) -> None:
    encoded = bytes(imagecodecs.png_encode(np.ascontiguousarray(page), level=1))
    with path.open("wb") as file:
        file.write(encoded[:PNG_HEADER_BYTES])
        PngImagePlugin.putchunk(file, b"tEXt", b"comment\0", note.encode())
        file.write(encoded[PNG_HEADER_BYTES:])
