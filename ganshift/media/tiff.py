"""TIFFs through tifffile: which pages are pictures, what their numbers mean, and how they are laid out."""

import logging
import math
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, islice, product
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC, RESUNIT, TiffFile, TiffPage, TiffPageSeries, TiffWriter

from ganshift.media import images, rasters
from ganshift.media.images import Unfit
from ganshift.media.rasters import MOST_PAGES, SIDEWAYS, Header
from ganshift.misc.sizes import Size

MOST_SLIDE_PIXELS, MOST_TILE_PIXELS = 40 * 10**9, 2**24
HELPER = re.compile(r"(thumbnail|label|macro|overview|map|probability)( image)?", re.IGNORECASE)
THUMBNAIL_FACTOR = 4  # an unmarked page of the same shape is one if it is at least so much smaller
NO_DATA_TAG, GEO_TAGS = 42113, (33550, 33922, 34264, 34735, 34736, 34737, 50844)  # GDAL's, and GeoTIFF's
IMAGEJ_SPACING = re.compile(r"spacing|finterval|fps|[yzt]?unit|[xyz]origin")
OME_SPACING = re.compile(r"PhysicalSize.*|TimeIncrement.*")
TYPES = {"imagej": "BHhf", "ome": "BbHhIifd"}  # that each dialect can hold
PER_INCH = {
    **dict.fromkeys(("µm", "μm", "um", "micron", "microns", "\\u00B5m"), 25_400),
    **{"Å": 2.54e8, "nm": 2.54e7, "mm": 25.4, "cm": 2.54, "m": 0.0254, "inch": 1, "inches": 1, "in": 1},
}
PNG_DPI = (1, 10**8)  # it counts whole pixels per metre, in 32 bits

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # it logs harmless tags and lost pages alike

Dpi = tuple[float, float]


class Stack(NamedTuple):
    axes: str = "YX"
    """Without the samples, which follow from the result."""
    lengths: tuple[int, ...] = ()
    """Of the axes that count as pages."""
    spacing: dict[str, Any] | None = None

    @classmethod
    def of(cls, axes: str, shape: tuple[int, ...], spacing: dict[str, Any] | None = None) -> "Stack":
        lengths = tuple(length for axis, length in zip(axes, shape, strict=True) if axis not in "YXSC")
        return cls(axes.replace("S", ""), lengths, spacing)


class Layout(NamedTuple):
    """What a result keeps of its input, to be measured and placed as that is."""

    stacks: tuple[Stack, ...] = (Stack(),)
    dpi: Dpi | None = None
    """Across and down the upright picture."""
    dialect: str = ""
    resolution: tuple[float, float] | None = None
    """In ImageJ's unit."""
    coordinates: tuple[tuple[Any, ...], ...] = ()
    mark: float | None = None
    """The declared no-data value."""

    @property
    def needs_tiff(self) -> bool:
        fits = all(PNG_DPI[0] <= each <= PNG_DPI[1] for each in self.dpi or ())
        return bool(self.stacks[0].axes != "YX" or self.coordinates or self.mark is not None or not fits)


def is_tiff(path: Path) -> bool:
    """By its content, since files get renamed."""
    with suppress(OSError), path.open("rb") as file:
        return file.read(4) in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
    return False


def software(path: Path) -> str:
    with images.decoding(path), TiffFile(path) as file:
        return file.pages.first.software


@contextmanager
def opened(path: Path) -> Iterator["Tiff"]:
    """An OME-TIFF that names further files counts only for its own pages."""
    with ExitStack() as stack:
        with images.decoding(path):
            file = stack.enter_context(TiffFile(path))
            if len(set(re.findall(r'FileName="([^"]*)"', file.ome_metadata or ""))) > 1:
                file = stack.enter_context(TiffFile(path, is_ome=False))
            tiff = Tiff(path, file)
        yield tiff


class Tiff:
    def __init__(self, path: Path, file: TiffFile) -> None:
        if any(islice(file.pages, MOST_PAGES, None)):
            raise Unfit(f"it has more than {MOST_PAGES:,} pages")
        file.filehandle.seek(file.pages.next_page_offset or 0)
        if file.filehandle.read(file.tiff.offsetsize) != bytes(file.tiff.offsetsize):
            raise Unfit("it is cut short")  # tifffile would give the pages that it can reach
        self._path, self._file, self._series = path, file, _pictures(file)
        self._first = first = self._series[0].keyframe
        masks = (each for each in file.series if each.keyframe.is_mask and not each.keyframe.is_reduced)
        self._mask = next((each for each in masks if each.shape == first.shaped[2:4]), None)
        mark = first.tags.valueof(NO_DATA_TAG)
        self._mark = float(mark.replace(",", ".")) if mark else None
        self._coordinates = tuple(_copied(first.tags[code]) for code in GEO_TAGS if code in first.tags)
        # Map coordinates refer to the pixels as they are stored.
        self._orientation = 1 if self._coordinates else first.tags.valueof("Orientation", 1)
        self.profile = None if _needs_pillow(first) else first.iccprofile
        self.header = self._header()

    def pages(self) -> list[np.ndarray]:
        with images.decoding(self._path):
            valid = self._mask.asarray() if self._mask else None
            return [page for series in self._series for page in self._pages_of(series, valid)]

    def window(self, rows: slice, columns: slice) -> np.ndarray:
        """Of a slide. Only the tiles that it touches are decoded."""
        with images.decoding(self._path):
            numbers = np.dstack([_window(page, rows, columns) for page in self._series[0].pages])
            valid = _window(self._mask.keyframe, rows, columns)[..., 0] if self._mask else None
            return self._interpreted(numbers, self._first, valid)

    def layout(self) -> Layout:
        dialect = self._series[0].kind if self._series[0].kind in TYPES else ""
        stacks = tuple(Stack.of(_axes(each), each.shape, self._spacing(each)) for each in self._series)
        dpi = self._dpi(stacks[0].spacing or {})
        return Layout(
            stacks,
            dpi and (dpi[::-1] if self._orientation in SIDEWAYS else dpi),
            dialect,
            self._first.resolution if dialect == "imagej" and "unit" in (stacks[0].spacing or {}) else None,
            self._coordinates,
            math.nan if self._mark is None and self._mask else self._mark,
        )

    def _header(self) -> Header:
        headers, first = list(map(_header, self._series)), self._first
        if len(set(map(str, headers))) > 1:
            raise Unfit("its pages differ in type or bands")
        pages, size, excess = sum(each.pages for each in headers), headers[0].size, rasters.excess(headers)
        is_tiled = first.is_tiled and first.tilelength * first.tilewidth <= MOST_TILE_PIXELS
        if excess and (pages > 1 or _needs_pillow(first) or self._orientation != 1):
            raise Unfit(excess)
        if excess and not is_tiled:
            raise Unfit(f"{excess}; only a tiled TIFF may be larger")
        if math.prod(size) > MOST_SLIDE_PIXELS:
            raise Unfit(f"it has more than {MOST_SLIDE_PIXELS:,} pixels")
        return headers[0]._replace(
            pages=pages,
            size=size[::-1] if self._orientation in SIDEWAYS else size,
            declares_gaps=self._mark is not None or self._mask is not None,
            is_slide=bool(excess),
        )

    def _pages_of(self, series: TiffPageSeries, valid: np.ndarray | None) -> Iterator[np.ndarray]:
        if _needs_pillow(series.keyframe):
            for page in filter(None, series.pages):
                with images.opened(self._path) as image:
                    image.seek(page.index)
                    yield np.asarray(images.upright(image))
            return
        for numbers in rasters.as_pages(series.asarray(), _axes(series)):
            yield rasters.turned(self._interpreted(numbers, series.keyframe, valid), self._orientation)

    def _interpreted(self, numbers: np.ndarray, page: TiffPage, valid: np.ndarray | None) -> np.ndarray:
        """Of 8-bit colour, a pixel is missing only if all its bands are marked: pure red has zeros too."""
        marked, white = None, 2**page.bitspersample - 1
        if self._mark is not None:
            marked = (np.all if numbers.dtype == np.uint8 else np.any)(numbers == self._mark, 2)
        if page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None and white <= 255:
            numbers = (page.colormap.T >> 8).astype(np.uint8)[numbers[..., 0].astype(np.uint8)]
        elif white < 255:
            numbers, white = numbers * np.uint8(255 // white), 255
        stated = page.tags.valueof("PhotometricInterpretation")  # tifffile's default is min-is-white
        if stated == PHOTOMETRIC.MINISWHITE and numbers.dtype.kind == "u":
            greys = numbers[..., : numbers.shape[2] - self.header.alpha]
            np.subtract(white, greys, out=greys)
        invalid = None if valid is None else valid == 0
        return rasters.without_marks(rasters.with_gaps(numbers, marked, invalid))

    def _spacing(self, series: TiffPageSeries) -> dict[str, Any]:
        file = self._file
        if series.kind == "ome":
            pixels = ElementTree.fromstring(file.ome_metadata or "").findall(".//{*}Pixels")
            about = pixels[file.series.index(series)].attrib
            return {key: value for key, value in about.items() if OME_SPACING.fullmatch(key)}
        about = file.imagej_metadata or (file.shaped_metadata or [{}])[0]
        return {key: value for key, value in about.items() if IMAGEJ_SPACING.fullmatch(key)}

    def _dpi(self, spacing: dict[str, Any]) -> Dpi | None:
        """None where the file names no unit of length. ImageJ, OME and Aperio name it outside the tags."""
        page, across, down = self._first, 0.0, 0.0
        with suppress(ArithmeticError, KeyError, ValueError):
            if "PhysicalSizeX" in spacing:
                keys = ("PhysicalSizeX", "PhysicalSizeY")
                across, down = (
                    PER_INCH[spacing.get(f"{key}Unit", "µm")] / float(spacing[key]) for key in keys
                )
            elif microns := re.search(r"\|MPP = ([\d.]+)", page.description):
                across = down = PER_INCH["µm"] / float(microns[1])
            elif page.resolutionunit == RESUNIT.NONE:
                across, down = (PER_INCH[spacing["unit"]] * each for each in page.resolution)
            elif "XResolution" in page.tags:
                across, down = page.get_resolution(RESUNIT.INCH)
        return (across, down) if min(across, down) > 0 and max(across, down) < 2**32 else None


def _pictures(file: TiffFile) -> list[TiffPageSeries]:
    """Without thumbnails, labels and masks. tifffile has taken the overviews aside already."""
    found = [each for each in file.series if not _is_helper(each, file.series[0].keyframe)] or file.series[:1]
    if len(found) > 1 and found[0].kind == "generic":  # it has sorted the pages by their sizes
        pages = sorted(filter(None, chain(*found)), key=lambda page: page.index)
        return [TiffPageSeries([page]) for page in pages]
    return found


def _is_helper(series: TiffPageSeries, first: TiffPage) -> bool:
    page = series.keyframe
    if page.is_reduced or page.is_mask or HELPER.fullmatch(series.name):
        return True
    if series.kind == "ome":  # its further images are scenes
        return False
    if first.is_tiled:
        return page.size < first.size
    factor = first.imagewidth / page.imagewidth
    return factor >= THUMBNAIL_FACTOR and abs(first.imagelength / factor - page.imagelength) < 2


def _copied(tag: tifffile.TiffTag) -> tuple[Any, ...]:
    """As tifffile's writer takes it."""
    return tag.code, tag.dtype, tag.count, tag.value.encode() if isinstance(tag.value, str) else tag.value


def _axes(series: TiffPageSeries) -> str:
    return rasters.likely_axes(series.axes, series.shape)


def _header(series: TiffPageSeries) -> Header:
    page = series.keyframe
    alpha = bool({EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA} & set(page.extrasamples[-1:]))
    header = Header.of(series.dtype, series.shape, _axes(series), alpha)
    return Header(pages=header.pages, size=header.size) if _needs_pillow(page) else header


def _needs_pillow(page: TiffPage) -> bool:
    """For the colour spaces of print. tifffile gives their numbers, and converts only JPEG's."""
    is_luma = page.photometric == PHOTOMETRIC.YCBCR and page.compression != tifffile.COMPRESSION.JPEG
    is_premultiplied = EXTRASAMPLE.ASSOCALPHA in page.extrasamples and page.bitspersample == 8
    return is_luma or is_premultiplied or page.photometric in (PHOTOMETRIC.SEPARATED, PHOTOMETRIC.CIELAB)


def _window(page: Any, rows: slice, columns: slice) -> np.ndarray:
    key, file = page.keyframe, page.parent.filehandle
    (planes, _, height, width, samples), tall, wide = key.shaped, key.tilelength, key.tilewidth
    tall, wide = tall or key.rowsperstrip, wide or width
    down = range(rows.start // tall, math.ceil(rows.stop / tall))
    across = range(columns.start // wide, math.ceil(columns.stop / wide))
    canvas = np.full((len(down), tall, len(across), wide, planes, samples), key.nodata, key.dtype)
    for plane, row, column in product(range(planes), down, across):
        index = (plane * math.ceil(height / tall) + row) * math.ceil(width / wide) + column
        if count := page.databytecounts[index]:  # a sparse file leaves its empty tiles out
            file.seek(page.dataoffsets[index])
            coded = file.read(count)
            tile = key.decode(coded, index, jpegtables=page.jpegtables, jpegheader=key.jpegheader)[0][0]
            canvas[row - down.start, : len(tile), column - across.start, : tile.shape[1], plane] = tile
    whole = canvas.reshape(len(down) * tall, len(across) * wide, -1)
    top, left = down.start * tall, across.start * wide
    return whole[rows.start - top : rows.stop - top, columns.start - left : columns.stop - left]


class Writer(NamedTuple):
    layout: Layout
    software: str
    alpha: bool = False
    """Whether the last band is transparency. Left to guess, tifffile would call any fourth one that."""
    taken: Collection[float] = ()
    """Values that stand for something, and so cannot mark a gap."""

    def write_pages(self, path: Path, pages: Iterator[np.ndarray]) -> None:
        first = next(pages)
        dialect = self.layout.dialect if first.dtype.char in TYPES.get(self.layout.dialect, "") else ""
        pages = chain([first], pages)
        with TiffWriter(path, imagej=dialect == "imagej", ome=dialect == "ome") as writer:
            for axes, lengths, spacing in self.layout.stacks:
                own = list(islice(pages, math.prod(lengths)))
                marked, options = self._marking(first.dtype, any(map(np.ma.is_masked, own)))
                values = np.stack(list(map(marked, own))).reshape(*lengths, *own[0].shape)
                values, axes = self._arranged(values, axes, dialect)
                options |= self._options(values.shape[-1] if axes.endswith("S") else 1)
                about = spacing or {}
                if dialect == "imagej" and self.layout.resolution:
                    options["resolution"] = self.layout.resolution
                    about = {key: _escaped(str(each)) for key, each in about.items()}
                writer.write(values, metadata={"axes": axes, **about}, **options)

    def _arranged(self, values: np.ndarray, axes: str, dialect: str) -> tuple[np.ndarray, str]:
        """The bands come last. They become channels where the input had those, or the dialect needs them."""
        bands = values.shape[-1]
        if dialect:
            axes = axes.replace("I", "Z")  # neither has a plain sequence of pages
        if bands == 1:
            return values[..., 0], axes.replace("C", "")
        is_colour = values.dtype == np.uint8 and bands - self.alpha == 3
        if dialect and not is_colour and "C" not in axes:
            axes = axes.replace("Y", "CY")
        if "C" in axes:
            return np.moveaxis(values, -1, axes.index("C")), axes
        return values, f"{axes}S"

    def write_tiles(
        self, path: Path, tiles: Iterator[np.ndarray], size: Size, side: int, may_lack: bool
    ) -> None:
        """They come row by row. `may_lack` says whether any can have gaps."""
        first = next(tiles)
        (marked, options), bands = self._marking(first.dtype, may_lack), first.shape[2]
        with TiffWriter(path, bigtiff=True) as writer:
            writer.write(
                map(marked, chain([first], tiles)),
                shape=(*size, bands) if bands > 1 else size,
                dtype=first.dtype,
                tile=(side, side),
                compression="zlib",
                compressionargs={"level": 1},
                predictor=first.dtype.itemsize <= 4,
                maxworkers=1,  # more would have it collect tiles first
                metadata=None,
                **options | self._options(bands),
            )

    def _options(self, samples: int) -> dict[str, Any]:
        return {
            "photometric": "rgb" if samples - self.alpha == 3 else "minisblack",
            "planarconfig": "contig" if samples > 1 else None,
            "extrasamples": ["unassalpha"] if self.alpha and samples > 1 else None,
            "resolution": self.layout.dpi,
            "software": self.software,
        }

    def _marking(
        self, kind: np.dtype, has_gaps: bool
    ) -> tuple[Callable[[np.ndarray], np.ndarray], dict[str, Any]]:
        """What puts the no-data value into the gaps, and the tags."""
        tags = list(self.layout.coordinates)
        if (self.alpha and kind.kind == "u") or not (has_gaps or self.layout.mark is not None):
            return rasters.transparent, {"extratags": tags}
        mark, beside = self._mark_for(kind)

        def marked(raster: np.ndarray) -> np.ndarray:
            values = np.asarray(raster)
            return np.where(np.ma.getmask(raster), mark, np.where(values == mark, beside, values))

        return marked, {"extratags": [*tags, (NO_DATA_TAG, "s", 0, f"{mark.item():.17g}")]}

    def _mark_for(self, kind: np.dtype) -> tuple[np.generic, np.generic]:
        """The input's no-data value if it fits, and the neighbour that real values of it move to."""
        declared = self.layout.mark
        if kind.kind == "f":
            fits = declared is not None and abs(declared) <= float(np.finfo(kind).max)
            mark = kind.type(declared if fits else math.nan)
            return mark, np.nextafter(mark, kind.type(0 if mark else 1))
        low, high = np.iinfo(kind).min, np.iinfo(kind).max
        own = [int(declared)] if declared is not None and low <= declared <= high else []
        spare = range(low, 0) if low else range(high, 0, -1)
        mark = kind.type(next(each for each in chain(own, spare) if each not in self.taken))
        return mark, mark - 1 if mark > 0 else mark + 1


def _escaped(text: str) -> str:
    """As ImageJ writes what is not ASCII."""
    return "".join(each if " " <= each <= "~" else f"\\u{ord(each):04X}" for each in text)
