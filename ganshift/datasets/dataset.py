"""A data set: labelled images for training, and others that are held out."""

import hashlib
import unicodedata
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ganshift.config import DataSettings, Settings
from ganshift.datasets import builtin
from ganshift.datasets.cache import ImageCache, open_cache
from ganshift.datasets.folders import Entry, scan
from ganshift.misc.console import log
from ganshift.misc.errors import UserError, listing
from ganshift.misc.files import cache_folder
from ganshift.misc.images import find_images
from ganshift.misc.labels import Groups, Target
from ganshift.misc.sizes import Size

FEWEST_HELD_OUT = 2


@dataclass(frozen=True)
class Images:
    """Some of a cache's images, with their labels."""

    cache: ImageCache
    rows: np.ndarray
    paths: list[str]
    labels: np.ndarray
    """(images, groups) value indices."""

    def __len__(self) -> int:
        return len(self.rows)

    def pixels(self, indices: np.ndarray) -> Tensor:
        return torch.from_numpy(np.asarray(self.cache.pixels[self.rows[indices]]))

    def having(self, target: Target) -> np.ndarray:
        return np.flatnonzero((self.labels[:, list(target)] == list(target.values())).all(1))

    @property
    def grey(self) -> bool:
        return all(self.cache.rows[row].grey for row in self.rows)

    def digests(self) -> dict[str, str]:
        rows = self.cache.rows
        return {path: rows[row].digest for path, row in zip(self.paths, self.rows, strict=True)}


@dataclass(frozen=True)
class Dataset:
    root: Path
    groups: Groups
    train: Images
    held_out: Images

    def require(self, groups: Groups) -> None:
        if self.groups != groups:
            raise UserError(
                f"The model knows {listing(groups.names)}, but {self.root} holds "
                f"{listing(self.groups.names)}. Name data with the same domains in --dataset."
            )

    def describe(self) -> str:
        counts = (
            f"{self.groups.name(target)} {len(self.train.having(target))}"
            for target in self.groups.each_target()
        )
        return f"{len(self.train)} training images ({', '.join(counts)}), {len(self.held_out)} held out"


def open_dataset(settings: Settings, *, quietly: bool = False) -> Dataset:
    """`quietly` is for data whose broken files have been named already."""
    data = settings.data
    root = _find_root(data, cache_folder(settings.run.cache_dir))
    entries = scan(root)
    paths = [entry.path for entry in entries]
    cache = open_cache(root, paths, data.image_size, settings)

    by_domain: dict[str, list[int]] = {entry.domain: [] for entry in entries}
    for row in _readable_rows(root, paths, cache, quietly):
        by_domain[entries[row].domain].append(row)
    domains = sorted(by_domain)
    splits = [_split(domain, by_domain[domain], entries, data) for domain in domains]

    def images(rows_by_value: list[list[int]]) -> Images:
        rows = np.concatenate(rows_by_value)
        labels = np.repeat(np.arange(len(domains)), [len(each) for each in rows_by_value])
        return Images(cache, rows, [paths[row] for row in rows], labels[:, None])

    train, held_out = (images(list(side)) for side in zip(*splits, strict=True))
    return Dataset(root, Groups.of({"domain": domains}), train, held_out)


def open_unlabelled(root: Path, size: Size, settings: Settings) -> Images:
    """Every image below `root`, in an order that is random but stable."""
    paths = find_images(root) if root.is_dir() else []
    if not paths:
        raise UserError(f"{root} is not a folder with images in it. Check the path.")
    cache = open_cache(root, paths, size, settings)
    rows = sorted(
        _readable_rows(root, paths, cache, quietly=False), key=lambda row: _lot("sample", paths[row])
    )
    return Images(cache, np.array(rows), [paths[row] for row in rows], np.zeros((len(rows), 0), int))


def _find_root(data: DataSettings, home: Path) -> Path:
    if data.root is None and data.builtin:
        return builtin.unpack(data.builtin, home)
    if data.root is None:
        raise UserError("The data set names no folder. Set data.root in its YAML file.")
    if not data.root.is_dir():
        remedy = data.source or "Check the path, or name the folder with --dataset."
        raise UserError(f"There is no data folder {data.root}. {remedy}")
    return data.root


def _readable_rows(root: Path, paths: list[str], cache: ImageCache, quietly: bool) -> list[int]:
    broken = {path: row.problem for path, row in zip(paths, cache.rows, strict=True) if row.problem}
    if len(broken) > len(paths) / 2:
        path, problem = next(iter(broken.items()))
        raise UserError(
            f"{len(broken)} of the {len(paths)} images in {root} cannot be read, such as "
            f"{path}: {problem}. Check that the download or copy finished."
        )
    for path, problem in () if quietly else broken.items():
        log.warning(f"Skipped {root / path}: {problem}.")
    return [row for row, path in enumerate(paths) if path not in broken]


def _lot(purpose: str, path: str) -> float:
    """A number in [0, 1) that depends on the path alone, so that new files move no others."""
    key = f"{purpose} {unicodedata.normalize('NFC', path)}".encode(errors="backslashreplace")
    return int.from_bytes(hashlib.sha256(key).digest()[:6], "big") / 2**48


def _split(
    domain: str, rows: list[int], entries: list[Entry], data: DataSettings
) -> tuple[list[int], list[int]]:
    """One domain's training rows and held-out rows. Their order is random but stable."""
    lots = {row: _lot("hold out", entries[row].path) for row in rows}
    rows = sorted(rows, key=lots.__getitem__)
    held_out = [row for row in rows if entries[row].held_out]
    train = [row for row in rows if not entries[row].held_out]
    if not held_out:
        drawn = min(sum(lots[row] < data.held_out for row in rows), len(rows) // 2)
        count = max(FEWEST_HELD_OUT, drawn)
        held_out, train = rows[:count], rows[count:]
    if not train:
        raise UserError(
            f"The domain '{domain}' has {len(rows)} readable image(s), which leaves none to train on "
            f"after {FEWEST_HELD_OUT} are held out. Add images, or remove its folder."
        )
    train.sort(key=lambda row: _lot("sample", entries[row].path))
    return train[: max(1, round(len(train) * data.sampled / 100))], held_out
