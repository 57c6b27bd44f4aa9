"""The loader's rate, and what a large folder costs at the start."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from benchmarks.setup import MAIN, loader_for, table, timed
from benchmarks.step_time import PUBLISHED
from ganshift.runtime.hardware import Hardware

CPU = torch.device("cpu")


def rates() -> dict[str, float]:
    """In images a second at 256 px. A sample is three images."""
    loader, samples, steps = loader_for(PUBLISHED, Hardware()), range(8), iter(range(10**6))
    read = timed(lambda: loader.read(next(steps), samples), CPU, warm_up=500, repeats=500)
    host = loader.read(0, samples)
    return {"read": 24 / read, "augment": 24 / timed(lambda: loader.to_device(host, 0), CPU, 2, 20)}


def second_start(files: int, folder: Path) -> dict[str, float]:
    """A resume, from the command to the end of its first step, and on to its save, plots and exit."""
    data, run = folder / f"data{files}", folder / f"run{files}"
    for domain in ("a", "b"):
        (data / domain).mkdir(parents=True)
        for number in range(files // 2):
            path = data / domain / f"{number}.bmp"
            if number < 100:
                Image.fromarray(np.random.default_rng(number).integers(0, 256, (64, 64, 3), np.uint8)).save(
                    path
                )
            else:
                os.link(data / domain / f"{number % 100}.bmp", path)
    command = [sys.executable, MAIN, "--mode", "train", "--dataset", str(data), "--run_dir", str(run)]
    command += [
        "--cache_dir",
        str(folder),
        "--image_size",
        "64",
        "--eval_every",
        "0",
        "--log_every",
        "1",
        "--cpu",
    ]
    subprocess.run([*command, "--stop_at", "1"], check=True, capture_output=True)
    began = time.perf_counter()
    with subprocess.Popen([*command, "--stop_at", "2"], stdout=subprocess.PIPE, text=True) as process:
        (training,) = [
            time.perf_counter() - began for line in process.stdout or () if line.startswith("Step 2/")
        ]
    seconds = time.perf_counter() - began
    last = json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])
    return {"training": training, "seconds": seconds, "memory_mb": last["memory_mb"]}


def measure(device: torch.device) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        return {**rates(), "starts": {files: second_start(files, Path(folder)) for files in (1000, 100_000)}}


def report(results: dict[str, Any]) -> str:
    starts = results["starts"].items()
    rows = [
        (f"{int(n):,}", f"{each['training']:.1f}", f"{each['seconds']:.1f}", f"{each['memory_mb']:.0f}")
        for n, each in starts
    ]
    return (
        f"From a warm cache, one core draws and reads {results['read']:,.0f} images a second at 256 px,\n"
        "as bytes. Conversion, crops and flips belong to the training device; "
        f"one CPU core does {results['augment']:,.0f} a second.\n\n"
    ) + table(("files", "seconds to the first step of a resume", "to its exit", "memory, MB"), rows)
