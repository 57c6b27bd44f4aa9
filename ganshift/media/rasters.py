"""Files as numbers and not as colours: any type, any bands, and every page of a stack.

They are 16-bit PNGs, and TIFFs as microscopes, satellites and Python scripts write them.
"""

import logging
import math
import re
import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import imagecodecs
import numpy as np
import tifffile
from PIL import ExifTags, Image, PngImagePlugin

from ganshift.config_types import MOST_BANDS
from ganshift.media.images import MOST_PIXELS, TOO_LARGE, UnreadableImage, opened
from ganshift.misc.files import replacing
from ganshift.misc.sizes import Size

TIFFS = (".tif", ".tiff")
MAYBE_RASTERS = (*TIFFS, ".png", ".pgm", ".pnm", ".pfm")
PNG_BANDS = {"I;16B": 1, "LA;16B": 2, "RGB;16B": 3, "RGBA;16B": 4}
PNG_HEADER_BYTES = 33  # the signature and the first chunk
MOST_NUMBERS, MOST_PAGES = 2**29, 10_000  # in a file
BAND_AXES = "SC"  # tifffile's names for samples and channels
SIDEWAYS, BOTTOM_UP, MIRRORED = (5, 6, 7, 8), (3, 4, 7, 8), (2, 3, 6, 7)  # EXIF's orientations
PER_INCH = {"nm": 2.54e7, "µm": 25_400, "um": 25_400, "micron": 25_400, "\\u00B5m": 25_400, "mm": 25.4}

Dpi = tuple[float, float]

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # it logs harmless tags and lost pages alike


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


def read_header(path: Path) -> Header:
    if is_tiff(path):
        return read_tiff_header(path)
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
    if is_tiff(path):
        return read_tiff(path)
    with opened(path) as image:
        # Pillow would cut a colour PNG down to 8 bits.
        values = imagecodecs.png_decode(path.read_bytes()) if image.format == "PNG" else np.array(image)
    header = read_header(path)
    return [np.atleast_3d(values)[..., : header.bands].astype(header.type)]


def write_rasters(path: Path, pages: Iterable[np.ndarray], dpi: Dpi | None, note: str) -> None:
    """As a TIFF; or as a PNG, which holds one page of grey or colour in 16 bits."""
    with replacing(path, sync=False) as partial:
        (write_tiff if path.suffix.lower() in TIFFS else _write_png)(partial, pages, dpi, note)


def png_holds(type: str, bands: int) -> bool:
    return type in ("uint8", "uint16") and bands in (1, 3)


def by_band(change: Callable[[Image.Image], Image.Image], values: np.ndarray) -> np.ndarray:
    """Lets what works on a picture work on a raster, in float32."""
    bands = (Image.fromarray(each.astype(np.float32)) for each in np.moveaxis(values, 2, 0))
    return np.stack([np.asarray(change(each)) for each in bands], 2)


def _write_png(path: Path, pages: Iterable[np.ndarray], dpi: Dpi | None, note: str) -> None:
    (page,) = pages
    encoded = bytes(imagecodecs.png_encode(np.ascontiguousarray(page), level=1))
    with path.open("wb") as file:
        file.write(encoded[:PNG_HEADER_BYTES])
        PngImagePlugin.putchunk(file, b"tEXt", b"comment\0", note.encode())
        if dpi:
            per_metre = (round(each / 0.0254) for each in dpi)
            PngImagePlugin.putchunk(file, b"pHYs", struct.pack(">IIB", *per_metre, 1))
        file.write(encoded[PNG_HEADER_BYTES:])


def is_tiff(path: Path) -> bool:
    """By its content, since files get renamed."""
    with suppress(OSError), path.open("rb") as file:
        return file.read(4) in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
    return False


def read_tiff_header(path: Path) -> Header:
    with _opened(path) as file:
        return _header(file)


def read_tiff(path: Path) -> list[np.ndarray]:
    with _opened(path) as file:
        _header(file)
        return [
            _upright(page, series.keyframe.tags.valueof("Orientation", 1))
            for series in _full_size_series(file)
            for page in _as_pages(series.asarray(), _axes(series))
        ]


def write_tiff(path: Path, pages: Iterable[np.ndarray], dpi: Dpi | None, software: str) -> None:
    """Left to guess, tifffile would call a fourth band transparency."""
    with tifffile.TiffWriter(path) as writer:
        for page in pages:
            bands = page.shape[2]
            writer.write(
                page[..., 0] if bands == 1 else page,
                photometric="rgb" if bands == 3 else "minisblack",
                planarconfig="contig" if bands > 1 else None,
                contiguous=True,
                software=software,
                resolution=dpi,
            )


def tiff_software(path: Path) -> str:
    with _opened(path) as file:
        return file.pages.first.software


def tiff_dpi(path: Path) -> Dpi | None:
    """None where the file names no unit of length. ImageJ and OME name theirs outside the tags."""
    with _opened(path) as file, suppress(ArithmeticError, KeyError, ValueError):
        page = file.pages.first
        ome = dict(re.findall(r'PhysicalSize(\w+)="([^"]*)"', file.ome_metadata or ""))
        if "X" in ome:
            across, down = (PER_INCH[ome.get(f"{axis}Unit", "µm")] / float(ome[axis]) for axis in "XY")
        elif page.resolutionunit == tifffile.RESUNIT.NONE:
            across, down = (PER_INCH[(file.imagej_metadata or {})["unit"]] * each for each in page.resolution)
        else:
            across, down = (
                page.get_resolution(tifffile.RESUNIT.INCH) if "XResolution" in page.tags else (0, 0)
            )
        return (across, down) if min(across, down) > 0 and max(across, down) < 10**8 else None
    return None


@contextmanager
def _opened(path: Path) -> Iterator[tifffile.TiffFile]:
    """An OME-TIFF that names further files counts only for its own pages."""
    try:
        with tifffile.TiffFile(path) as file:
            if len(set(re.findall(r'FileName="([^"]*)"', file.ome_metadata or ""))) < 2:
                yield file
                return
        with tifffile.TiffFile(path, is_ome=False) as file:
            yield file
    except Exception as error:  # a damaged file can fail in any way, in tifffile or in a codec
        reason = getattr(error, "strerror", None) or str(error) or "it is damaged"
        raise UnreadableImage(path, reason) from error


def _full_size_series(file: tifffile.TiffFile) -> list[tifffile.TiffPageSeries]:
    """Without thumbnails."""
    return [each for at, each in enumerate(file.series) if not (at and each.keyframe.is_reduced)]


def _header(file: tifffile.TiffFile) -> Header:
    if any(number == MOST_PAGES for number, _ in enumerate(file.pages)):
        raise ValueError(f"it has more than {MOST_PAGES:,} pages")
    every = _full_size_series(file)
    headers = list(map(_series_header, every))
    if not headers or _is_cut_short(file):
        raise ValueError("it is cut short")
    if len({str(each) for each in headers}) > 1:
        raise ValueError("its pages differ in type or bands")
    if max(math.prod(each.size) for each in headers) > MOST_PIXELS:
        raise ValueError(TOO_LARGE)
    if sum(series.size for series in every) > MOST_NUMBERS:
        raise ValueError(f"it holds more than {MOST_NUMBERS:,} numbers; split the stack")
    if headers[0].bands > MOST_BANDS:
        raise ValueError(f"it has {headers[0].bands} bands, and the limit is {MOST_BANDS}")
    return headers[0]._replace(pages=sum(each.pages for each in headers))


def _is_cut_short(file: tifffile.TiffFile) -> bool:
    """tifffile gives the pages that it can reach. The last one of a whole file points to no further one."""
    last = file.pages[-1].offset
    file.filehandle.seek(last)
    tags = int.from_bytes(
        file.filehandle.read(file.tiff.tagnosize), "little" if file.byteorder == "<" else "big"
    )
    file.filehandle.seek(last + file.tiff.tagnosize + tags * file.tiff.tagsize)
    return file.filehandle.read(file.tiff.offsetsize) != bytes(file.tiff.offsetsize)


def _axes(series: tifffile.TiffPageSeries) -> str:
    """Unless it is told otherwise, tifffile writes a (height, width, bands) array as many narrow pages."""
    if series.axes == "QYX" and series.shape[2] <= min(MOST_BANDS, min(series.shape[:2]) / 2):
        return "YXC"
    return series.axes


def _series_header(series: tifffile.TiffPageSeries) -> Header:
    sides, page = dict(zip(_axes(series), series.shape, strict=True)), series.keyframe
    if series.dtype.kind not in "buif":
        raise ValueError(f"its numbers are {series.dtype}")
    bands, size = math.prod(sides.get(axis, 1) for axis in BAND_AXES), (sides.get("Y", 1), sides.get("X", 1))
    beyond_pillow = (
        "C" in sides or series.is_truncated or tifffile.EXTRASAMPLE.UNSPECIFIED in page.extrasamples
    )
    plain = series.dtype.name in ("uint8", "bool") and bands <= 4 and not beyond_pillow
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
