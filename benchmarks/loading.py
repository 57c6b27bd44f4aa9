"""The loader's rate, and what a large folder costs at the start."""

import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from benchmarks.setup import PUBLISHED, command, loader_for, records, timed
from ganshift.runtime.hardware import Hardware

CPU = torch.device("cpu")
FILES, DISTINCT = 100_000, 100


def rate() -> float:
    """In images a second at 256 px. A sample is three images."""
    loader, samples, steps = loader_for(PUBLISHED, Hardware()), range(8), iter(range(10**6))
    return 3 * len(samples) / timed(lambda: loader.read(next(steps), samples), CPU, warm_up=500, repeats=500)


def second_start(folder: Path) -> dict[str, float]:
    """A resume, from the command to the end of its first step. The files are links to a few images."""
    data, run = folder / "data", folder / "run"
    for domain in ("a", "b"):
        (data / domain).mkdir(parents=True)
        for number in range(FILES // 2):
            path = data / domain / f"{number}.bmp"
            if number < DISTINCT:
                noise = np.random.default_rng(number).integers(0, 256, (64, 64, 3), np.uint8)
                Image.fromarray(noise).save(path)
            else:
                os.link(data / domain / f"{number % DISTINCT}.bmp", path)
    words = command("train", "--dataset", data, "--run_dir", run, "--cache_dir", folder, "--image_size", 64)
    words += ["--eval_every", "0", "--log_every", "1", "--cpu"]
    subprocess.run([*words, "--stop_at", "1"], check=True, capture_output=True)
    began = time.perf_counter()
    with subprocess.Popen([*words, "--stop_at", "2"], stdout=subprocess.PIPE, text=True) as process:
        (seconds,) = [
            time.perf_counter() - began for line in process.stdout or () if line.startswith("Step 2/")
        ]
    return {"seconds": seconds, "memory_mb": records(run, "memory_mb")[-1]["memory_mb"]}


def measure(device: torch.device) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        return {"read": rate(), **second_start(Path(folder))}


def report(results: dict[str, Any]) -> str:
    return (
        f"The loader reads {results['read']:,.0f} cached 256 px images a second. A run on {FILES:,} files "
        f"resumes in {results['seconds']:.1f} s and {results['memory_mb']:.0f} MB.\n"
    )
