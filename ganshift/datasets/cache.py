"""Images and masks, decoded once and shrunk for the cache.

Each is kept at the classifier's size too, which would otherwise decode them all again.
"""

import math
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from ganshift.config import Settings
from ganshift.config_types import NATIVE, Scale
from ganshift.datasets.cache_files import Entry, ImageCache, Row, View, open_views, stamp
from ganshift.labels.classes import Classes
from ganshift.media.images import MOST_PIXELS, UnreadableImage, fit, opaque, opened, read_image, resize
from ganshift.media.masks import MaskFiles, fit_mask, read_mask
from ganshift.misc.files import digest
from ganshift.misc.sizes import CLASSIFIER_SIDE, Size, round_to

NO_MASK = "it has no mask"
THUMBNAIL = CLASSIFIER_SIDE, CLASSIFIER_SIDE


class Decoded(NamedTuple):
    file: Path
    image: Image.Image
    digest: str


def open_cache(
    root: Path, paths: list[str], size: Size, settings: Settings, scale: Scale | None = None
) -> ImageCache:
    """Cropped to `size`; or whole, with `scale` pixels on the shorter side and room for such a crop."""

    def decode(index: int) -> Decoded:
        file = root / paths[index]
        return Decoded(file, opaque(read_image(file)), digest(file.read_bytes()))

    views = [_whole(root, paths, each, scale) if scale else _fitted(root, each) for each in (size, THUMBNAIL)]
    return open_views("images", views, [stamp(f"{root}/{path}", path) for path in paths], decode, settings)


def open_mask_cache(
    photos: list[Path], files: list[MaskFiles], classes: Classes, settings: Settings
) -> ImageCache:
    def decode(index: int) -> Image.Image:
        if not files[index]:
            raise UnreadableImage(photos[index], NO_MASK)
        try:
            return read_mask(files[index], classes, photos[index])
        except UnreadableImage as error:
            raise UnreadableImage(photos[index], f"its mask {error.path} is unfit: {error.reason}") from error

    def view(size: Size) -> View:
        def shrink(mask: Image.Image) -> Entry:
            present = sum(1 << number for number, count in enumerate(mask.histogram()) if count)
            return Row(digest=digest(mask.tobytes()), classes=present), fit_mask(mask, size)

        return View((str(settings.data.masks), size, classes.names, classes.colours), size, shrink)

    stamps = [
        digest([stamp(str(path), str(path)) for path in (photo, *(path for path, _ in own))])
        for photo, own in zip(photos, files, strict=True)
    ]
    return open_views("masks", [view(settings.data.image_size), view(THUMBNAIL)], stamps, decode, settings)


def _fitted(root: Path, size: Size) -> View:
    return View((str(root), size), (*size, 3), lambda decoded: _entry(decoded, fit(decoded.image, size)))


def _whole(root: Path, paths: list[str], crop: Size, scale: Scale) -> View:
    def scaled(image: Image.Image) -> Size:
        asked = 1 if scale == NATIVE else scale / min(image.size)
        factor = max(asked, crop[0] / image.height, crop[1] / image.width)
        return round_to((image.height * factor, image.width * factor), 1)

    def bytes_of(index: int) -> int:
        with suppress(UnreadableImage), opened(root / paths[index]) as image:
            return 3 * min(MOST_PIXELS, math.prod(scaled(image)))
        return 0

    def shrink(decoded: Decoded) -> Entry:
        size = scaled(decoded.image)
        if math.prod(size) > MOST_PIXELS:
            raise UnreadableImage(
                decoded.file, f"at this --load_size it has more than {MOST_PIXELS:,} pixels"
            )
        return _entry(decoded, resize(decoded.image, size))

    enlarges = scale == NATIVE or scale < max(crop)  # otherwise all sizes of crop can share the view
    return View((str(root), crop if enlarges else None, scale), None, shrink, bytes_of)


def _entry(decoded: Decoded, image: Image.Image) -> Entry:
    pixels = np.asarray(image)
    grey = bool((pixels == pixels[..., :1]).all())
    return Row(digest=decoded.digest, grey=grey, size=(image.height, image.width)), pixels
