"""How soon `photo` gets good on horse2zebra, how near it comes to the CPU's peak, and what two cores give.

RIVAL_OUTPUTS may name another translator's test horses, in a folder for each number of seconds.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median
from typing import Any

import torch
from matplotlib.figure import Figure
from torch import Tensor

from benchmarks import photos
from benchmarks.photos import Run, files_of, judge, read, reals, train, translated
from benchmarks.setup import MAIN, RESULTS, WORK, announced, ours, table, timed
from benchmarks.step_time import FlopCounter, matmul_peak
from ganshift.inference.translator import Translator
from ganshift.metrics.gap import gap_scores
from ganshift.misc.run_paths import RunPaths, step_of
from ganshift.runtime.hardware import Hardware
from ganshift.storage.model_file import load_model

DATA, SHORT = "horse2zebra", 200
SCORED_STEPS = (250, 500, 1000, 1500, 2000, 2500)
PLOT = RESULTS.parents[1] / "docs" / "images" / "speed.png"
KINDS_OF_WORK = {
    "the convolutions' gradients": ("convolution_backward",),
    "convolutions": ("convolution",),
    "matrix products": ("mm", "bmm", "addmm", "baddbmm"),
}


class Stopwatch(FlopCounter):
    """torch's profiler fragments the heap, and then reports the page faults as work."""

    def __init__(self) -> None:
        super().__init__()
        self.seconds: dict[str, float] = defaultdict(float)

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        began, result = time.perf_counter(), super().__torch_dispatch__(operation, types, args, kwargs)
        kinds = (kind for kind, names in KINDS_OF_WORK.items() if operation.overloadpacket.__name__ in names)
        self.seconds[next(kinds, "all else")] += time.perf_counter() - began
        return result


def curves() -> dict[str, list[dict[str, float]]]:
    files = [each for each in files_of(DATA, "testA") if each.stem in photos.cyclegans_outputs()]
    files = files or files_of(DATA, "testA")
    pixels = read(files)
    before = judge().read(pixels)

    def point(seconds: float, outputs: Tensor) -> dict[str, float]:
        scores = gap_scores(reals(DATA, "B"), before, judge().read(outputs))
        return announced("speed", {"seconds": seconds, **scores._asdict()})

    def of_model(seconds: float, path: Path) -> dict[str, float]:
        return point(seconds, translated(Translator(load_model(path).networks, Hardware()), pixels, 1))

    whole = Run(DATA)
    moments = {int(step): seconds for step, seconds in train(whole)["saved"].items()}
    saved = [
        each for each in RunPaths(whole.folder).saved_checkpoints()[::-1] if step_of(each) in SCORED_STEPS
    ]
    found = {"`photo`": [of_model(moments[step_of(each)], each) for each in saved]}
    for run in (Run(DATA, seconds=SHORT, recipe=recipe) for recipe in (None, "stargan2")):
        name = f"`{run.recipe or 'photo'}` with `--limit_sec {SHORT}`"
        found[name] = [of_model(60 * train(run)["minutes"], run.folder)]
    if rival := os.environ.get("RIVAL_OUTPUTS"):
        found["the simple baseline"] = [
            point(int(folder.name), read([folder / f"{each.stem}.png" for each in files]))
            for folder in sorted(Path(rival).iterdir(), key=lambda each: int(each.name))
        ]
    return found


def step() -> dict[str, Any]:
    """Untrained and unmeasured networks do the same work."""
    lock = RunPaths(Run(DATA).folder).lock
    runner = ours(["--config", str(lock)], Hardware())
    batch = runner.loader.to_device(runner.loader.read(1, range(runner.loader.settings.train.batch_size)), 0)
    seconds = timed(lambda: runner.step(batch, 1), runner.hardware.device, 3, 20)
    with Stopwatch() as watch:
        runner.step(batch, 1)
    return {
        "seconds": seconds,
        "gflop": watch.total / 1e9,
        "peak": matmul_peak(runner.hardware.device),
        "work": {
            kind: watch.seconds[kind] / sum(watch.seconds.values()) for kind in (*KINDS_OF_WORK, "all else")
        },
    }


def seconds_a_step(workers: int, threads: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        words = [
            "--mode",
            "train",
            "--dataset",
            WORK / "photos" / "data" / f"{DATA}-all",
            "--run_dir",
            folder,
        ]
        words += ["--stop_at", 50, "--log_every", 5, "--eval_every", 0, "--nproc", workers]
        environment = os.environ | {"OMP_NUM_THREADS": str(threads)}
        subprocess.run([sys.executable, MAIN, *map(str, words)], check=True, env=environment)
        records = map(json.loads, RunPaths(Path(folder)).metrics.read_text().splitlines())
        return median(each["seconds_per_step"] for each in records if "seconds_per_step" in each)


def cores() -> dict[str, float]:
    ways = {"one": (1, 1), "workers": (2, 1), "threads": (1, 2)}
    return announced("cores", {name: seconds_a_step(*way) for name, way in ways.items()})


def plot(found: dict[str, list[dict[str, float]]]) -> None:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    for axes, score in zip(figure.subplots(1, 2), ("gap_closed", "structure_lost"), strict=True):
        for name, points in found.items():
            minutes, values = ([each[key] for each in points] for key in ("seconds", score))
            axes.plot([each / 60 for each in minutes], values, "o-", label=name.replace("`", ""))
        axes.set(xlabel="minutes on one core", ylabel=score.replace("_", " "), xlim=0)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=4)
    figure.savefig(PLOT, dpi=80)


def measure(device: torch.device) -> dict[str, Any]:
    if "PHOTO_SETS" not in os.environ:
        return {}
    plot(found := curves())
    return {"curves": found, "step": step(), "cores": cores()}


def report(results: dict[str, Any]) -> str:
    if not results:
        return "Not measured.\n"
    rows = [
        (name, f"{each['seconds']:.0f}", f"{each['gap_closed']:.0%}", f"{each['structure_lost']:.2f}")
        for name, points in results["curves"].items()
        for each in points
    ]
    own, two = results["step"], results["cores"]
    work = ", ".join(f"{kind} {share:.0%}" for kind, share in own["work"].items())
    return (
        f"{table(('training', 'seconds', 'gap closed', 'structure lost'), rows)}\n"
        f"A step does {own['gflop']:.1f} GFLOP in {own['seconds']:.2f} s, which is "
        f"{own['gflop'] / own['seconds'] / own['peak']:.0%} of the matrix-multiply peak of "
        f"{own['peak']:.0f} GFLOP/s. Its time goes to: {work}.\n\n"
        f"On two cores, two workers are {two['one'] / two['workers']:.2f} times as fast as one thread, and "
        f"two threads of one worker {two['one'] / two['threads']:.2f} times.\n"
    )
