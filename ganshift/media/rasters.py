"""Files as numbers and not as colours: any type, any bands, and every page of a stack.

A raster is a (height, width, bands) array of the file's own type.
"""

import struct
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, PngImagePlugin

from ganshift.media.images import opened
from ganshift.media.tiff import SIDEWAYS, Dpi, Header, is_tiff, read_tiff, read_tiff_header, write_tiff
from ganshift.misc.files import replacing

TIFFS = (".tif", ".tiff")
MAYBE_DEEP = (*TIFFS, ".png", ".pgm", ".pnm", ".pfm")
PNG_BANDS = {"I;16B": 1, "LA;16B": 2, "RGB;16B": 3, "RGBA;16B": 4}
PNG_HEADER_BYTES = 33  # the signature and the first chunk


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
    return np.stack([np.asarray(change(each)) for each in bands_of(values)], 2)


def bands_of(values: np.ndarray) -> Iterator[Image.Image]:
    return (Image.fromarray(each.astype(np.float32)) for each in np.moveaxis(values, 2, 0))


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
