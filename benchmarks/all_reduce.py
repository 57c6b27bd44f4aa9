"""A model, not a measurement, of what summing the gradients costs on many GPUs."""

from typing import Any

import torch

from benchmarks.setup import loader_for, table
from benchmarks.step_time import PUBLISHED
from ganshift.models.networks import Networks
from ganshift.runtime.hardware import Hardware

# Assumed: GPUs, their link, bytes a second that a ring moves over it, and seconds a hop.
CLUSTERS = (
    (8, "NVLink, 300 GB/s", 300e9, 2e-6),
    (8, "PCIe, 20 GB/s", 20e9, 5e-6),
    (64, "8 InfiniBand links a machine, 200 GB/s", 200e9, 5e-6),
    (64, "100 Gbit Ethernet, 12 GB/s", 12e9, 20e-6),
)
UPDATES = {"fast": ("D", "GME"), "stargan2": ("D", "D", "GME", "G")}


def measure(device: torch.device) -> dict[str, Any]:
    """The bytes of each update's float32 gradients."""
    networks = Networks(loader_for(PUBLISHED, Hardware()).arch, 0).children()
    size = dict(
        zip("GMED", (4 * sum(p.numel() for p in each.parameters()) for each in networks), strict=True)
    )
    return {
        recipe: [sum(map(size.__getitem__, each)) for each in updates] for recipe, updates in UPDATES.items()
    }


def report(results: dict[str, Any]) -> str:
    def milliseconds(updates: list[int], gpus: int, bandwidth: float, hop: float) -> str:
        return f"{1000 * sum(2 * (gpus - 1) * (size / gpus / bandwidth + hop) for size in updates):.1f}"

    header = (
        "GPUs",
        "assumed link",
        *(f"`{name}` ({sum(each) / 1e6:.0f} MB), ms a step" for name, each in results.items()),
    )
    return table(
        header,
        [
            (n, link, *(milliseconds(each, n, *speed) for each in results.values()))
            for n, link, *speed in CLUSTERS
        ],
    )
