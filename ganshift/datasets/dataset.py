"""A data set: labelled images for training, and others that are held out."""

from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from posixpath import splitext

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ganshift.config_types import MATTE, Form, PixelFormat
from ganshift.datasets.cache_files import ImageCache
from ganshift.datasets.large_images import Cells
from ganshift.datasets.splitting import Split
from ganshift.labels.classes import Classes
from ganshift.labels.groups import Groups, Target, parse_direction
from ganshift.media.faces import Framing, framing_of
from ganshift.media.images import fit, pictures_of, pixels_of, to_tensor
from ganshift.media.reading import read_header, read_image
from ganshift.misc.errors import UserError, listing
from ganshift.misc.sizes import Size, format_size

COMPARED = 16  # images and domains, for their likeness
AVERAGED = 128  # images, for their alignment
FACES_SOUGHT = 24
MOST_MEASURED = 2000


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
    matched: np.ndarray | None = None
    """(images, columns) of `data.matched`."""

    def __len__(self) -> int:
        return len(self.rows)

    def only(self, indices: np.ndarray) -> "Images":
        paths = [self.paths[each] for each in indices]
        matched = None if self.matched is None else self.matched[indices]
        return replace(
            self, rows=self.rows[indices], paths=paths, labels=self.labels[indices], matched=matched
        )

    @property
    def all_labels(self) -> np.ndarray:
        """The groups' values, and then the matched columns."""
        return self.labels if self.matched is None else np.hstack([self.labels, self.matched])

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

    def matching(self, wanted: np.ndarray, target: Target) -> np.ndarray:
        """For each row of `all_labels`, another image that has the `target` and is otherwise most like it."""
        choices, found = self.having(target), []
        labels, taken = self.all_labels[choices], np.zeros(len(choices), bool)
        for row in wanted[: len(choices)]:
            best = np.where(taken, np.inf, (labels != row).sum(1)).argmin()
            taken[best] = True
            found.append(choices[best])
        return np.array(found)

    def contents(self, rows: np.ndarray) -> list[object]:
        """Changes whenever the pictures of these rows of the cache would."""
        return [
            *(
                each.digest + "".join(map(ascii, each.scale))
                for each in (self.cache.rows[row] for row in rows)
            ),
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
    formats: tuple[PixelFormat, ...] = ()
    """Of rasters, whose pixels are floats on the scale of bytes, in the most bands of any domain."""
    paired: bool = False
    """Whether, on each side, the n-th images of the two domains are partners."""
    earlier: Split = field(default_factory=Split)
    """What a run had done with these files before."""
    forms: tuple[Form, ...] = ()

    @property
    def training_images(self) -> int:
        return len(self.train)

    @property
    def heads(self) -> int:
        return sum(self.groups.sizes)

    @property
    def channels(self) -> int:
        """That the networks need."""
        if self.formats or any(each.alpha for each in self.forms):
            return max((each.bands for each in self.formats), default=MATTE)
        return 1 if all(self.train.cache.rows[row].grey for row in self.train.rows) else 3

    @property
    def likeness(self) -> float:
        """The distance in pixels between images of one domain, as a fraction of that between two domains."""
        if not self.groups.members:
            return 1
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
        """The fraction of the images' shapes that their mean accounts for, beyond what chance gives."""
        chosen = np.linspace(0, len(self.train) - 1, min(len(self.train), AVERAGED)).astype(int)
        small = F.adaptive_avg_pool2d(self.train.pixels(chosen).movedim(3, 1).float(), 32)
        shapes = small - F.avg_pool2d(small, 9, 1, 4, count_include_pad=False)  # a bright sky is no shape
        common = shapes.mean(0).square().mean() / shapes.square().mean().clamp(min=1e-6)
        return float(common) - 1 / len(chosen)

    def smallest_target(self, direction: str | None) -> int:
        """How many training images it has."""
        only = parse_direction(direction, self.groups)
        targets = [{0: only.target}] if only else self.groups.each_target()
        return min(len(self.train.having(each)) for each in targets)

    def framing(self, size: Size) -> Framing | None:
        """That of its faces, if it has such."""
        if self.formats or self.channels > 3:
            return None
        return framing_of(
            pictures_of(self._at(size, np.linspace(0, len(self.train) - 1, FACES_SOUGHT).astype(int)))
        )

    def some_images(self, count: int, size: Size) -> list[Tensor]:
        """About so many, of each of the first domains, as floats."""
        domains = self.groups.each_target()[:COMPARED]
        chosen = (self._at(size, self.train.having(each)[: count // len(domains)]) for each in domains)
        return [F.interpolate(to_tensor(each, each.shape[3]), size) for each in chosen]

    def _at(self, size: Size, indices: np.ndarray) -> Tensor:
        """`--mode pass` has cached only small copies."""
        if self.formats or self.train.cache.pixels.shape[1:3] == size:
            return self.train.pixels(indices)
        pictures = (read_image(self.root / self.train.paths[each]) for each in indices)
        return torch.cat([pixels_of(fit(each, size)) for each in pictures])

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
        """With each mask's picture in place of its photo, as a generator of masks sees it."""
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
        if self.groups.are_attributes:  # a path says its domain
            labels = dict(zip(train.paths, train.all_labels.tolist(), strict=True))  # crops share a path
            files = {path: f"{each} {labels[path]}" for path, each in files.items()}
        return files

    def describe(self) -> str:
        counts = [
            f"{self.groups.name(each)} {len(self.train.having(each))}" for each in self.groups.each_target()
        ]
        labels = listing(counts, 20) or "no labels"
        kind = "crops" if isinstance(self.train.cache.pixels, Cells) else "images"
        return f"{len(self.train)} training {kind} ({labels}), {len(self.held_out)} held out"


def describe_sizes(dataset: Dataset, wanted: Size) -> str:
    """From the headers of an even sample."""
    paths = dataset.train.paths[:: -(-len(dataset.train) // MOST_MEASURED)]
    sizes, kinds = [], Counter[str]()
    for path in paths:
        header = read_header(dataset.root / path)
        sizes.append(header.size)
        kinds[f"{splitext(path)[1][1:].upper()} {header}"] += 1
    by_area = sorted(sizes, key=lambda size: size[0] * size[1])
    small = sum(min(size) < min(wanted) for size in sizes) / len(sizes)
    smallest, middle, largest = (format_size(by_area[at]) for at in (0, (len(sizes) - 1) // 2, -1))
    return f"{smallest} to {largest}, median {middle}; {small:.0%} will be enlarged. " + listing(
        [f"{kind} {count / len(paths):.0%}" for kind, count in kinds.most_common()], 6
    )
