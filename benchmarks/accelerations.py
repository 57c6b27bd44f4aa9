"""What each way to speed up a step gains on a GPU, with the defaults for a bare folder."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from benchmarks.setup import announced, records, run_mode, seconds_a_step, table

SHORT = "--stop_at", 60, "--log_every", 4, "--eval_every", 0
CASES = [
    (128, None),
    (256, None),
    (512, None),
    (256, "hardware.graphs=false"),
    (256, "hardware.precision=fp32"),
    (256, "hardware.precision=fp16"),
    (256, "hardware.deterministic=true"),
    (256, "hardware.compile=true"),
]


def measure_case(data: Path, size: int, change: str | None) -> dict[str, Any]:
    """The median passes over the first steps, in which kernels are tried and graphs are captured."""
    with tempfile.TemporaryDirectory() as run:
        words = "--dataset", data, "--run_dir", run, "--image_size", size, *SHORT
        run_mode("train", *words, *(("--set", change) if change else ()))
        peak = max(each["memory_mb"] for each in records(Path(run), "memory_mb"))
        return {"size": size, "change": change, "seconds": seconds_a_step(Path(run)), "peak_gb": peak / 1000}


def measure(device: torch.device) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for number, pixels in enumerate(np.random.default_rng(0).integers(256, size=(16, 64, 64, 3))):
            (domain := folder / f"domain{number % 2}").mkdir(exist_ok=True)
            Image.fromarray(pixels.astype(np.uint8)).save(domain / f"{number}.png")
        return [announced("default networks", measure_case(folder, *case)) for case in CASES]


def report(results: list[dict[str, Any]]) -> str:
    rows = [
        (
            case["size"],
            f"`{case['change']}`" if case["change"] else "none",
            f"{1000 * case['seconds']:.0f}",
            f"{case['peak_gb']:.1f}",
        )
        for case in results
    ]
    return table(("px", "change from the defaults", "ms a step", "peak GB"), rows)
