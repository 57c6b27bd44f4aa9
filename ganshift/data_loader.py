"""`get_loader`, from which training gets its batches."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import torch
from torch import Tensor

from ganshift.config import Settings
from ganshift.datasets.crops import apply_to_masks, apply_windows, crop_windows
from ganshift.datasets.dataset import Dataset, open_dataset
from ganshift.datasets.sampler import PartnerSampler, Sampler
from ganshift.labels.classes import Classes
from ganshift.labels.direction import parse_direction
from ganshift.learning.batch import Batch
from ganshift.learning.custom_functions import custom_functions
from ganshift.media.images import to_tensor
from ganshift.misc.errors import UserError
from ganshift.models.architecture import Architecture
from ganshift.models.generator import one_hot
from ganshift.runtime.hardware import Hardware
from ganshift.runtime.phases import phase
from ganshift.settings.resolve import resolve_run

TRANSFORM_DRAWS = 1  # sets their keys apart from those of the networks


class HostBatch(NamedTuple):
    """A batch before it goes to the device. Each sample has a source and two references."""

    step: int
    pixels: Tensor
    labels: Tensor
    windows: Tensor
    codes: Tensor
    augments: Tensor
    edited: Tensor | None = None
    masks: Tensor | None = None


class Loader:
    def __init__(self, dataset: Dataset, settings: Settings, hardware: Hardware) -> None:
        self.dataset, self.settings = dataset, settings
        self._data, self._hardware = settings.data, hardware
        self.arch = Architecture(
            dataset.groups,
            self._data.image_size,
            self._data.channels,
            settings.model,
            Classes.of(self._data),
            settings.custom.networks,
            parse_direction(self._data.direction, dataset.groups),
            self._data.load_size,
        )
        self._transforms = custom_functions(
            settings.custom.transforms, (), hardware.device, hardware.dtype, training=True
        )
        self._mirrored = torch.tensor(dataset.classes.mirrored, device=hardware.device)
        self._seconds_waited = 0.0
        self._sampler = (PartnerSampler if self.arch.is_photo and not self.arch.direction else Sampler)(
            dataset.train.labels, settings.train.seed, settings.model.latent_dim, self.arch.direction
        )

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
        draws, images = self._sampler.draw(step, samples), self.dataset.train
        crops = draws.crops.reshape(3 * len(samples), -1)
        windows, codes, augments = (
            torch.from_numpy(each).to(self._hardware.dtype)
            for each in (crop_windows(crops, self._data.crop, self._data.flip), draws.codes, draws.augments)
        )
        return HostBatch(
            step,
            images.training_pixels(draws.images.ravel(), crops[:, -2:]),
            torch.from_numpy(images.labels[draws.images]),
            windows,
            codes,
            augments,
            torch.from_numpy(draws.edited) if len(self.dataset.groups.members) > 1 else None,
            images.masks(draws.images.ravel()) if self.settings.needs_masks else None,
        )

    def to_device(self, host: HostBatch, first: int) -> Batch:
        data, hardware = self._data, self._hardware
        sent = HostBatch._make(hardware.upload(each) if isinstance(each, Tensor) else each for each in host)
        photos = to_tensor(sent.pixels, data.channels, hardware.dtype)
        photos = apply_windows(photos, sent.windows) if data.crop or data.flip else photos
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
            self._hardware.reseed(self.settings.train.seed, step, index, TRANSFORM_DRAWS)
            for name, transform in self._transforms.items():
                if getattr(photo := transform(photo, step=step), "shape", None) != (1, *photos.shape[1:]):
                    raise UserError(f"The transform '{name}' must give a tensor of the shape that it gets.")
            results.append(photo.to(photos.dtype))
        return torch.cat(results)

    def _by_sample(self, images: Tensor) -> Tensor:
        return images.contiguous(memory_format=self._hardware.memory_format).unflatten(0, (-1, 3))


def get_loader(settings: Settings, hardware: Hardware, dataset: Dataset | None = None) -> Loader:
    """Takes what `resolve_run` gives. Without a `dataset`, it resolves `settings` as a new run would."""
    if dataset is None:
        settings, dataset = resolve_run(settings, open_dataset, hardware.device.type)
    return Loader(dataset, settings, hardware)
