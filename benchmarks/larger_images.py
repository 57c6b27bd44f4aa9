"""Whole runs of `--mode train` on a bare folder of photos, with only the image size given."""

import os
from typing import Any

import torch

from benchmarks.race import Referee
from benchmarks.setup import loader_for, table, train
from ganshift.metrics.scoring import KINDS
from ganshift.runtime.hardware import Hardware

RUNS = (("FLOWERS", "flowers", 128), ("GENDER_256", "gender", 256))


def measure_run(variable: str, name: str, size: int, hardware: Hardware) -> dict[str, Any]:
    words = ["--dataset", os.environ[variable], "--image_size", str(size), "--recipe", "fast"]
    model, seconds = train(f"{name} {size}", words)
    referee = Referee(loader_for(words, hardware), hardware)
    scores = {kind: referee.score(model.networks, kind) for kind in KINDS}
    return {"data": name, "size": size, "seconds": seconds, "step": model.stored.header["step"], **scores}


def measure(device: torch.device) -> list[dict[str, Any]]:
    return [measure_run(*run, Hardware(device)) for run in RUNS if os.environ.get(run[0])]


def report(results: list[dict[str, Any]]) -> str:
    header = ("data", "px", "steps", "minutes", "styles", "Fréchet distance", "accuracy", "`content_ratio`")
    rows = [
        (
            *(run["data"], run["size"], run["step"], f"{run['seconds'] / 60:.0f}", kind),
            *(f"{run[kind]['frechet']:.1f}", f"{run[kind]['accuracy']:.0%}"),
            f"{run[kind]['content_ratio']:.2f}",
        )
        for run in results
        for kind in KINDS
    ]
    return table(header, rows)
