"""From what Pillow decodes to upright 8-bit sRGB."""

import io
from contextlib import suppress

import numpy as np
from PIL import ExifTags, Image, ImageCms

PROFILED_MODES = {"RGB ": "RGB", "GRAY": "L", "CMYK": "CMYK"}
OVERSHOOT = 1.5  # resampling and highlights take some values beyond black and white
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


def turned_upright(image: Image.Image) -> Image.Image:
    """Pillow's `exif_transpose` writes the other tags back, and fails on those that cameras mistype."""
    image.load()  # which turns a TIFF, and drops its tag
    turn = TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return image if turn is None else image.transpose(turn)


def upright(image: Image.Image) -> Image.Image:
    """As RGB, or RGBA where it has transparency."""
    _scale_transparent_colour(image)
    turned = _to_8_bits(turned_upright(image))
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


def _to_8_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep images instead of scaling them."""
    if not image.mode.startswith(("I", "F")):
        return image
    values = np.nan_to_num(np.array(image, dtype=np.float32), copy=False, posinf=0, neginf=0)
    clear = values == image.info["transparency"] if "transparency" in image.info else None
    low, high = min(float(values.min()), 0), float(values.max())
    whites = {"F": (1, 255, 65535), "I": (255, 65535) if image.format == "TIFF" else (65535,)}
    white = next((each for each in whites.get(image.mode, (65535,)) if high <= each * OVERSHOOT), high)
    if low > white * (1 - OVERSHOOT):
        low = 0
    values -= low
    values *= 255 / (white - low)
    grey = Image.fromarray(values.clip(0, 255, out=values).round(out=values).astype(np.uint8))
    if clear is not None:
        grey.putalpha(Image.fromarray(~clear))
    return grey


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
