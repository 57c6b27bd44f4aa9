"""From settings to a data set: find the files, read them into the cache, and split them."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ganshift.config import DataSettings, Settings
from ganshift.config_types import MATTE, PixelFormat
from ganshift.datasets import folders
from ganshift.datasets.cache import (
    NO_MASK,
    Item,
    Scaled,
    Warn,
    domain_indices,
    find_formats,
    form_of,
    is_cut_out,
    items_of,
    keys_of,
    open_cache,
    read_headers,
    report_losses,
)
from ganshift.datasets.cache_files import ImageCache, WholeImages
from ganshift.datasets.dataset import Dataset, Images
from ganshift.datasets.labelling import UNLABELLED, Labelling
from ganshift.datasets.large_images import cut_up, regions_of, still_unseen, with_strips
from ganshift.datasets.pairs import partners_with_gaps, unpaired
from ganshift.datasets.splitting import (
    TEST,
    VALIDATION,
    Candidates,
    Identity,
    Split,
    any_of,
    hash_uniform,
    listed,
    split,
)
from ganshift.datasets.unpacking import builtin_places, download_data
from ganshift.labels.classes import Classes
from ganshift.labels.groups import DOMAIN, Groups
from ganshift.media.images import UnreadableImage, find_images, name_passed_over, sidecars
from ganshift.media.rasters import Header, black_and_white
from ganshift.media.reading import read_header
from ganshift.misc.console import log, short_path
from ganshift.misc.errors import MOST_NAMED, UserError, listing
from ganshift.misc.files import cache_folder, walk
from ganshift.misc.sizes import Size, format_size

SURVEYED = 200  # images


def open_dataset(
    settings: Settings, *, quietly: bool = False, known: Groups | None = None, earlier: Split | None = None
) -> Dataset:
    """`quietly` is for data whose broken files have been named already.

    `known` are a model's groups, and `earlier` is the split of its run.
    """
    root, settings = _locate(settings)
    labelling, data = Labelling(root, settings, quietly), settings.data
    if not (known or quietly):
        folders.refuse_test_domain(root, labelling.entries)
    if not (quietly or data.builtin):
        tables = {
            each.relative_to(root).as_posix()
            for each in (data.labels, data.partition)
            if each and each.is_relative_to(root)
        }
        _name_unused(root, [name for name in walk(root) if name not in tables])
    warn: Warn = log.debug if quietly else log.warning
    columns = [column.spelt_as(known) if known else column for column in labelling.columns()]
    groups = Groups(tuple(column.group for column in columns)).renamed(data.names)
    labels = np.array([column.values for column in columns], np.int64).reshape(-1, len(labelling.paths)).T
    if data.load_size:
        _check_load_size(data, labelling.uses_masks)
    masks = labelling.masks if labelling.uses_masks else None
    found = items_of(root, labelling.entries, domain_indices(labels), settings, warn, with_masks=bool(masks))
    labels, splits, paths = (
        labels[found.owners],
        labelling.splits()[found.owners],
        [each.path for each in found.items],
    )
    names = [labelling.entries[owner].name for owner in found.owners] if data.paired else paths
    partners = partners_with_gaps(found.items, names, found.headers) if data.paired else {}
    cached = partial(open_cache, root, found.items, data.image_size, settings, data.load_size, partners)
    cache, domains = cached(), domain_indices(labels)

    usable = _readable(root, paths, cache, warn) & (splits != TEST)
    _leave_out(usable, splits == UNLABELLED, paths, "no row in the partition", warn)
    if masks:
        _leave_out(usable, np.array([row.problem == NO_MASK for row in masks.rows]), paths, "no mask", warn)
        usable &= _readable(root, paths, masks, warn, "masks of images")
    _leave_out(usable, (labels == UNLABELLED).any(1), paths, "no row in the table", warn)
    _leave_out(usable, found.misfits, paths, "another type or other bands than most of their domain", warn)
    signed = np.array([row.signed for row in cache.rows])
    strays = signed & np.isin(domains, domains[usable & ~signed])  # a domain of nothing else is meant
    _leave_out(usable, strays, paths, "the signature of ganshift's own results", warn)
    if data.paired:
        usable &= ~unpaired(found.items, names, domains, found.headers, usable, warn)

    files = [
        Identity(path, row.digest.partition(" ")[0], name, row.content)
        for path, name, row in zip(paths, names, cache.rows, strict=True)
    ]
    earlier = (earlier or Split()).within({listed(each.path): each.checksum for each in files})
    keys = keys_of(found.items, names, domains)
    stacks = np.isin(paths, [each.path for each in found.items if each.page])
    candidates = Candidates.of(files, keys, splits == VALIDATION, stacks, earlier)
    if data.load_size and earlier.cut_by:
        candidates.divided[~still_unseen(cache, earlier.cut_by, data)] = False
    apart, seen = candidates.given | candidates.kept, candidates.seen
    _leave_out(usable, apart & seen, paths, "pixels that the model has trained on already", warn)
    copies = any_of(apart | (splits == TEST), candidates.units) & ~apart & ~seen
    _leave_out(usable, copies, paths, "the pixels of one that is set apart", warn)

    formats: tuple[PixelFormat, ...] = ()
    count = groups.sizes[0] if len(groups.members) == 1 else 1
    members = [np.flatnonzero(usable & (domains == each)) for each in range(count)]
    rows = [[cache.rows[row] for row in own] for own in members]
    has_forms, matte = list(groups.as_dict()) == [DOMAIN] and not masks, False
    if any(each.is_raster for each in found.items):
        formats = find_formats(rows, found.usual, groups, data)
        for own, own_rows, format in zip(members, rows, formats, strict=True):
            report_losses(own_rows, [paths[row] for row in own], format, warn)
        cache = _scaled(cache, [formats[each] for each in domains], data.image_size)
    elif has_forms:
        matte = data.channels == MATTE if "channels" in data.model_fields_set else any(map(is_cut_out, rows))
        cache = cached(matte=True) if matte else cache
    _check_channels(data, formats, has_forms)
    forms = tuple(
        form_of(own, found.usual.get(at, Header()), matte) for at, own in enumerate(rows) if has_forms
    )

    everything = Images(
        cache, np.arange(len(paths)), paths, labels, masks, matched=labelling.matched()[found.owners]
    )
    if data.load_size:
        stripped = with_strips(candidates, labels, usable, stacks, earlier, data)
        candidates = candidates.by_page(stacks & ~stripped)
        train, held_out = _split_cells(everything, candidates, usable, stripped, groups, data)
    else:
        train, held_out = _split_files(everything, candidates.by_page(stacks), usable, groups, data)
    skipped = list(dict.fromkeys(paths[row] for row in np.flatnonzero(~usable & (splits != TEST))))
    classes = Classes.of(data) if masks else Classes()
    return Dataset(root, groups, train, held_out, classes, skipped, formats, data.paired, earlier, forms)


def domains_of(settings: Settings) -> list[str]:
    """Without reading an image."""
    return sorted({entry.domain for entry in folders.scan(_locate(settings)[0])})


def usual_size(settings: Settings) -> int:
    """The median shorter side of some of the images, by their headers."""
    root, sides = _locate(settings)[0], []
    paths = find_images(root)
    for path in paths[:: 1 + len(paths) // SURVEYED]:
        with suppress(UnreadableImage):  # opening the data will name it
            sides.append(min(read_header(root / path).size))
    return int(np.median(sides or 0))


def open_unlabelled(root: Path, size: Size, settings: Settings) -> Images:
    """Every image below `root`, in an order that is random but stable."""
    paths = find_images(root) if root.is_dir() else []
    if not paths:
        raise UserError(f"{root} is not a folder with images in it. Check the path.")
    _name_unused(root, walk(root))
    headers = [each or Header() for each in read_headers(root, paths, settings)]
    items = [
        Item(path, is_raster=not (each.plain or each.alpha))
        for path, each in zip(paths, headers, strict=True)
    ]
    cache = open_cache(root, items, size, settings)
    if any(each.is_raster for each in items):
        kinds = [each if item.is_raster else Header() for item, each in zip(items, headers, strict=True)]
        cache = _scaled(cache, _shown_alike(kinds, cache), size)
    order = np.argsort(hash_uniform("sample", paths))
    rows = order[_readable(root, paths, cache, log.warning)[order]]
    return Images(cache, rows, [paths[row] for row in rows], np.zeros((len(rows), 0), int))


def _name_unused(root: Path, names: list[str]) -> None:
    name_passed_over(root, names)
    if arrays := sidecars(names):
        log.info(
            f"Passed over in {short_path(root)}, as data about a picture: {listing(arrays, MOST_NAMED)}."
        )


def _shown_alike(headers: list[Header], cache: ImageCache) -> list[PixelFormat]:
    """By row. Files of one type share their black and white, or a dark one would pass for fewer bits."""
    ends: dict[str, list[float]] = {}
    for header, row in zip(headers, cache.rows, strict=True):
        ends.setdefault(header.type, [0]).extend(() if row.problem else (row.low, row.high))
    shown = {kind: black_and_white(np.dtype(kind), min(own), max(own)) for kind, own in ends.items()}
    return [PixelFormat(each.type, each.bands, *shown[each.type]) for each in headers]


def _scaled(cache: ImageCache, formats: list[PixelFormat], size: Size) -> ImageCache:
    """`formats` are by row."""
    assert isinstance(cache.pixels, WholeImages)
    rows = [row._replace(scale=own[2:]) for row, own in zip(cache.rows, formats, strict=True)]
    shifted = [
        own._replace(low=own.low - row.low, high=own.high - row.low)
        for row, own in zip(rows, formats, strict=True)
    ]
    return ImageCache(Scaled(cache.pixels, shifted, max(each.bands for each in formats), size), rows)


def _check_channels(data: DataSettings, formats: tuple[PixelFormat, ...], has_forms: bool) -> None:
    fitting = [max(each.bands for each in formats)] if formats else [1, 3, MATTE] if has_forms else [1, 3]
    if data.formats and not formats:
        raise UserError(
            f"The model is for {listing(list(map(str, data.formats)))}, but this data has 8 bits."
        )
    if "channels" in data.model_fields_set and data.channels not in fitting:
        raise UserError(
            f"With this data, data.channels can be {listing(list(map(str, fitting)))}. Leave it open."
        )
    if data.value_range and not formats:
        raise UserError("data.value_range is for images of more than 8 bits, and these have 8. Drop it.")


def _split_files(
    images: Images, files: Candidates, usable: np.ndarray, groups: Groups, data: DataSettings
) -> list[Images]:
    rows = np.flatnonzero(usable)
    return [images.only(rows[side]) for side in split(files.only(rows), images.labels[rows], groups, data)]


def _split_cells(
    images: Images,
    files: Candidates,
    usable: np.ndarray,
    stripped: np.ndarray,
    groups: Groups,
    data: DataSettings,
) -> list[Images]:
    regions = regions_of(images.cache, np.flatnonzero(usable), stripped, data)
    owners, strips = (
        np.array([each.file for each in regions], int),
        np.array([each.is_strip for each in regions], bool),
    )
    whole, cut = files.only(owners), any_of(strips, owners)
    candidates = whole._replace(
        units=2 * whole.units + strips,
        given=whole.given | strips,
        kept=whole.kept & ~cut,
        seen=whole.seen | cut,
    )
    sides = []
    for side in split(candidates, images.labels[owners], groups, data):
        cells, rows = cut_up(images.cache, [regions[at] for at in side], files.keys.tolist(), data.image_size)
        sides.append(replace(images.only(rows), cache=cells, rows=np.arange(len(rows))))
    return sides


def _check_load_size(data: DataSettings, uses_masks: bool) -> None:
    if uses_masks:
        raise UserError(
            "--load_size does not work with masks. Drop it, or cut the images and masks up first."
        )
    if isinstance(data.load_size, int) and data.load_size < min(data.image_size):
        raise UserError(
            f"--load_size {data.load_size} is smaller than a crop of {format_size(data.image_size)}. "
            "Raise it, or lower --image_size."
        )


def _locate(settings: Settings) -> tuple[Path, Settings]:
    """The image folder, and settings that also say where built-in labels and masks lie."""
    data = settings.data
    if data.root is None and data.builtin:
        places = builtin_places(data.builtin, cache_folder(settings.run.cache_dir))
        return places["data.root"], settings.replace(places)
    if data.root is None:
        raise UserError(
            "Name the data with --dataset. A shared model names none, and a YAML file needs data.root."
        )
    download_data(settings)
    if not data.root.is_dir():
        remedy = data.source or "Check the path, or name the folder with --dataset."
        raise UserError(f"There is no data folder {data.root}. {remedy}")
    return data.root, settings


def _readable(
    root: Path, paths: list[str], cache: ImageCache, warn: Warn, kind: str = "images"
) -> np.ndarray:
    present = {
        path: row.problem for path, row in zip(paths, cache.rows, strict=True) if row.problem != NO_MASK
    }
    broken = {path: problem for path, problem in present.items() if problem}
    if len(broken) > len(present) / 2:
        path, problem = next(iter(broken.items()))
        raise UserError(
            f"{len(broken)} of the {len(present)} {kind} in {root} cannot be read, such as "
            f"{path}: {problem}. Check that the download or copy finished."
        )
    for path, problem in broken.items():
        warn(f"Skipped {root / path}: {problem}.")
    return np.array([not row.problem for row in cache.rows])


def _leave_out(usable: np.ndarray, lacking: np.ndarray, paths: list[str], why: str, warn: Warn) -> None:
    if names := list(dict.fromkeys(paths[row] for row in np.flatnonzero(usable & lacking))):
        warn(f"Skipped {len(names)} image(s) with {why}: {listing(names, MOST_NAMED)}.")
    usable &= ~lacking
