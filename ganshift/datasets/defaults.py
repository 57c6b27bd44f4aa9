"""Settings for a folder that comes with none, chosen from the device and the images."""

import math
from typing import Any

from ganshift.config import Settings
from ganshift.datasets.dataset import Dataset
from ganshift.misc.sizes import nominal_size

CPU_PIXEL_STEPS = 6000 * 64 * 64  # about half an hour on two cores


def device_defaults(settings: Settings, on_gpu: bool) -> Settings:
    """Hours on a GPU, and under an hour on a CPU."""
    settings = settings.fill({"data.image_size": 256 if on_gpu else 64})
    size = settings.data.image_size
    levels = nominal_size(size).bit_length() - 1
    if on_gpu:
        base = min(64, max(16, 2**13 >> levels))
        by_device = {
            "model.base_width": base,
            "model.max_width": 256,
            "model.bottlenecks": 2,
            "model.mapping_width": 512,
            "train.lr": 2e-4,
            "train.steps": 100_000,
        }
    else:
        by_device = {"train.steps": max(100, min(10_000, round(CPU_PIXEL_STEPS // math.prod(size), -2)))}
    settings = settings.fill({"model.downsamples": max(2, levels - 4), **by_device})
    train = settings.train
    published = {"train.ema_ramp": 0, "loss.classify": 0} if train.recipe == "stargan2" else {}
    period = 500 if train.steps <= 20_000 else 2000
    settings = settings.fill({"eval.every": period, "log.sample_every": period})
    return settings.fill({"train.f_lr": train.lr / 100, "loss.diversity_steps": train.steps, **published})


def data_defaults(dataset: Dataset) -> dict[str, Any]:
    return {"data.channels": 1 if dataset.train.grey else 3}
