"""Checks all that needs a GPU, through the real command line. `--cpu` runs the same checks without one."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import SupportsFloat

import numpy as np
import torch
from filelock import FileLock
from PIL import Image
from safetensors.torch import load_file

from benchmarks.setup import MAIN, loader_for
from ganshift.misc.run_paths import RunPaths
from ganshift.runtime.distributed import ProcessGroup
from ganshift.runtime.hardware import Hardware
from ganshift.training.learner import Learner
from ganshift.training.stopping import StopVote

AT_ONCE = min(8, os.cpu_count() or 1)  # each check's process takes a CUDA context
SHORT = [
    *("--steps", "10", "--lr", "1e-4", "--log_every", "1", "--eval_every", "0"),
    *("--set", "log.plots=false"),
]
WARPING = Path(MAIN).parent / "tests" / "stored" / "version-15"
FLOAT64 = ("--precision", "fp64")
PHOTO = (
    *("--recipe", "photo", "--image_size", "64", "--batch_size", "2", "--steps", "2"),
    *("--DATASET_SAMPLED", "1", "--set", "model.base_width=4"),
)
KINDS_OF_RUN = {
    "shoes": (),
    "masks": ("--dataset", "portraits", "--TRAIN_MASK", "--steps", "2"),
    "guided": ("--dataset", "portraits", "--FAN", "--MOD", "--steps", "2"),
    "photo": PHOTO,
    "regions": (*PHOTO, "--steps", "3", "--set", "model.regions=true", "model.aligned=true"),
    "published": ("--recipe", "stargan2", "--steps", "2", "--set", "hardware.recompute=true"),
}


class Checks:
    """Each check gives a measured value and the most that it may be."""

    def __init__(self, folder: Path, on_gpu: bool, backbone: str | None) -> None:
        self.folder, self.on_gpu, self.backbone = folder, on_gpu, backbone
        self.gpu = "0" if on_gpu else "NO_CUDA"

    def ganshift(self, *words: str, launcher: tuple[str, ...] = ()) -> None:
        command = [sys.executable, *launcher, MAIN, "--GPU", self.gpu, *words]
        subprocess.run(command, check=True, capture_output=True, text=True, timeout=300)

    def train(self, name: str, *words: str, launcher: tuple[str, ...] = ()) -> RunPaths:
        run = RunPaths(self.folder / name)
        words += () if "photo" in words else ("--set", "train.augment=0.5")
        words += ("--backbone", self.backbone) if self.backbone and "photo" in words else ()
        # Sheets outlast these runs, and test nothing of a GPU when the CPU draws them.
        words += ("--sample_every", "0") if "NO_CUDA" in (self.gpu, *words) else ()
        with FileLock(self.folder / f"{name}.lock"):  # checks run side by side, and share runs
            if not run.finished.exists():
                self.ganshift(
                    "--mode", "train", "--run_dir", str(run.path), *SHORT, *words, launcher=launcher
                )
        return run

    def against_the_cpu(self, name: str, *words: str, launcher: tuple[str, ...] = ()) -> tuple[float, float]:
        exact = self.exactly("shoes", "NO_CUDA")
        return _difference(exact, self.train(name, *FLOAT64, *words, launcher=launcher)), 1e-6

    def exactly(self, name: str, gpu: str) -> RunPaths:
        return self.train(f"{name}-on-{gpu}", *FLOAT64, "--GPU", gpu, *KINDS_OF_RUN[name])

    def on_both(self, name: str) -> tuple[float, float]:
        return _difference(self.exactly(name, "NO_CUDA"), self.exactly(name, self.gpu)), 1e-6

    def precision(self, name: str) -> tuple[float, float]:
        """The first losses come before any update, so they differ by rounding alone."""
        runs = self.exactly("shoes", "NO_CUDA"), self.train(name, "--precision", name)
        exact, found = (json.loads(run.metrics.read_text().splitlines()[0]) for run in runs)
        if not load_file(runs[1].saved_checkpoints()[0])["adam.discriminator.stem.weight.step"] >= 3:
            raise RuntimeError("nearly every update was skipped")
        losses = "d/real", "d/fake", "d/r1", "g/cycle"
        return _largest(abs(found[key] / exact[key] - 1) for key in losses), 0.1

    def nccl(self) -> tuple[float, float]:
        """On up to four cards. With one, NCCL still starts and carries the gradients."""
        cards = min(4, torch.cuda.device_count()) if self.on_gpu else 2
        launcher = (
            "-m",
            "torch.distributed.run",
            "--standalone",
            "--local_addr=127.0.0.1",
            f"--nproc_per_node={cards}",
        )
        words = ("--backend", "nccl", "--GPU", "all") if self.on_gpu else ("--backend", "gloo")
        return self.against_the_cpu("nccl", *words, launcher=launcher)

    def resume(self) -> tuple[float, float]:
        self.train("broken", "--deterministic", "--stop_at", "5")
        return _difference(self.train("whole", "--deterministic"), self.train("broken", "--deterministic")), 0

    def replayed(self, name: str) -> tuple[float, float]:
        """The last losses, after each kind of step was captured, checked and replayed."""
        words = *KINDS_OF_RUN[name], "--steps", "9", "--lr", "1e-5", "--precision", "fp32", "--set"
        runs = [self.train(f"{name}-graphs-{on}", *words, f"hardware.graphs={on}") for on in (True, False)]
        if complaints := [line for line in runs[0].log.read_text().splitlines() if "CUDA graphs" in line]:
            raise RuntimeError(complaints[0])
        found, eager = (json.loads(run.metrics.read_text().splitlines()[-1]) for run in runs)
        return _largest(abs(found[key] / eager[key] - 1) for key in ("d/real", "d/fake")), 0.02

    def used_on_both(self, mode: str, run: RunPaths, *words: str) -> list[Path]:
        """The results' folders."""
        folders = {gpu: self.folder / f"{run.path.name}-{mode}-{gpu}" for gpu in (self.gpu, "NO_CUDA")}
        for gpu, out in folders.items():
            self.ganshift(
                "--mode", mode, "--pretrained_model", str(run.model), "--out", str(out), "--GPU", gpu, *words
            )
        return [folders[self.gpu], folders["NO_CUDA"]]

    def scores(self, run: RunPaths, *words: str) -> tuple[float, float]:
        ours, theirs = (
            json.loads((out / "scores.json").read_text())["classifier"]["latent"]["mean"]["kid"]
            for out in self.used_on_both("eval", run, *words, "--set", "eval.sources=20", "eval.styles=2")
        )
        return abs(ours / theirs - 1), 1e-2

    def pixels(self, run: RunPaths, *words: str, mode: str = "test") -> tuple[float, float]:
        sheets = (
            [np.asarray(Image.open(path), int) for path in sorted(out.rglob("*.png"))]
            for out in self.used_on_both(mode, run, *words)
        )
        return max(np.abs(ours - theirs).max() for ours, theirs in zip(*sheets, strict=True)), 1

    def host_waits(self) -> tuple[float, float]:
        """In a step. Its stop flags are the one read that is allowed."""
        hardware = Hardware(torch.device("cuda" if self.on_gpu else "cpu"), "bf16")
        loader = loader_for(SHORT, hardware)
        learner = Learner(loader.arch, loader.settings, hardware, ProcessGroup())
        vote = StopVote(loader.settings.run, learner.updater, time.monotonic())
        samples = range(loader.settings.train.batch_size)
        for step in (1, 9, 17):  # with R1, they are captured, checked and replayed
            with warnings.catch_warnings(record=True) as waits:
                warnings.simplefilter("always")
                if self.on_gpu:
                    torch.cuda.set_sync_debug_mode("warn")
                vote.count(learner.step(loader.to_device(loader.read(step, samples), 0), step))
        count = sum("called a synchronizing" in str(each.message) for each in waits)
        if self.on_gpu and not count:
            raise RuntimeError("torch did not even report the read of the stop flags")
        return count, 1

    def every_check(self) -> dict[str, Callable[[], tuple[float, float]]]:
        return {
            "float64 weights, against the CPU": lambda: self.against_the_cpu("fp64", "--accumulate", "2"),
            "the same through masks": lambda: self.on_both("masks"),
            "the same for guided attributes": lambda: self.on_both("guided"),
            "the same for stargan2, recomputing": lambda: self.on_both("published"),
            "the same for photo": lambda: self.on_both("photo"),
            "the same for photo's regions": lambda: self.on_both("regions"),
            "photo's graphs, against eager steps": lambda: self.replayed("photo"),
            "the same for its regions": lambda: self.replayed("regions"),
            "fp32 losses, against float64": lambda: self.precision("fp32"),
            "bf16 losses, against float64": lambda: self.precision("bf16"),
            "fp16 losses, against float64": lambda: self.precision("fp16"),
            "torchrun, through NCCL on GPUs": self.nccl,
            "two workers on one device": lambda: self.against_the_cpu(
                "shared", "--nproc", "2", "--backend", "gloo"
            ),
            "a resume, against no stop": self.resume,
            "KID, against the CPU": lambda: self.scores(self.train("watched", "--eval_every", "10")),
            "KID through masks": lambda: self.scores(self.exactly("masks", self.gpu), *FLOAT64),
            "pixels of 255, against the CPU": lambda: self.pixels(self.train("whole", "--deterministic")),
            "pixels through masks": lambda: self.pixels(self.exactly("masks", self.gpu), *FLOAT64),
            "pixels of a stored model with a flow": lambda: self.pixels(
                RunPaths(WARPING), "--rgb_demo", str(WARPING / "input.png"), "--seed", "0", mode="demo"
            ),
            "host waits in a step": self.host_waits,
        }


def _difference(first: RunPaths, second: RunPaths) -> float:
    ours, theirs = (load_file(run.saved_checkpoints()[0]) for run in (first, second))
    return _largest((ours[name] - theirs[name]).abs().max() for name in ours if name.startswith("raw."))


def _largest(values: Iterable[SupportsFloat]) -> float:
    """Python's `max` can pass over a NaN."""
    return float(np.max([float(each) for each in values]))


def _passes(name: str, check: Callable[[], tuple[float, float]]) -> bool:
    try:
        value, most = check()
        passed, outcome = value <= most, f"{value:.2g} (at most {most:g})"
    except Exception as error:
        passed, outcome = False, f"{error!r}\n{getattr(error, 'stderr', '')}"
    print(f"{'ok  ' if passed else 'FAIL'} {name}: {outcome}", flush=True)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu", action="store_true")
    parser.add_argument("--backbone", help="a copy of photo's backbone; default: the download")
    given = parser.parse_args()
    on_gpu = not given.cpu
    if on_gpu and not torch.cuda.is_available():
        parser.error("there is no CUDA GPU here; --cpu runs the checks without one")
    print(f"torch {torch.__version__} on {torch.cuda.get_device_name() if on_gpu else 'the CPU'}")
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(AT_ONCE) as pool:
        checks = Checks(Path(folder), on_gpu, given.backbone).every_check()
        return 0 if all(list(pool.map(_passes, checks, checks.values()))) else 1


if __name__ == "__main__":
    sys.exit(main())
