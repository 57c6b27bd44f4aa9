"""Images and masks, decoded once and shrunk for the cache.

Each is kept at the classifier's size too, which would otherwise decode them all again.
"""

import functools
import math
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from ganshift.config import Settings
from ganshift.config_types import NATIVE, Scale
from ganshift.datasets.cache_files import CachedImage, ImageCache, Row, View, open_views, stamp
from ganshift.datasets.items import Item
from ganshift.labels.classes import Classes
from ganshift.media.images import MOST_PIXELS, UnreadableImage, fit, opaque, read_image, resize
from ganshift.media.masks import MaskFiles, fit_mask, read_mask
from ganshift.media.pixels import finite_range, has_value
from ganshift.media.rasters import by_band, read_header, read_rasters
from ganshift.media.writing import SIGNED, read_signature
from ganshift.misc.files import digest
from ganshift.misc.sizes import CLASSIFIER_SIDE, Size, round_to

NO_MASK = "it has no mask"
MASKS_VERSION = 2  # raise it when a mask would give other classes
THUMBNAIL = CLASSIFIER_SIDE, CLASSIFIER_SIDE


class Decoded(NamedTuple):
    file: Path
    content: Image.Image | np.ndarray
    row: Row

    @property
    def size(self) -> Size:
        if isinstance(self.content, np.ndarray):
            return self.content.shape[0], self.content.shape[1]
        return self.content.height, self.content.width


def open_cache(
    root: Path, items: list[Item], size: Size, settings: Settings, scale: Scale | None = None
) -> ImageCache:
    """Cropped to `size`; or whole, with `scale` pixels on the shorter side and room for such a crop.

    If any item is deep, all are kept as float32 in their own units and bands.
    """
    stack = functools.lru_cache(2)(read_rasters)  # a file's pages and halves follow each other
    checksum = functools.lru_cache(2)(lambda file: digest(file.read_bytes()))

    def decode(index: int) -> Decoded:
        item = items[index]
        file = root / item.path
        content = stack(file)[item.page] if item.deep else opaque(read_image(file, item.page))
        content = content if item.half is None else _half(file, content, item.half)
        row = Row(
            digest=checksum(file) + item.part, content=digest(content.tobytes()), signed=_is_result(file)
        )
        return (
            Decoded(file, content, row) if isinstance(content, Image.Image) else _raster(file, content, row)
        )

    views = [_view(root, items, each, scale) for each in (size, THUMBNAIL)]
    stamps = [stamp(f"{root}/{item.path}", item.path) + item.part for item in items]
    return open_views("images", views, stamps, decode, settings)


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
        def shrink(mask: Image.Image) -> CachedImage:
            present = sum(1 << number for number, count in enumerate(mask.histogram()) if count)
            return Row(digest=digest(mask.tobytes()), classes=present), fit_mask(mask, size)

        identity = MASKS_VERSION, str(settings.data.masks), size, classes.names, classes.colours
        return View(identity, size, shrink)

    stamps = [
        digest([stamp(str(path), str(path)) for path in (photo, *(path for path, _ in own))])
        for photo, own in zip(photos, files, strict=True)
    ]
    return open_views("masks", [view(settings.data.image_size), view(THUMBNAIL)], stamps, decode, settings)


def _view(root: Path, items: list[Item], crop: Size, scale: Scale | None) -> View:
    kind = np.float32 if any(item.deep for item in items) else np.uint8
    header = functools.lru_cache(1)(read_header)

    def scaled(size: Size) -> Size:
        if scale is None:
            return crop
        factor = max(1 if scale == NATIVE else scale / min(size), crop[0] / size[0], crop[1] / size[1])
        return round_to((size[0] * factor, size[1] * factor), 1)

    def numbers_of(index: int) -> int:
        with suppress(UnreadableImage):
            found, item = header(root / items[index].path), items[index]
            size = scaled(found.size if item.half is None else (found.size[0], -(-found.size[1] // 2)))
            return (found.bands if item.deep else 3) * min(MOST_PIXELS, math.prod(size))
        return 0

    def shrink(decoded: Decoded) -> CachedImage:
        size, content = scaled(decoded.size), decoded.content
        if math.prod(size) > MOST_PIXELS:
            raise UnreadableImage(
                decoded.file, f"at this --load_size it has more than {MOST_PIXELS:,} pixels"
            )
        change = functools.partial(resize if scale else fit, size=size)
        pixels = by_band(change, content) if isinstance(content, np.ndarray) else np.asarray(change(content))
        grey = bool((pixels == pixels[..., :1]).all())
        return decoded.row._replace(grey=grey, size=size, bands=pixels.shape[2]), pixels.astype(
            kind, copy=False
        )

    if scale is None and kind is np.uint8:
        return View((str(root), crop), (*crop, 3), shrink)
    enlarges = not isinstance(scale, int) or scale < max(crop)  # otherwise all sizes of crop share the view
    return View((str(root), crop if enlarges else None, scale, kind.__name__), None, shrink, numbers_of, kind)


def _is_result(file: Path) -> bool:
    with suppress(UnreadableImage):
        return read_signature(file).startswith(SIGNED)
    return False


def _half(file: Path, content: Image.Image | np.ndarray, side: int) -> Image.Image | np.ndarray:
    values = np.asarray(content)
    if values.shape[1] % 2:
        raise UnreadableImage(file, f"its width of {values.shape[1]} px cannot hold two images of one size")
    half = np.hsplit(values, 2)[side]
    return half if isinstance(content, np.ndarray) else Image.fromarray(half)


def _raster(file: Path, raster: np.ndarray, row: Row) -> Decoded:
    """Resampling would spread a value that is not finite over its neighbours."""
    if not (ends := finite_range(raster)):
        raise UnreadableImage(file, "it has no finite value")
    finite = has_value(raster)
    inner = finite_range(raster[(raster > ends[0]) & (raster < ends[1])]) or ends
    row = row._replace(low=ends[0], high=ends[1], span=inner[1] - inner[0], has_gaps=not finite.all())
    return Decoded(file, np.where(finite, raster, ends[0]) if row.has_gaps else raster, row)
