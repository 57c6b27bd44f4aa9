"""The time and memory of `--mode eval` on the shoes, and on ten times as many held-out images."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch

from benchmarks.setup import MAIN, loader_for
from ganshift.metrics.classifiers import dataset_classifier
from ganshift.runtime.hardware import Hardware


def run(*words: str | Path) -> dict[str, float]:
    began = time.perf_counter()
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    process = subprocess.Popen([sys.executable, MAIN, *words], stdout=subprocess.DEVNULL, env=environment)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, process.args)
    return {"seconds": time.perf_counter() - began, "peak_mb": usage.ru_maxrss * 1024 / 1e6}


def measure(device: torch.device) -> dict[str, Any]:
    loader = loader_for([], Hardware())
    with tempfile.TemporaryDirectory() as scratch:
        model, large = Path(scratch, "run"), Path(scratch, "large")
        run("--mode", "train", "--run_dir", model, "--steps", "1")
        for split in ("train", "val"):
            shutil.copytree(loader.dataset.root / "train", large / split)
        scoring = ("--mode", "eval", "--pretrained_model", model, "--overwrite", "--cache_dir", scratch)
        small, tenfold = run(*scoring), run(*scoring, "--dataset_test", large)
        began = time.perf_counter()
        dataset_classifier(loader.settings.replace({"run.cache_dir": scratch}))
        return {
            **small,
            "tenfold_peak_mb": tenfold["peak_mb"],
            "classifier_seconds": time.perf_counter() - began,
        }


def report(results: dict[str, Any]) -> str:
    return (
        f"`eval` of the 300 held-out shoes takes {results['seconds']:.0f} s with an empty cache, "
        f"and peaks at {results['peak_mb']:.0f} MB.\n"
        f"With 3,000 it peaks at {results['tenfold_peak_mb']:.0f} MB. "
        f"Training the classifier, which is done once, takes {results['classifier_seconds']:.0f} s.\n"
    )
