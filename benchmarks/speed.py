"""How near a step of the run of `photos` is to the peak, and what two cores give."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.photos import DATA, training_set, whole_run
from benchmarks.setup import Run, announced, loader_for, run_mode, seconds_a_step, timed
from ganshift.config import Settings
from ganshift.misc.run_paths import RunPaths
from ganshift.runtime.distributed import ProcessGroup
from ganshift.runtime.hardware import Hardware, choose_hardware
from ganshift.training.learner import Learner

NEEDS = ("PHOTO_SETS",)
CPU, KINDS_OF_STEP = torch.device("cpu"), (1, 2)


def peak(hardware: Hardware) -> float:
    """In GFLOP/s: of a matrix product or a convolution, since their libraries suit different processors."""
    matrix, kernel = torch.randn(2048, 2048), torch.randn(256, 256, 3, 3)
    image = torch.randn(4, 256, 64, 64).contiguous(memory_format=torch.channels_last)
    half = torch.bfloat16 if hardware.precision == "bf16" else torch.float32
    matrix, kernel, image = (each.to(half) for each in (matrix, kernel, image))
    works = lambda: matrix @ matrix, lambda: torch.conv2d(image, kernel, padding=1)
    return max(gflop(work) / timed(work, CPU, 1, 2) for work in works for _ in range(3))


def gflop(work: Callable[[], object]) -> float:
    with FlopCounterMode(display=False) as counter:
        work()
    return counter.get_total_flops() / 1e9


def step(run: Run, hardware: Hardware) -> dict[str, float]:
    """The mean of its kinds. Untrained networks do the same work."""
    loader = loader_for(["--config", str(RunPaths(run.folder).lock)], hardware)
    learner = Learner(loader.arch, loader.settings, hardware, ProcessGroup())
    batch = loader.to_device(loader.read(1, range(loader.settings.train.batch_size)), 0)

    def each_kind() -> None:
        for number in KINDS_OF_STEP:
            learner.step(batch, number)

    found = {"seconds": timed(each_kind, CPU, warm_up=2, repeats=10), "gflop": gflop(each_kind)}
    return {key: each / len(KINDS_OF_STEP) for key, each in found.items()} | {"peak": peak(hardware)}


def on_cores(workers: int, threads: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        words = "--dataset", training_set(DATA), "--run_dir", folder, "--cpu", "--nproc", workers
        run_mode("train", *words, "--stop_at", 50, "--log_every", 10, "--eval_every", 0, threads=threads)
        return seconds_a_step(Path(folder))


def measure(device: torch.device) -> dict[str, Any]:
    settings = Settings().replace({"hardware.gpu": "NO_CUDA"})
    hardware = choose_hardware(settings, None, ProcessGroup(), training=True)  # with a run's allocator
    steps = {
        each: step(whole_run(), Hardware(CPU, each)) for each in ("fp32", hardware.for_backbones().precision)
    }
    cores = {"one": on_cores(1, 1), "workers": on_cores(2, 1), "threads": on_cores(1, 2)}
    return announced("speed", {"steps": steps, "cores": cores})


def report(results: dict[str, Any]) -> str:
    steps = " and ".join(
        f"{own['seconds']:.2f} s in `{name}` ({own['gflop'] / own['seconds'] / own['peak']:.0%} of the peak)"
        for name, own in results["steps"].items()
    )
    cores = results["cores"]
    return (
        f"A default step takes {steps}. Two workers are {cores['one'] / cores['workers']:.2f} times as fast "
        f"as one, and two threads {cores['one'] / cores['threads']:.2f} times.\n"
    )
