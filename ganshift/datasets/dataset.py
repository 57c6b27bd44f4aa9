"""A data set: labelled images for training, and others that are held out."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ganshift.config import DataSettings, Settings
from ganshift.datasets import builtin, folders
from ganshift.datasets.attributes import TEST, UNLABELLED, VALIDATION
from ganshift.datasets.cache import NO_MASK, open_cache
from ganshift.datasets.cache_files import ImageCache
from ganshift.datasets.labelling import Labelling
from ganshift.datasets.large_images import Cells, cut_up, regions_of
from ganshift.datasets.splitting import hash_uniform, split
from ganshift.labels.classes import Classes
from ganshift.labels.groups import DOMAIN, Groups, Target
from ganshift.media.images import find_images
from ganshift.misc.console import log
from ganshift.misc.errors import UserError, listing
from ganshift.misc.files import cache_folder
from ganshift.misc.sizes import Size, format_size

COMPARED = 16  # images and domains, for their likeness
AVERAGED = 128  # images, for their alignment


@dataclass(frozen=True)
class Images:
    """Some of a cache's images, with their labels."""

    cache: ImageCache
    rows: np.ndarray
    paths: list[str]
    labels: np.ndarray
    """(images, groups) value indices."""
    mask_cache: ImageCache | None = None
    colouring: Classes | None = None
    """Set where the cache holds masks, which are then given as pictures."""

    def __len__(self) -> int:
        return len(self.rows)

    def only(self, indices: np.ndarray) -> "Images":
        paths = [self.paths[each] for each in indices]
        return replace(self, rows=self.rows[indices], paths=paths, labels=self.labels[indices])

    def pixels(self, indices: np.ndarray) -> Tensor:
        found = np.asarray(self.cache.pixels[self.rows[indices]])
        return torch.from_numpy(self.colouring.coloured(found) if self.colouring else found)

    def training_pixels(self, indices: np.ndarray, draws: np.ndarray) -> Tensor:
        """Two uniform numbers for each place its crop, where these are cells of large images."""
        if isinstance(cells := self.cache.pixels, Cells):
            return torch.from_numpy(cells.at_random(self.rows[indices], draws))
        return self.pixels(indices)

    def masks(self, indices: np.ndarray) -> Tensor:
        """(n, height, width) class numbers."""
        assert self.mask_cache
        return torch.from_numpy(np.asarray(self.mask_cache.pixels[self.rows[indices]]))

    def having(self, target: Target) -> np.ndarray:
        return np.flatnonzero((self.labels[:, list(target)] == list(target.values())).all(1))

    def contents(self, rows: np.ndarray) -> list[object]:
        """Changes whenever the pictures of these rows of the cache would."""
        return [
            *(self.cache.rows[row].digest for row in rows),
            *(self.colouring.colours if self.colouring else ()),
        ]

    def digests(self) -> dict[str, str]:
        rows = self.cache.rows
        return {path: rows[row].digest for path, row in zip(self.paths, self.rows, strict=True)}


@dataclass(frozen=True)
class Dataset:
    root: Path
    groups: Groups
    train: Images
    held_out: Images
    classes: Classes = field(default_factory=Classes)
    """Empty unless the masks were read."""
    skipped: list[str] = field(default_factory=list)

    @property
    def training_images(self) -> int:
        return len(self.train)

    @property
    def heads(self) -> int:
        return sum(self.groups.sizes)

    @property
    def grey(self) -> bool:
        return all(self.train.cache.rows[row].grey for row in self.train.rows)

    @property
    def likeness(self) -> float:
        """The distance in pixels between images of one domain, as a share of that between two domains."""
        samples = [
            self.train.pixels(self.train.having({0: value})[:COMPARED])[:, ::4, ::4].flatten(1).double()
            for value in range(min(self.groups.sizes[0], COMPARED))
        ]
        within = sum(float((each - each.roll(1, 0)).abs().mean()) for each in samples)
        neighbours = zip(samples, [*samples[1:], samples[0]], strict=True)
        between = sum(float(torch.cdist(a, b, p=1).mean()) / a.shape[1] for a, b in neighbours)
        return within / (between or 1)

    @property
    def alignment(self) -> float:
        """The share of the images' shapes that their mean accounts for, beyond what chance gives."""
        chosen = np.linspace(0, len(self.train) - 1, min(len(self.train), AVERAGED)).astype(int)
        planes = F.adaptive_avg_pool2d(self.train.pixels(chosen).movedim(3, 1).float(), 32)
        shapes = planes - F.avg_pool2d(planes, 9, 1, 4, count_include_pad=False)  # a bright sky is no shape
        common = shapes.mean(0).square().mean() / shapes.square().mean().clamp(min=1e-6)
        return float(common) - 1 / len(chosen)

    def require(self, groups: Groups, classes: Classes | None = None) -> None:
        if classes and self.classes and classes != self.classes:
            raise UserError(
                f"The model's mask classes ({listing(classes.names)}) or their roles differ from those of "
                f"{self.root}. Name the data with the YAML settings that the model was trained with."
            )
        if self.groups != groups:
            raise UserError(
                f"The model knows {listing(groups.names)}, but {self.root} holds "
                f"{listing(self.groups.names)}. Name data with the same domains in --dataset."
            )

    def of_masks(self) -> "Dataset":
        """With each mask's picture in place of its photo, as an editor of masks sees it."""
        assert self.train.mask_cache
        train, held_out = (
            replace(each, cache=self.train.mask_cache, colouring=self.classes)
            for each in (self.train, self.held_out)
        )
        return replace(self, train=train, held_out=held_out)

    def training_files(self) -> dict[str, str]:
        """For each training image, a text that changes if it, its mask or its labels do."""
        train, files = self.train, self.train.digests()
        if train.mask_cache:
            files = {path: f"{files[path]} {mask}" for path, mask in self.of_masks().train.digests().items()}
        if list(self.groups.as_dict()) != [DOMAIN]:  # a path says its domain
            labels = dict(zip(train.paths, train.labels.tolist(), strict=True))  # crops share a path
            files = {path: f"{each} {labels[path]}" for path, each in files.items()}
        return files

    def describe(self) -> str:
        counts = [
            f"{self.groups.name(each)} {len(self.train.having(each))}" for each in self.groups.each_target()
        ]
        labels = listing(counts, 20) or "no labels"
        kind = "crops" if isinstance(self.train.cache.pixels, Cells) else "images"
        return f"{len(self.train)} training {kind} ({labels}), {len(self.held_out)} held out"


def open_dataset(settings: Settings, *, quietly: bool = False) -> Dataset:
    """`quietly` is for data whose broken files have been named already."""
    root, settings = _locate(settings)
    labelling = Labelling(root, settings, quietly)
    paths, columns, splits = labelling.paths, labelling.columns(), labelling.splits()
    groups = Groups(tuple(column.group for column in columns)).renamed(settings.data.names)
    labels = np.array([column.values for column in columns], np.int64).reshape(-1, len(paths)).T
    data = settings.data
    if data.load_size:
        _check_load_size(data, labelling.uses_masks)
    masks = labelling.masks if labelling.uses_masks else None
    cache = open_cache(root, paths, data.image_size, settings, data.load_size)

    usable = _readable(root, paths, cache, quietly) & (splits != TEST)
    if masks:
        unmasked = np.array([row.problem == NO_MASK for row in masks.rows])
        _leave_out(usable, unmasked, paths, "no mask", quietly)
        usable &= _readable(root, paths, masks, quietly, "masks of images")
    _leave_out(usable, (labels == UNLABELLED).any(1), paths, "no row in the table", quietly)
    rows = np.flatnonzero(usable)
    everything, given = Images(cache, np.arange(len(paths)), paths, labels, masks), splits[rows] == VALIDATION
    train, held_out = (_split_cells if data.load_size else _split_files)(
        everything, rows, given, groups, data
    )
    skipped = [paths[row] for row in np.flatnonzero(~usable & (splits != TEST))]
    return Dataset(root, groups, train, held_out, Classes.of(settings.data) if masks else Classes(), skipped)


def domains_of(settings: Settings) -> list[str]:
    """Without reading an image."""
    return sorted({entry.domain for entry in folders.scan(_locate(settings)[0])})


def open_unlabelled(root: Path, size: Size, settings: Settings) -> Images:
    """Every image below `root`, in an order that is random but stable."""
    paths = find_images(root) if root.is_dir() else []
    if not paths:
        raise UserError(f"{root} is not a folder with images in it. Check the path.")
    cache = open_cache(root, paths, size, settings)
    order = np.argsort(hash_uniform("sample", paths))
    rows = order[_readable(root, paths, cache, quietly=False)[order]]
    return Images(cache, rows, [paths[row] for row in rows], np.zeros((len(rows), 0), int))


def _split_files(
    images: Images, usable: np.ndarray, given: np.ndarray, groups: Groups, data: DataSettings
) -> list[Images]:
    chosen = images.only(usable)
    return list(map(chosen.only, split(chosen.paths, chosen.labels, groups, given, data)))


def _split_cells(
    images: Images, usable: np.ndarray, given: np.ndarray, groups: Groups, data: DataSettings
) -> list[Images]:
    regions = regions_of(images.cache, usable, images.labels[usable], given, data)
    owners, held = images.only(np.array([each.file for each in regions])), [each.held_out for each in regions]
    sides = []
    for side in split(owners.paths, owners.labels, groups, np.array(held), data):
        cells, files = cut_up(images.cache, [regions[at] for at in side], images.paths, data.image_size)
        sides.append(replace(images.only(files), cache=cells, rows=np.arange(len(files))))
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
        places = builtin.places(data.builtin, cache_folder(settings.run.cache_dir))
        return places["data.root"], settings.replace(places)
    if data.root is None:
        raise UserError("The data set names no folder. Set data.root in its YAML file.")
    if not data.root.is_dir():
        remedy = data.source or "Check the path, or name the folder with --dataset."
        raise UserError(f"There is no data folder {data.root}. {remedy}")
    return data.root, settings


def _readable(
    root: Path, paths: list[str], cache: ImageCache, quietly: bool, kind: str = "images"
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
    for path, problem in () if quietly else broken.items():
        log.warning(f"Skipped {root / path}: {problem}.")
    return np.array([not row.problem for row in cache.rows])


def _leave_out(usable: np.ndarray, lacking: np.ndarray, paths: list[str], why: str, quietly: bool) -> None:
    if (names := [paths[row] for row in np.flatnonzero(usable & lacking)]) and not quietly:
        log.warning(f"Skipped {len(names)} image(s) with {why}: {listing(names, 5)}.")
    usable &= ~lacking
