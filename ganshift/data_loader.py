"""`get_loader`, through which every mode gets its images."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import torch
from torch import Tensor

from ganshift.config import Settings
from ganshift.datasets.crops import apply_windows, crop_windows
from ganshift.datasets.dataset import Dataset, open_dataset
from ganshift.datasets.defaults import data_defaults
from ganshift.datasets.sampler import Sampler
from ganshift.misc.hardware import Hardware
from ganshift.misc.images import to_tensor
from ganshift.models.architecture import Architecture
from ganshift.models.batch import Batch


class HostBatch(NamedTuple):
    """A batch before it goes to the device. Each sample has a source and two references."""

    pixels: Tensor
    labels: Tensor
    windows: Tensor
    codes: Tensor
    augments: Tensor


class Loader:
    def __init__(self, dataset: Dataset, settings: Settings, hardware: Hardware) -> None:
        self.dataset, self.settings = dataset, settings
        self._data, self._hardware = settings.data, hardware
        self.shape = Architecture(dataset.groups, self._data.image_size, self._data.channels, settings.model)
        self._seconds_waited = 0.0
        self._sampler = Sampler(dataset.train.labels, settings.train.seed, settings.model.latent_dim)

    def batches(self, steps: range, samples: range) -> Iterator[Batch]:
        """For each step, these samples of its global batch. A thread reads one step ahead."""
        with ThreadPoolExecutor(1) as reader:
            coming = reader.submit(self.read, steps.start, samples)
            for step in steps:
                asked = time.perf_counter()
                ready = coming.result()
                self._seconds_waited += time.perf_counter() - asked
                coming = reader.submit(self.read, step + 1, samples)
                yield self.to_device(ready, samples.start)

    def take_seconds_waited(self) -> float:
        """For data, since the last call."""
        waited, self._seconds_waited = self._seconds_waited, 0.0
        return waited

    def read(self, step: int, samples: range) -> HostBatch:
        draws, images = self._sampler.draw(step, samples), self.dataset.train
        crops = draws.crops.reshape(3 * len(samples), -1)
        numbers = crop_windows(crops, self._data.crop, self._data.flip), draws.codes, draws.augments
        return HostBatch(
            images.pixels(draws.images.ravel()),
            torch.from_numpy(images.labels[draws.images]),
            *(torch.from_numpy(each).to(self._hardware.dtype) for each in numbers),
        )

    def to_device(self, host: HostBatch, first: int) -> Batch:
        pixels, labels, windows, codes, augments = map(self._hardware.upload, host)
        images = to_tensor(pixels, self._data.channels, self._hardware.dtype)
        if self._data.crop or self._data.flip:
            images = apply_windows(images, windows)
        images = images.contiguous(memory_format=self._hardware.memory_format).unflatten(0, (-1, 3))
        return Batch(first, images[:, 0], labels[:, 0], labels[:, 1], images[:, 1:], codes, augments)


def get_loader(settings: Settings, hardware: Hardware) -> Loader:
    """The loader's own `settings` also hold the defaults that depend on the images."""
    dataset = open_dataset(settings)
    return Loader(dataset, settings.fill(data_defaults(dataset)), hardware)
