"""The one writer of stills and animations. Each is signed, and keeps what describes its input."""

import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import imagecodecs
import imageio.v3 as imageio
import numpy as np
from PIL import Image, ImageCms, PngImagePlugin
from PIL.ExifTags import IFD, Base

from ganshift.media import tiff
from ganshift.media.images import UnreadableImage, opaque, opened
from ganshift.media.pixels import Encoding, Levels, OneHot, Picture
from ganshift.media.rasters import SIDEWAYS, transparent
from ganshift.media.reading import read_header, read_layout
from ganshift.misc.files import replacing
from ganshift.misc.sizes import Size


class Format(NamedTuple):
    name: str
    longest_side: int
    options: dict[str, Any]


PNG = Format("PNG", 2**31 - 1, {"compress_level": 1})  # four times as fast as the default, and a sixth larger
JPEG = Format("JPEG", 65_500, {"quality": 95, "subsampling": 0})
WEBP = Format("WEBP", 16_383, {"quality": 95, "method": 2})
TIFF = Format("TIFF", 2**31 - 1, {})  # Pillow's compressing writer cannot store capture data
FORMATS = {".png": PNG, ".jpg": JPEG, ".jpeg": JPEG, ".webp": WEBP, ".tif": TIFF, ".tiff": TIFF}
TIFFS = (".tif", ".tiff")
ANIMATIONS = (".gif", ".png", ".webp")
MOST_ANIMATED_PIXELS = 500_000_000  # in all frames, which the encoders hold at once
TOO_LONG = f"its frames have more than {MOST_ANIMATED_PIXELS:,} pixels in all; make it a video"

# Only these are copied. Others can hold a place, a thumbnail or a serial number, as makers' notes do.
MAIN_TAGS = [Base[name] for name in ("Make", "Model", "DateTime", "Artist", "Copyright")]
CAPTURE_TAGS = [
    Base[name]
    for name in (
        *("ExifVersion", "DateTimeOriginal", "DateTimeDigitized", "SubsecTimeOriginal", "OffsetTime"),
        *("OffsetTimeOriginal", "OffsetTimeDigitized", "ExposureTime", "ExposureProgram", "ExposureMode"),
        *("ExposureBiasValue", "ShutterSpeedValue", "FNumber", "ApertureValue", "ISOSpeedRatings", "Flash"),
        *("MeteringMode", "WhiteBalance", "FocalLength", "FocalLengthIn35mmFilm", "LensMake", "LensModel"),
    )
]
SIGNED = "ganshift "  # how a signature begins
LONGEST_TAG = 1000  # bytes; JPEG has 64 kB for all of them
SRGB_SPACE, UPRIGHT = 1, 1
PER_INCH = {2: 1, 3: 2.54}  # by EXIF's unit of resolution
MOST_DPI = 65_535
SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
MISTYPED = (OSError, ValueError, TypeError, AttributeError, ArithmeticError, SyntaxError, struct.error)
PNG_HEADER_BYTES = 33  # the signature and the first chunk
RESTORE_BACKGROUND = 2


@dataclass(frozen=True)
class Metadata:
    main: dict[int, Any] = field(default_factory=dict)
    capture: dict[int, Any] = field(default_factory=dict)
    layout: tiff.Layout = field(default_factory=tiff.Layout)


def read_metadata(path: Path) -> Metadata:
    """Damaged capture data is left out, since the picture matters more."""
    layout = read_layout(path)
    with suppress(UnreadableImage), opened(path) as image, suppress(*MISTYPED):
        exif = image.getexif()
        if image.format != "TIFF" and (dpi := _resolution(image, exif)):
            layout = layout._replace(dpi=dpi[::-1] if exif.get(Base.Orientation) in SIDEWAYS else dpi)
        return Metadata(
            _writable(dict(exif), MAIN_TAGS), _writable(exif.get_ifd(IFD.Exif), CAPTURE_TAGS), layout
        )
    return Metadata(layout=layout)


def suffixes_for(encoding: Encoding) -> tuple[str, ...]:
    """Of the files that can hold one such picture. The first is the usual one."""
    if not isinstance(encoding, Levels) or encoding.is_plain:
        return tuple(FORMATS)
    kind, bands, *_ = encoding.format
    return (".png", *TIFFS) if kind == "uint16" and bands - encoding.form.alpha in (1, 3) else TIFFS


def write_picture(path: Path, picture: Picture, metadata: Metadata, signature: str) -> None:
    """The suffix chooses the format. Of a stack's layout, it keeps what suits one page."""
    layout, is_plain = metadata.layout, picture.encoding.is_plain
    axes, _, spacing = layout.stacks[0]
    layout = layout._replace(stacks=(tiff.Stack("CYX" if "C" in axes else "YX", (), spacing),))
    is_photo = is_plain and not (layout.needs_tiff or layout.dialect or np.ma.is_masked(picture.raster))
    if path.suffix.lower() in TIFFS and not is_photo:
        write_stacks(path, iter([picture]), layout, signature)
    elif is_plain:
        write_result(path, picture.show(), metadata, signature)
    else:
        _write_16_bit_png(path, transparent(picture.raster), layout.dpi, signature)


def write_stacks(path: Path, pages: Iterator[Picture], layout: tiff.Layout, signature: str) -> None:
    writer, rasters = _tiff_writer(pages, layout, signature)
    with replacing(path, sync=False) as partial:
        writer.write_pages(partial, rasters)


def write_slide(
    path: Path, tiles: Iterator[Picture], size: Size, side: int, source: Path, signature: str
) -> None:
    writer, rasters = _tiff_writer(tiles, read_layout(source), signature)
    with replacing(path, sync=False) as partial:
        writer.write_tiles(partial, rasters, size, side, may_lack=read_header(source).may_have_gaps)


def _tiff_writer(
    pictures: Iterator[Picture], layout: tiff.Layout, signature: str
) -> tuple[tiff.Writer, Iterator[np.ndarray]]:
    raster, encoding = first = next(pictures)
    rasters = (each.raster for each in chain([first], pictures))
    if isinstance(encoding, OneHot):
        taken = set(chain(*encoding.classes.colours))
        return tiff.Writer(layout, signature, taken=taken), map(encoding.coloured, rasters)
    alpha = raster.shape[2] in (2, 4) and (encoding.is_plain or encoding.form.alpha)
    return tiff.Writer(layout, signature, alpha, set(chain(*encoding.form.colours))), rasters


def _write_16_bit_png(path: Path, raster: np.ndarray, dpi: tiff.Dpi | None, signature: str) -> None:
    """Pillow cannot write colour in 16 bits, and imagecodecs writes no metadata."""
    encoded = bytes(imagecodecs.png_encode(np.ascontiguousarray(raster), level=1))
    with replacing(path, sync=False) as partial, partial.open("wb") as file:
        file.write(encoded[:PNG_HEADER_BYTES])
        PngImagePlugin.putchunk(file, b"tEXt", b"comment\0", signature.encode())
        if dpi and max(dpi) <= tiff.PNG_DPI[1]:
            PngImagePlugin.putchunk(
                file, b"pHYs", struct.pack(">IIB", *(round(each / 0.0254) for each in dpi), 1)
            )
        file.write(encoded[PNG_HEADER_BYTES:])


def write_result(path: Path, picture: Image.Image, metadata: Metadata, signature: str) -> None:
    """In 8 bits, and in sRGB."""
    kind, exif, dpi = FORMATS[path.suffix.lower()], Image.Exif(), metadata.layout.dpi
    exif.update({**metadata.main, Base.Orientation: UPRIGHT, Base.Software: signature})
    exif[IFD.Exif] = {**metadata.capture, Base.ColorSpace: SRGB_SPACE}
    options = dict(kind.options)
    if dpi and max(dpi) <= (MOST_DPI if kind is JPEG else tiff.PNG_DPI[1]):
        options["dpi"] = dpi
        exif.update({Base.XResolution: dpi[0], Base.YResolution: dpi[1], Base.ResolutionUnit: 2})
    if kind is JPEG:
        picture = opaque(picture)
    if (kind.name, picture.mode) in (("JPEG", "P"), ("WEBP", "P"), ("WEBP", "L")):  # modes that it lacks
        picture = picture.convert("RGB")
    if picture.mode in ("RGB", "RGBA"):
        options["icc_profile"] = SRGB_PROFILE
    if kind is PNG:
        options["pnginfo"] = chunks = PngImagePlugin.PngInfo()
        chunks.add_text("comment", signature)
        if "icc_profile" not in options:
            chunks.add(b"sRGB", b"\0")
    options |= {"tiffinfo": dict(exif)} if kind is TIFF else {"exif": exif}  # a TIFF's own tags are its EXIF
    with replacing(path, sync=False) as partial:
        picture.save(partial, kind.name, **options)


def write_animation(
    path: Path, frames: Iterable[tuple[Image.Image, float]], loop: int | None, signature: str
) -> None:
    """Each frame comes with its milliseconds. A `loop` of 0 is for ever, and None plays once."""
    suffix, exif, chunks = path.suffix.lower(), Image.Exif(), PngImagePlugin.PngInfo()
    exif[Base.Software], pictures, durations = signature, list[np.ndarray](), []
    chunks.add_text("comment", signature)
    for frame, duration in frames:
        if (len(pictures) + 1) * frame.width * frame.height > MOST_ANIMATED_PIXELS:
            raise UnreadableImage(path, TOO_LONG)
        pictures.append(values := np.array(frame.convert("RGBA")))
        durations.append(round(duration))
        if suffix == ".gif":  # which has no shades of transparency
            values[..., 3] = 255 * (values[..., 3] > 127)
    is_opaque, plays = all(each[..., 3].min() == 255 for each in pictures), 1 if loop is None else loop
    options: dict[str, dict[str, Any]] = {
        ".gif": {"comment": signature, "loop": loop, "disposal": 0 if is_opaque else RESTORE_BACKGROUND},
        ".png": {"pnginfo": chunks, "loop": plays, **PNG.options},
        ".webp": {"exif": exif, "loop": plays, "lossless": True},
    }
    given = options[suffix] | {"duration": durations if len(durations) > 1 else durations[0]}
    with replacing(path, sync=False) as partial, imageio.imopen(partial, "w", plugin="pillow") as file:
        while pictures:  # each is let go once imageio has its copy
            file.write(pictures.pop(0)[..., : 3 if is_opaque else 4], **given)


def read_signature(path: Path) -> str:
    """A PNG's or a GIF's comment, which needs no decoding, or else the name of the file's software."""
    if tiff.is_tiff(path):
        return tiff.software(path)
    with opened(path) as image:
        text = (
            image.info.get("comment", "")
            if image.format in ("PNG", "GIF")
            else image.getexif().get(Base.Software, "")
        )
    return text.decode(errors="replace") if isinstance(text, bytes) else str(text)


def _resolution(image: Image.Image, exif: Image.Exif) -> tuple[float, float] | None:
    """Pillow's own `dpi` is made up where a JPEG has none, and missing where only a PNG's EXIF has one."""
    factor = PER_INCH.get(exif.get(Base.ResolutionUnit, 2), 0)
    tagged = [factor * float(exif.get(tag, 0)) for tag in (Base.XResolution, Base.YResolution)]
    in_header = image.format in ("PNG", "BMP") or image.info.get("jfif_unit")
    across, down = map(float, image.info.get("dpi", tagged) if in_header else tagged)
    return (across, down) if 1 <= across <= MOST_DPI and 1 <= down <= MOST_DPI else None


def _writable(values: dict[int, Any], tags: list[Base]) -> dict[int, Any]:
    """Cameras mistype some tags, which Pillow reads but cannot write."""
    kept: dict[int, Any] = {}
    for tag in filter(values.__contains__, tags):
        value, alone = values[tag], Image.Exif()
        if isinstance(value, str) and not value.isascii():
            # Pillow read its bytes as Latin-1, and writes ASCII.
            value = value.encode("latin-1", "replace")
        alone.update({tag: value} if tag in MAIN_TAGS else {IFD.Exif: {tag: value}})
        with suppress(*MISTYPED):
            if len(alone.tobytes()) <= LONGEST_TAG:
                kept[tag] = value
    return kept
