"""What each way to speed up a step gains on a GPU, with the defaults for a bare folder."""

import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from benchmarks.setup import announced, best_hardware, forget_gpu_memory, ours, table
from ganshift.runtime.hardware import Hardware

WARM_UP, TIMED = 16, 24  # whole periods of R1
CHANNELS_FIRST = "channels first"
CASES = [
    (64, ""),
    (128, ""),
    (256, ""),
    (256, CHANNELS_FIRST),
    (256, "hardware.graphs=false"),
    (256, "hardware.precision=fp32"),
    (256, "hardware.precision=fp16"),
    (256, "hardware.deterministic=true"),
    (512, ""),
    (512, "hardware.recompute=false"),
    (256, "hardware.compile=true"),
]


class ChannelsFirst(Hardware):
    @property
    def memory_format(self) -> torch.memory_format:
        return torch.contiguous_format


def measure_case(folder: Path, size: int, change: str, device: torch.device) -> dict[str, Any]:
    forget_gpu_memory()
    words = ["--dataset", str(folder), "--image_size", str(size), "--set", "train.augment=0"]
    words += [change] if "=" in change else []
    hardware = best_hardware(device, words)
    runner = ours(words, ChannelsFirst(device, hardware.precision) if change == CHANNELS_FIRST else hardware)
    steps, ends = range(1, WARM_UP + TIMED + 1), [time.perf_counter()]
    batches = runner.loader.batches(steps, range(runner.loader.settings.train.batch_size))
    for step, batch in zip(steps, batches, strict=True):
        runner.step(batch, step)
        torch.cuda.synchronize()  # as training does, for its stop flags
        if step == WARM_UP:  # cuDNN has tried its kernels, some with huge workspaces
            torch.cuda.reset_peak_memory_stats()
        ends.append(time.perf_counter())
    torch.use_deterministic_algorithms(False)
    return {
        "size": size,
        "change": change,
        "seconds": (ends[-1] - ends[WARM_UP]) / TIMED,
        "peak_gb": torch.cuda.max_memory_allocated() / 1e9,
    }


def measure(device: torch.device) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for number, pixels in enumerate(np.random.default_rng(0).integers(256, size=(16, 64, 64, 3))):
            (domain := folder / f"domain{number % 2}").mkdir(exist_ok=True)
            Image.fromarray(pixels.astype(np.uint8)).save(domain / f"{number}.png")
        return [announced("default networks", measure_case(folder, *case, device)) for case in CASES]


def report(results: list[dict[str, Any]]) -> str:
    rows = [
        (
            case["size"],
            f"`{case['change']}`" if "=" in case["change"] else case["change"] or "none",
            f"{1000 * case['seconds']:.0f}",
            f"{case['peak_gb']:.1f}",
        )
        for case in results
    ]
    return table(("px", "change from the defaults", "ms a step", "peak GB"), rows)
