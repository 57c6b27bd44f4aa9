"""Writing a still or a GIF with a signature. A still is in sRGB, and keeps its photo's capture data."""

import struct
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from PIL import GifImagePlugin, Image, ImageCms, PngImagePlugin
from PIL.ExifTags import IFD, Base

from ganshift.media.images import opaque, opened
from ganshift.media.pixels import Encoding, Levels, Picture
from ganshift.media.rasters import (
    SIDEWAYS,
    TIFFS,
    is_tiff,
    png_holds,
    read_tiff_header,
    tiff_dpi,
    tiff_software,
    write_rasters,
)
from ganshift.misc.files import replacing


class Format(NamedTuple):
    name: str
    longest_side: int
    options: dict[str, Any]


PNG = Format("PNG", 2**31 - 1, {"compress_level": 1})  # four times as fast as the default, and a sixth larger
JPEG = Format("JPEG", 65_500, {"quality": 95, "subsampling": 0})
WEBP = Format("WEBP", 16_383, {"quality": 95, "method": 2})
TIFF = Format("TIFF", 2**31 - 1, {})  # Pillow's compressing writer cannot store capture data
FORMATS = {".png": PNG, ".jpg": JPEG, ".jpeg": JPEG, ".webp": WEBP, ".tif": TIFF, ".tiff": TIFF}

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

CLEAR = 255  # the palette's entry for transparent pixels
RESTORE_BACKGROUND = 2


@dataclass(frozen=True)
class Metadata:
    main: dict[int, Any] = field(default_factory=dict)
    capture: dict[int, Any] = field(default_factory=dict)
    dpi: tuple[float, float] | None = None
    """Across and down the upright picture."""


def read_metadata(path: Path) -> Metadata:
    """Damaged metadata is left out, since the picture matters more."""
    if is_tiff(path) and ((header := read_tiff_header(path)).pages > 1 or not header.plain):
        return Metadata(dpi=tiff_dpi(path))
    with opened(path) as image, suppress(*MISTYPED):
        exif = image.getexif()
        dpi = _resolution(image, exif)
        return Metadata(
            _writable(dict(exif), MAIN_TAGS),
            _writable(exif.get_ifd(IFD.Exif), CAPTURE_TAGS),
            dpi and (dpi[::-1] if exif.get(Base.Orientation) in SIDEWAYS else dpi),
        )
    return Metadata()


def suffixes_for(encoding: Encoding, pages: int = 1) -> tuple[str, ...]:
    """Of the files that can hold such a result. The first is the usual one."""
    if pages > 1:
        return TIFFS
    if isinstance(encoding, Levels) and not encoding.is_plain:
        return (".png", *TIFFS) if png_holds(encoding.format.type, encoding.format.bands) else TIFFS
    return tuple(FORMATS)


def write_picture(path: Path, picture: Picture, metadata: Metadata, signature: str) -> None:
    """The suffix chooses the format."""
    if picture.encoding.is_plain:
        write_result(path, picture.show(), metadata, signature)
    else:
        write_rasters(path, [picture.raster], metadata.dpi, signature)


def write_result(path: Path, picture: Image.Image, metadata: Metadata, signature: str) -> None:
    kind, exif = FORMATS[path.suffix.lower()], Image.Exif()
    exif.update({**metadata.main, Base.Orientation: UPRIGHT, Base.Software: signature})
    exif[IFD.Exif] = {**metadata.capture, Base.ColorSpace: SRGB_SPACE}
    options = dict(kind.options)
    if metadata.dpi:
        options["dpi"] = metadata.dpi
        exif.update(
            {Base.XResolution: metadata.dpi[0], Base.YResolution: metadata.dpi[1], Base.ResolutionUnit: 2}
        )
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


def read_signature(path: Path) -> str:
    """A PNG's or a GIF's comment, which needs no decoding, or else the name of the file's software."""
    if is_tiff(path):
        return tiff_software(path)
    with opened(path) as image:
        text = (
            image.info.get("comment", "")
            if image.format in ("PNG", "GIF")
            else image.getexif().get(Base.Software, "")
        )
    return text.decode(errors="replace") if isinstance(text, bytes) else str(text)


def _resolution(image: Image.Image, exif: Image.Exif) -> tuple[float, float] | None:
    """Pillow's own `dpi` is made up where a TIFF has none, and missing where only a PNG's EXIF has one."""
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


def write_gif(path: Path, frames: Iterable[tuple[Image.Image, int]], loop: int | None, comment: str) -> None:
    """Each frame comes with its milliseconds. A `loop` of 0 is for ever.

    Pillow's own writer would hold every frame, and merge equal ones.
    """
    with replacing(path, sync=False) as partial, partial.open("wb") as file:
        for number, (frame, duration) in enumerate(frames):
            indexed = frame.convert("RGB").quantize(CLEAR)
            indexed.putpalette(((indexed.getpalette() or []) + [0] * 768)[:768])
            extras: dict[str, Any] = {}
            if frame.mode in ("RGBA", "LA"):
                indexed.paste(CLEAR, mask=frame.getchannel("A").point(lambda alpha: 255 * (alpha < 128)))
                extras = {"transparency": CLEAR, "disposal": RESTORE_BACKGROUND}
            if number == 0:
                about = {"comment": comment, "duration": 1, "loop": loop}
                file.writelines(GifImagePlugin.getheader(indexed.copy(), info=about)[0])
            file.writelines(
                GifImagePlugin.getdata(indexed, duration=duration, include_color_table=True, **extras)
            )
        file.write(b";")
