"""Decoding a data set's files once for the cache: their pages, halves, pixel formats and masks.

Each image is kept at the classifier's size too, which would otherwise decode them all again.
"""

import functools
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from ganshift.config import DataSettings, Settings
from ganshift.config_types import EVERY_DOMAIN, MATTE, MOST_COLOURS, NATIVE, Form, PixelFormat, Scale
from ganshift.datasets import folders
from ganshift.datasets.cache_files import CachedImage, ImageCache, Row, View, WholeImages, open_views, stamp
from ganshift.labels.classes import Classes
from ganshift.labels.groups import Groups
from ganshift.media.images import MOST_PIXELS, UnreadableImage, fit, opaque, resize
from ganshift.media.masks import MaskFiles, fit_mask, read_mask
from ganshift.media.pixels import as_image, is_clipped, to_scale
from ganshift.media.rasters import Header, by_band, filled, flat_colours, gaps_of, usual_range, with_gaps
from ganshift.media.reading import read_file, read_header
from ganshift.media.writing import SIGNED, read_signature
from ganshift.misc.errors import MOST_NAMED, UserError, listing
from ganshift.misc.files import digest
from ganshift.misc.sizes import CLASSIFIER_SIDE, Size, round_to

FEWEST_STACKS = 20  # with fewer in a domain, --sampled draws single pages
NO_MASK = "it has no mask"
MASKS_VERSION = 2  # raise it when a mask would give other classes
THUMBNAIL = CLASSIFIER_SIDE, CLASSIFIER_SIDE
LEAST_FRACTION = 0.25  # of a shared range that each domain must fill
ALWAYS_PLAIN = (".jpg", ".jpeg", ".webp", ".bmp", ".gif", ".avif", ".heic")
VOID_GRID = 32  # blocks along each side
LEAST_CLEAR = 0.02  # of a cut-out; a resized photo can have a soft edge, and a screenshot round corners
LEAST_FLAT = 0.9  # of a domain's files; a stray one does not change what the domain is

Warn = Callable[[str], None]


class Item(NamedTuple):
    path: str
    page: int = 0
    half: int | None = None
    """0 for the left one."""
    is_raster: bool = False
    """Whether it is read as a raster, and not as a picture."""

    @property
    def part(self) -> str:
        """Empty for a whole picture."""
        return "" if self == Item(self.path) else f" {self[1:]}"


class Items(NamedTuple):
    """All but `usual` are by item."""

    items: list[Item]
    owners: np.ndarray
    """The index of its entry."""
    headers: list[Header]
    misfits: np.ndarray
    """Whether its file is of another kind than the rasters of its domain."""
    usual: dict[int, Header]
    """By domain."""


def items_of(
    root: Path,
    entries: list[folders.ImageFile],
    domains: np.ndarray,
    settings: Settings,
    warn: Warn,
    *,
    with_masks: bool,
) -> Items:
    """A run with masks takes one picture from each file. A model of 8-bit images reads any file as such."""
    data, paths = settings.data, [each.path for each in entries]
    looks = data.paired or not data.builtin
    headers = read_headers(root, paths, settings) if looks else [Header()] * len(paths)
    keeps, is_plain = not with_masks, settings.has("data.formats") and not data.formats
    usual = usual_headers(headers, domains) if keeps and not is_plain else {}
    rows, flattened = [], []
    for owner, (entry, domain) in enumerate(zip(entries, domains.tolist(), strict=True)):
        kind = usual.get(domain, Header())
        header = headers[owner] or kind  # decoding it will say what is wrong
        misfit = not kind.plain and str(header) != str(kind)
        pages = header.pages if keeps and str(header) == str(kind) else 1
        if not misfit and (pages < header.pages or (kind.plain and not header.plain)):
            flattened.append(entry.path)
        is_raster = not (kind.plain or header.plain)
        for page in range(pages):
            rows.append((Item(entry.path, page, entry.half, is_raster), owner, header, misfit))
    if flattened:
        why = "Runs with masks" if with_masks else "Domains of mostly 8-bit files"
        named = listing(list(dict.fromkeys(flattened)), MOST_NAMED)
        warn(f"{why} take only one 8-bit picture from each of: {named}.")
    items, owners, own_headers, misfits = map(list, zip(*rows, strict=True))
    return Items(items, np.array(owners), own_headers, np.array(misfits), usual)


def read_headers(root: Path, paths: list[str], settings: Settings) -> list[Header | None]:
    """None for a file that cannot be read. Only pairs need those of files that must be plain."""
    wanted = [
        path
        for path in dict.fromkeys(paths)
        if settings.data.paired or not path.lower().endswith(ALWAYS_PLAIN)
    ]
    if not wanted:
        return [Header()] * len(paths)

    def as_entry(header: Header) -> CachedImage:
        return Row(header=header), np.zeros(1, np.uint8)

    view = View((str(root), settings.data.paired), (1,), as_entry)
    stamps = [stamp(f"{root}/{each}", each) for each in wanted]
    rows = open_views(
        "headers", [view], stamps, lambda index: read_header(root / wanted[index]), settings
    ).rows
    found = {
        path: Header(*row.header) if row.header else None for path, row in zip(wanted, rows, strict=True)
    }
    return [found.get(path, Header()) for path in paths]


def keys_of(items: list[Item], names: list[str], domains: np.ndarray) -> list[str]:
    """By which they are ordered and sampled. `names` are their paths, or what partners share."""
    files = Counter(domain for item, domain in zip(items, domains.tolist(), strict=True) if not item.page)
    return [
        f"{name} {item.page}" if item.page and files[domain] < FEWEST_STACKS else name
        for item, name, domain in zip(items, names, domains.tolist(), strict=True)
    ]


def domain_indices(labels: np.ndarray) -> np.ndarray:
    """With several groups, all images share one format."""
    return labels[:, 0] if labels.shape[1] == 1 else np.zeros(len(labels), int)


def usual_headers(headers: Sequence[Header | None], domains: np.ndarray) -> dict[int, Header]:
    """The kind of file that each domain has most of."""
    counts: dict[int, Counter[Header]] = {}
    for header, domain in zip(headers, domains.tolist(), strict=True):
        if header:
            kind = (
                Header()
                if header.plain
                else Header(header.type, header.bands, plain=False, alpha=header.alpha)
            )
            counts.setdefault(domain, Counter())[kind] += 1
    return {domain: each.most_common(1)[0][0] for domain, each in counts.items()}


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
    root: Path,
    items: list[Item],
    size: Size,
    settings: Settings,
    scale: Scale | None = None,
    partners: Mapping[int, Item] = {},
    *,
    matte: bool = False,
) -> ImageCache:
    """Cropped to `size`; or whole, with `scale` pixels on the shorter side and room for such a crop.

    If any item is a raster, all are kept as float32 in their own units and bands. Gaps are filled with
    measured values. An item and its partner take them from the same places, so each pixel is a true pair.
    """
    read = functools.lru_cache(2)(read_file)  # a file's pages and halves follow each other
    checksum = functools.lru_cache(2)(lambda file: digest(file.read_bytes()))

    def raster_of(item: Item) -> np.ndarray:
        contents = read(root / item.path)
        raster = (
            contents.pages[item.page] if item.is_raster else contents.in_colour(contents.pages[item.page])
        )
        return raster if item.half is None else _half(contents.path, raster, item.half)

    def decode(index: int) -> Decoded:
        item = items[index]
        file, raster = root / item.path, raster_of(item)
        with suppress(UnreadableImage):  # the partner's own reading reports it
            if index in partners and (other := raster_of(partners[index])).shape[:2] == raster.shape[:2]:
                raster = with_gaps(raster, gaps_of(other))
        row = Row(digest=checksum(file) + item.part, signed=_is_result(file))
        return _decoded(file, raster, row, item.is_raster)

    def stamp_of(item: Item | None) -> str:
        return stamp(f"{root}/{item.path}", item.path) + item.part if item else ""

    views = [_view(root, items, each, scale, matte) for each in (size, THUMBNAIL)]
    stamps = [stamp_of(item) + stamp_of(partners.get(index)) for index, item in enumerate(items)]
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


def _view(root: Path, items: list[Item], crop: Size, scale: Scale | None, matte: bool) -> View:
    kind = np.float32 if any(item.is_raster for item in items) else np.uint8
    header, bands = functools.lru_cache(1)(read_header), MATTE if matte else 3

    def scaled(size: Size) -> Size:
        if scale is None:
            return crop
        factor = max(1 if scale == NATIVE else scale / min(size), crop[0] / size[0], crop[1] / size[1])
        return round_to((size[0] * factor, size[1] * factor), 1)

    def numbers_of(index: int) -> int:
        with suppress(UnreadableImage):
            found, item = header(root / items[index].path), items[index]
            size = scaled(found.size if item.half is None else (found.size[0], -(-found.size[1] // 2)))
            return (found.bands if item.is_raster else bands) * min(MOST_PIXELS, math.prod(size))
        return 0

    def shrink(decoded: Decoded) -> CachedImage:
        size, content = scaled(decoded.size), decoded.content
        if math.prod(size) > MOST_PIXELS:
            raise UnreadableImage(
                decoded.file, f"at this --load_size it has more than {MOST_PIXELS:,} pixels"
            )
        change = functools.partial(resize if scale else fit, size=size)
        if isinstance(content, np.ndarray):
            pixels = by_band(change, content)
        else:
            backgrounds = ("white", "black") if matte else ("white",)
            pixels = np.dstack([np.asarray(change(opaque(content, each))) for each in backgrounds])
        grey = bool((pixels[..., :3] == pixels[..., :1]).all())
        row = decoded.row._replace(grey=grey, size=size, bands=pixels.shape[2])
        return row, pixels.astype(kind, copy=False)

    if scale is None and kind is np.uint8:
        return View((str(root), crop, bands), (*crop, bands), shrink)
    enlarges = not isinstance(scale, int) or scale < max(crop)  # otherwise all sizes of crop share the view
    return View(
        (str(root), crop if enlarges else None, scale, kind.__name__, bands), None, shrink, numbers_of, kind
    )


def _is_result(file: Path) -> bool:
    with suppress(UnreadableImage):
        return read_signature(file).startswith(SIGNED)
    return False


def _half(file: Path, raster: np.ndarray, side: int) -> np.ndarray:
    if raster.shape[1] % 2:
        raise UnreadableImage(file, f"its width of {raster.shape[1]} px cannot hold two images of one size")
    return np.hsplit(raster, 2)[side]


def _decoded(file: Path, raster: np.ndarray, row: Row, is_raster: bool) -> Decoded:
    if (gaps := gaps_of(raster)) is not None:
        if gaps.all():
            raise UnreadableImage(file, "all its values are missing")
        coarse = np.asarray(Image.fromarray(gaps).convert("L").resize((VOID_GRID,) * 2, Image.Resampling.BOX))
        row = row._replace(voids=sum(1 << at for at in np.flatnonzero(coarse > 127).tolist()))
    values = filled(raster)
    if not is_raster and values.shape[2] == 4:
        clear = 1 - float(values[..., 3].mean()) / 255
        row = row._replace(transparent=clear > LEAST_CLEAR)
        values = values if clear else values[..., :3]
    row = row._replace(content=digest(values.tobytes()), colours=flat_colours(values))
    if not is_raster:
        return Decoded(file, as_image(values), row)
    low, high = usual_range(raster)
    row = row._replace(low=low, high=high, has_outliers=bool(values.min() < low or values.max() > high))
    return Decoded(file, values.astype(np.result_type(values, np.float32)) - low, row)


def is_cut_out(rows: Sequence[Row]) -> bool:
    return 2 * sum(row.transparent for row in rows) > len(rows)


def form_of(rows: Sequence[Row], header: Header, matte: bool) -> Form:
    """Of one domain."""
    alpha = header.alpha or (matte and is_cut_out(rows))
    grey = header.plain and all(row.grey for row in rows)
    return Form(grey, alpha, _shared_colours(rows, 3 + alpha if header.plain else header.bands))


def _shared_colours(rows: Sequence[Row], bands: int) -> tuple[tuple[int, ...], ...]:
    """Label maps share their flat colours. Drawings each have their own, and so give none."""
    flat = [row.colours for row in rows if row.colours and len(row.colours[0]) == bands]
    colours = {tuple(each) for own in flat for each in own}
    most_in_a_file = max(map(len, flat), default=0)
    if len(flat) < LEAST_FLAT * len(rows) or most_in_a_file < 2:
        return ()
    return tuple(sorted(colours)) if len(colours) <= min(MOST_COLOURS, 3 * most_in_a_file) else ()


def find_formats(
    rows: Sequence[Sequence[Row]], usual: dict[int, Header], groups: Groups, data: DataSettings
) -> tuple[PixelFormat, ...]:
    """`rows` are by domain. The user's range wins over that of a run, and that over the data's own."""
    own = [_own_format(each, usual.get(domain, Header())) for domain, each in enumerate(rows)]
    if data.formats and [each[:2] for each in data.formats] != [each[:2] for each in own]:
        raise UserError(
            f"The model is for {listing(list(map(str, data.formats)))}, but this data has "
            f"{listing(list(map(str, own)))}. Convert the data, or train anew with --restart."
        )
    formats = list(data.formats or (_shared(each, own) for each in own))
    for name, (low, high) in sorted(data.value_range.items()):
        named = groups.find(name) if len(formats) > 1 else None
        if name != EVERY_DOMAIN and not named:
            raise UserError(f"data.value_range names '{name}', but the domains are: {listing(groups.names)}.")
        rasters = [at for at, each in enumerate(own) if not each.is_plain]
        for domain in named.values() if named else rasters:
            formats[domain] = formats[domain]._replace(low=low, high=high)
    return tuple(formats)


def _own_format(rows: Sequence[Row], header: Header) -> PixelFormat:
    if header.plain:
        return PixelFormat("uint8", 1 if all(row.grey for row in rows) else 3, 0, 255)
    if header.type == "uint8":
        return PixelFormat("uint8", header.bands, 0, 255)
    low, high = min((row.low for row in rows), default=0), max((row.high for row in rows), default=1)
    return PixelFormat(header.type, header.bands, low, high if high > low else low + max(1, abs(low)))


def _shared(format: PixelFormat, every: Sequence[PixelFormat]) -> PixelFormat:
    """Domains of one type get one range, unless theirs lie far apart."""
    alike = [each for each in every if each.type == format.type]
    low, high = min(each.low for each in alike), max(each.high for each in alike)
    fits = all(each.high - each.low >= LEAST_FRACTION * (high - low) for each in alike)
    return format._replace(low=low, high=high) if fits else format


def report_losses(rows: Sequence[Row], paths: Sequence[str], format: PixelFormat, warn: Warn) -> None:
    """Of one domain."""

    def named(chosen: Callable[[Row], bool]) -> str:
        return listing(
            list(dict.fromkeys(p for row, p in zip(rows, paths, strict=True) if chosen(row))), MOST_NAMED
        )

    if extreme := named(lambda row: row.has_outliers):
        warn(f"A few extreme values, such as hot pixels, are left out of the range in: {extreme}.")
    if clipped := named(lambda row: is_clipped(row.low, row.high, format)):
        warn(f"Values outside {format.low:g} to {format.high:g} are clipped in: {clipped}.")


@dataclass(frozen=True)
class Scaled:
    """Stands in for a cache's array of rasters, and gives them on the networks' scale."""

    rasters: WholeImages
    formats: Sequence[PixelFormat]
    """By row, and less its `low`, as the rasters are."""
    channels: int
    size: tuple[int, int]

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.formats), *self.size, self.channels

    def __getitem__(self, rows: Any) -> np.ndarray:
        return np.stack([self.crop(row, 0, 0) for row in rows])

    def crop(self, row: int, top: int, left: int) -> np.ndarray:
        raster = self.rasters[row][top : top + self.size[0], left : left + self.size[1]]
        return to_scale(raster, self.formats[row], self.channels)
