"""How soon the run of `photos` gets good, how near a step is to the peak, and what two cores give."""

import tempfile
from pathlib import Path
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.photos import DATA, SIZE, files_of, folder_of, gap_scores, training_set, whole_run
from benchmarks.setup import Run, announced, demo, loader_for, run_mode, seconds_a_step, timed
from ganshift.misc.run_paths import RunPaths
from ganshift.runtime.distributed import ProcessGroup
from ganshift.runtime.hardware import Hardware
from ganshift.training.learner import Learner

NEEDS = ("PHOTO_SETS",)
PICTURES = f"{SIZE} px, typical style"
SCORED_STEPS, SOURCES = (1000, 2000, 3000), 50
CPU = torch.device("cpu")


def progress(run: Run) -> list[dict[str, float]]:
    """A checkpoint's time is that of its file."""
    paths, horses = RunPaths(run.folder), folder_of("sources", files_of(DATA, "testA"), SOURCES)
    began = paths.checkpoint(run.step).stat().st_mtime - 60 * run.minutes
    points = []
    for checkpoint in map(paths.checkpoint, SCORED_STEPS):
        found = gap_scores(horses, demo(checkpoint, horses, "B", run.folder / checkpoint.stem))
        points.append(announced("speed", {"seconds": checkpoint.stat().st_mtime - began, **found}))
    return points


def matmul_peak() -> float:
    """In float32 GFLOP/s."""
    matrix = torch.randn(2048, 2048)
    return 2 * len(matrix) ** 3 / 1e9 / min(timed(lambda: matrix @ matrix, CPU, 1, 2) for _ in range(4))


def step(run: Run) -> dict[str, float]:
    """Untrained networks do the same work."""
    loader = loader_for(["--config", str(RunPaths(run.folder).lock)], Hardware())
    learner = Learner(loader.arch, loader.settings, Hardware(), ProcessGroup())
    batch = loader.to_device(loader.read(1, range(loader.settings.train.batch_size)), 0)
    seconds = timed(lambda: learner.step(batch, 1), CPU, warm_up=3, repeats=20)
    with FlopCounterMode(display=False) as counter:
        learner.step(batch, 1)
    return {"seconds": seconds, "gflop": counter.get_total_flops() / 1e9, "peak": matmul_peak()}


def on_cores(workers: int, threads: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        words = "--dataset", training_set(DATA), "--run_dir", folder, "--cpu", "--nproc", workers
        run_mode("train", *words, "--stop_at", 50, "--log_every", 5, "--eval_every", 0, threads=threads)
        return seconds_a_step(Path(folder))


def measure(device: torch.device) -> dict[str, Any]:
    run = whole_run()
    cores = {"one": on_cores(1, 1), "workers": on_cores(2, 1), "threads": on_cores(1, 2)}
    return {"progress": progress(run), "step": step(run), "cores": cores}


def report(results: dict[str, Any]) -> str:
    own, cores = results["step"], results["cores"]
    gaps = ", ".join(
        f"{each['gap_closed']:.0%} after {each['seconds'] / 60:.0f}" for each in results["progress"]
    )
    return (
        f"On {SOURCES} horses, the gap closed is {gaps} minutes. A step takes {own['seconds']:.2f} s, at "
        f"{own['gflop'] / own['seconds'] / own['peak']:.0%} of the core's float32 matrix-multiply peak. "
        f"Two workers are {cores['one'] / cores['workers']:.2f} times as fast as one, and two threads "
        f"{cores['one'] / cores['threads']:.2f} times.\n"
    )
