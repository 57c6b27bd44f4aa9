"""The time and the peak memory of `demo` on a tiled slide of a gigapixel."""

import itertools
import tempfile
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile
import torch
from PIL import Image

from benchmarks.large_inputs import PHOTO, UNTRAINED, cost
from benchmarks.setup import train

SIDE, TILE, WORK_SIZE = 32_768, 256, 2048


def write_slide(path: Path) -> None:
    """In JPEG tiles, as scanners write them. A few tiles of noise take turns."""
    noise = np.random.default_rng(0).integers(0, 256, (7, TILE // 8, TILE // 8, 3), np.uint8)
    tiles = [
        imagecodecs.jpeg_encode(np.asarray(Image.fromarray(each).resize((TILE, TILE)))) for each in noise
    ]
    tifffile.imwrite(
        path,
        itertools.cycle(map(bytes, tiles)),
        shape=(SIDE, SIDE, 3),
        dtype="uint8",
        tile=(TILE, TILE),
        compression="jpeg",
    )


def measure(device: torch.device) -> dict[str, Any]:
    model = train("untrained", *PHOTO, *UNTRAINED).folder
    with tempfile.TemporaryDirectory() as folder:
        write_slide(slide := Path(folder, "slide.tif"))
        return cost(model, slide, "--target", "boot", "--work_size", str(WORK_SIZE))


def report(results: dict[str, Any]) -> str:
    return (
        f"A slide of {SIDE:,}×{SIDE:,} px, or {SIDE**2 / 1e9:.2f} gigapixels, takes "
        f"{results['seconds']:.0f} CPU seconds and {results['peak_mb']:,.0f} MB in that `photo` model, "
        f"with `--work_size {WORK_SIZE}`. At its full resolution, a slide of that size is not measured.\n"
    )
