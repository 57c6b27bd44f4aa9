"""`get_loader`, from which training gets its batches."""

import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ganshift.config import Settings
from ganshift.datasets.crops import apply_to_masks, apply_windows, crop_windows, cut_patches
from ganshift.datasets.dataset import Dataset
from ganshift.datasets.opening import open_dataset, usual_size
from ganshift.datasets.sampler import Draws, MatchedSampler, PairSampler, PartnerSampler, Sampler
from ganshift.labels.classes import Classes
from ganshift.labels.groups import parse_direction
from ganshift.media.images import to_tensor
from ganshift.misc.errors import UserError
from ganshift.models import recipes
from ganshift.models.architecture import Architecture
from ganshift.models.layers import one_hot
from ganshift.models.method import Batch
from ganshift.runtime.custom_functions import custom_functions
from ganshift.runtime.hardware import Hardware, phase
from ganshift.settings.resolve import resolve_run

EXAMPLES_AT_ONCE = 8
TRANSFORM_DRAWS = 1  # sets their keys apart from those of the networks


class HostBatch(NamedTuple):
    """A batch before it goes to the device. Each sample has a source and two references."""

    step: int
    pixels: Tensor
    labels: Tensor
    crops: np.ndarray
    windows: Tensor
    codes: Tensor
    augments: Tensor
    edited: Tensor | None = None
    masks: Tensor | None = None


class Loader:
    def __init__(
        self, dataset: Dataset, settings: Settings, hardware: Hardware, variant: Mapping[str, Any]
    ) -> None:
        self.dataset, self.settings = dataset, settings
        self._data, self._hardware = settings.data, hardware
        self.arch = Architecture(
            settings.train.recipe,
            dataset.groups,
            self._data.image_size,
            self._data.channels,
            settings.model,
            Classes.of(self._data),
            settings.custom.networks,
            parse_direction(self._data.direction, dataset.groups),
            self._data.load_size,
            dataset.formats,
            variant,
            dataset.forms,
        )
        self._transforms = custom_functions(
            settings.custom.transforms, (), hardware.device, hardware.dtype, training=True
        )
        self._mirrored = torch.tensor(dataset.classes.mirrored, device=hardware.device)
        self._seconds_waited = 0.0
        self.sampler = _sampler(self.arch, dataset, settings.train.seed)

    def batches(self, steps: range, samples: range) -> Iterator[Batch]:
        """For each step, these samples of its global batch. A thread reads one step ahead."""
        with ThreadPoolExecutor(1) as reader:
            coming = reader.submit(self.read, steps.start, samples)
            for step in steps:
                with phase("data"):
                    asked = time.perf_counter()
                    ready = coming.result()
                    self._seconds_waited += time.perf_counter() - asked
                    coming = reader.submit(self.read, step + 1, samples)
                    batch = self.to_device(ready, samples.start)
                yield batch

    def take_seconds_waited(self) -> float:
        """For data, since the last call."""
        waited, self._seconds_waited = self._seconds_waited, 0.0
        return waited

    def read(self, step: int, samples: range) -> HostBatch:
        return self._gather(self.sampler.draw(step, samples), step)

    def first_images(self, count: int) -> list[Tensor]:
        """Of each domain, in an order that is random but stable."""
        train, size, found = self.dataset.train, self._data.image_size, []
        for domain in self.arch.groups.each_target():
            pixels = self._hardware.upload(train.pixels(train.having(domain)[:count]))
            images = to_tensor(pixels, self._data.channels, self._hardware.dtype)
            found.append(
                images if images.shape[2:] == size else F.interpolate(images, size)
            )  # as in `_gather`
        return found

    def examples(self, count: int, group: int | None = None) -> Iterator[Batch]:
        """For measuring before the first step. With a `group`, pairs that differ in it alone."""
        count = min(count, 4 * len(self.dataset.train))  # more would only repeat them
        for first in range(0, count, EXAMPLES_AT_ONCE):
            samples, sampler = range(first, min(count, first + EXAMPLES_AT_ONCE)), self.sampler
            if group is not None and isinstance(sampler, MatchedSampler):
                draws = sampler.contrasts(group, samples)
            else:
                draws = sampler.draw(0, samples)
            yield self.to_device(self._gather(draws, 0), first)

    def _gather(self, draws: Draws, step: int) -> HostBatch:
        images, size = self.dataset.train, self._data.image_size
        crops = draws.crops.reshape(draws.images.size, -1)
        pixels = images.training_pixels(draws.images.ravel(), crops[:, -2:])
        masks = images.masks(draws.images.ravel()) if self.settings.needs_masks else None
        if pixels.shape[1:3] != size:  # `--mode pass` reads only small copies
            pixels = F.interpolate(pixels.movedim(3, 1), size).movedim(1, 3)
            masks = None if masks is None else F.interpolate(masks[:, None], size)[:, 0]
        windows, codes, augments = (
            torch.from_numpy(each).to(self._hardware.dtype)
            for each in (crop_windows(crops, self._data.crop, self._data.flip), draws.codes, draws.augments)
        )
        return HostBatch(
            step,
            pixels,
            torch.from_numpy(images.labels[draws.images]),
            crops,
            windows,
            codes,
            augments,
            torch.from_numpy(draws.edited) if len(self.dataset.groups.members) > 1 else None,
            masks,
        )

    def to_device(self, host: HostBatch, first: int) -> Batch:
        data, hardware = self._data, self._hardware
        if patch_size := self.settings.train.patch_size:
            # Not while reading ahead: that thread would start its own pool, which slows the step down.
            host = host._replace(pixels=cut_patches(host.pixels, host.crops, patch_size, data.flip))
        sent = HostBatch._make(hardware.upload(each) if isinstance(each, Tensor) else each for each in host)
        photos = to_tensor(sent.pixels, data.channels, hardware.dtype)
        if (data.crop or data.flip) and not patch_size:
            photos = apply_windows(photos, sent.windows)
        photos = self._by_sample(
            self._transformed(photos, host.step, 3 * first) if self._transforms else photos
        )
        seen, pair = photos, {}
        if sent.masks is not None:
            moved = apply_to_masks(sent.masks, sent.windows, self._mirrored)
            masks = self._by_sample(one_hot(moved, len(self.arch.classes), hardware.dtype))
            seen = masks if self.arch.model.edits_masks else photos
            pair = {"photo": photos[:, 0], "mask": masks[:, 0]}
        own, wanted = sent.labels[:, 0], sent.labels[:, 1]
        target = wanted if sent.edited is None else wanted.where(sent.edited, own)
        return Batch(
            first, seen[:, 0], own, target, seen[:, 1:], sent.codes, sent.augments, sent.edited, **pair
        )

    @torch.no_grad()
    def _transformed(self, photos: Tensor, step: int, first: int) -> Tensor:
        """One at a time, so that each photo's draws are the same on any worker."""
        results = []
        for index, photo in enumerate(photos.split(1), first):
            key = index - index % 3 if self.dataset.paired else index  # partners must change alike
            self._hardware.reseed(self.settings.train.seed, step, key, TRANSFORM_DRAWS)
            for name, transform in self._transforms.items():
                if getattr(photo := transform(photo, step=step), "shape", None) != (1, *photos.shape[1:]):
                    raise UserError(f"The transform '{name}' must give a tensor of the shape that it gets.")
            results.append(photo.to(photos.dtype))
        return torch.cat(results)

    def _by_sample(self, images: Tensor) -> Tensor:
        return images.contiguous(memory_format=self._hardware.memory_format).unflatten(0, (-1, 3))


def _sampler(arch: Architecture, dataset: Dataset, seed: int) -> Sampler:
    labels, latent_dim = dataset.train.labels, arch.model.latent_dim
    if dataset.paired:
        return PairSampler(labels, seed, latent_dim, arch.direction)
    wanted = recipes.methods_of(arch)[0].sampling(arch)
    if wanted.matched:  # both ways even with a direction, since each teaches the other
        return MatchedSampler(labels, seed, latent_dim, dataset.train.matched)
    return (PartnerSampler if wanted.mutual else Sampler)(labels, seed, latent_dim, arch.direction)


def get_loader(
    settings: Settings,
    hardware: Hardware,
    dataset: Dataset | None = None,
    variant: Mapping[str, Any] | None = None,
) -> Loader:
    """Takes what `resolve_run` gives. Without a `dataset`, it calls that for a new run."""
    if dataset is None:
        settings = settings.fill({"train.recipe": recipes.default_recipe(settings)[0]})
        settings, dataset = resolve_run(settings, recipes, open_dataset, usual_size, hardware.device.type)
    return Loader(dataset, settings, hardware, variant or {})
