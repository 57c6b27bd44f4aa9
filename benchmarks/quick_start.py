"""`python main.py --mode train` on all cores, judged by a classifier that learnt from other shoes.

The other shoes come from Debian's package dataset-fashion-mnist.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from benchmarks.setup import MAIN, WORK, loader_for, table
from ganshift.inference.translator import Translator
from ganshift.loggers.jsonl import read_records
from ganshift.metrics.classifiers import dataset_classifier
from ganshift.metrics.evaluators import make_evaluators
from ganshift.metrics.scoring import KINDS, Protocol, Scorer
from ganshift.misc.run_paths import RunPaths
from ganshift.runtime.distributed import ProcessGroup
from ganshift.runtime.hardware import Hardware
from ganshift.storage.model_file import load_model
from scripts.make_shoes import DEBIAN_FOLDER, read_shoes

EARLY_SECONDS = 90
OTHERS = slice(1000, 3000)  # the package ships the first thousand of each kind


def other_shoes() -> Path:
    folder = WORK / "other-shoes"
    for name, images in read_shoes(DEBIAN_FOLDER, "train").items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number, image in enumerate(images[OTHERS]):
            if not (path := folder / name / f"{number}.png").exists():
                Image.fromarray(image).save(path)
    return folder


def measure(device: torch.device) -> dict[str, Any]:
    hardware = Hardware(device)
    loader = loader_for([], hardware)
    classifier = dataset_classifier(loader.settings.replace({"data.root": other_shoes()}))
    protocol = Protocol(styles=3, sources=100, reals=1000, seed=0)
    scorer = Scorer(
        loader.dataset, make_evaluators(classifier, loader.settings, device), protocol, WORK, ProcessGroup()
    )

    with tempfile.TemporaryDirectory() as cold_cache:
        run = RunPaths(WORK / "quick-start")
        shutil.rmtree(run.path, ignore_errors=True)
        command = [
            sys.executable,
            MAIN,
            "--mode",
            "train",
            "--run_dir",
            str(run.path),
            "--cache_dir",
            cold_cache,
        ]
        began = time.time()
        subprocess.run([*command, "--save_every", "50", "--set", "run.keep_checkpoints=1000"], check=True)
        ended = time.time()

    early = next(path for path in run.saved_checkpoints() if path.stat().st_mtime - began <= EARLY_SECONDS)
    moments = []
    for path, moment in ((early, early.stat().st_mtime), (run.model, ended)):
        model = load_model(path)
        scores = scorer.score(Translator(model.networks, hardware), quietly=True)
        means = {kind: scores[kind]["mean"] for kind in KINDS}
        moments.append({"seconds": moment - began, "step": model.stored.header["step"], **means})
    waits = [record["data_wait"] for record in read_records(run.metrics) if "data_wait" in record]
    return {"moments": moments, "judge": scores["classifier_accuracy"], "data_wait": float(np.mean(waits))}


def report(results: dict[str, Any]) -> str:
    rows = [
        (
            f"{moment['seconds']:.0f}",
            moment["step"],
            kind,
            f"{moment[kind]['accuracy']:.1%}",
            f"{moment[kind]['content_ratio']:.3f}",
            f"{moment[kind]['diversity_l1']:.3f}",
        )
        for moment in results["moments"]
        for kind in KINDS
    ]
    return table(
        ("seconds", "step", "styles", "target accuracy", "`content_ratio`", "`diversity_l1`"), rows
    ) + (
        f"\nThe classifier gets {results['judge']:.1%} of real test images right. "
        f"Training waited for data {results['data_wait']:.1%} of the time.\n"
    )
