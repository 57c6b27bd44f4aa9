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

from benchmarks.setup import MAIN, loader_for, table
from ganshift.metrics.classifiers import dataset_classifier
from ganshift.misc.hardware import Hardware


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
        results = {"300": run(*scoring), "3,000": run(*scoring, "--dataset_test", large)}
        began = time.perf_counter()
        dataset_classifier(loader.settings.replace({"run.cache_dir": scratch}))
        return {"evaluations": results, "classifier_seconds": time.perf_counter() - began}


def report(results: dict[str, Any]) -> str:
    rows = [
        (n, f"{each['seconds']:.0f}", f"{each['peak_mb']:.0f}") for n, each in results["evaluations"].items()
    ]
    return (
        table(("held-out shoes", "seconds", "peak memory, MB"), rows)
        + f"\nTraining the classifier, which is done once, takes {results['classifier_seconds']:.0f} s.\n"
    )
