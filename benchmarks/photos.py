"""The default run on horse2zebra, scored on the files that `demo` writes for the test horses.

PHOTO_SETS names the folder that holds `horse2zebra`. CYCLEGAN_OUTPUTS may name a folder of test horses as
CycleGAN translated them, each called `<stem>_fake.png`.
"""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from benchmarks.setup import WORK, Run, announced, demo, scores, table, train

NEEDS = ("PHOTO_SETS",)
SIZE = 256
PICTURES = f"{SIZE} px, typical style"
DATA, SEEDS = "horse2zebra", (0, 1, 2)
FORMS = {"fid": ".1f", "kid_x100": ".2f", "gap_closed": ".0%", "structure_lost": ".2f"}


def files_of(data: str, folder: str) -> dict[str, Path]:
    """By name."""
    return {each.name: each for each in sorted(Path(os.environ["PHOTO_SETS"], data, folder).glob("*.jpg"))}


def folder_of(name: str, files: Mapping[str, Path], most: int | None = None) -> Path:
    """One in the work folder, with the first of these files under these names."""
    shutil.rmtree(folder := WORK / "data" / name, ignore_errors=True)
    folder.mkdir(parents=True)
    for own in list(files)[:most]:
        shutil.copy2(files[own], folder / own)
    return folder


def training_set(data: str) -> Path:
    return Path(os.environ["PHOTO_SETS"], data)


def whole_run(data: str = DATA, seed: int = 0) -> Run:
    """With no evaluation, so that the test folders decide nothing."""
    return train(f"{data}-{seed}", "--dataset", training_set(data), "--seed", seed, "--eval_every", 0)


def against(real: Path, sources: Path, outputs: Path) -> dict[str, float]:
    return scores("--real", real, "--source", sources, "--fake", outputs, "--image_size", SIZE)["scores"]


def row(name: str, sources: Path, outputs: Path) -> dict[str, Any]:
    """Against the test zebras, as published scores are."""
    found = against(training_set(DATA) / "testB", sources, outputs)
    return announced(name, {"name": name, "sources": len(list(sources.iterdir())), **found})


def measure(device: torch.device) -> list[dict[str, Any]]:
    runs, horses = [whole_run(seed=seed) for seed in SEEDS], files_of(DATA, "testA")
    sources, rows = folder_of("horses", horses), []
    outputs = [demo(run.folder, sources, "B", run.folder / "demo") for run in runs]
    names = [
        f"ganshift, seed {seed}, {run.minutes:.0f} minutes" for seed, run in zip(SEEDS, runs, strict=True)
    ]
    if folder := os.environ.get("CYCLEGAN_OUTPUTS"):
        theirs = {each.name.replace("_fake", ""): each for each in Path(folder).glob("*_fake.png")}
        some = folder_of(
            "covered horses", {name: each for name, each in horses.items() if f"{each.stem}.png" in theirs}
        )
        ours = folder_of("covered", {name: outputs[0] / name for name in theirs})
        rows = [row("CycleGAN", some, folder_of("cyclegan", theirs)), row(names[0], some, ours)]
    return [*rows, *(row(name, sources, each) for name, each in zip(names, outputs, strict=True))]


def score_table(corner: str, results: list[dict[str, Any]]) -> str:
    header = corner, "sources", "FID", "KID × 100", "gap closed", "structure lost"
    rows = [
        (each["name"], each["sources"], *(format(each[key], form) for key, form in FORMS.items()))
        for each in results
    ]
    return table(header, rows)


def report(results: list[dict[str, Any]]) -> str:
    seeds = results[-len(SEEDS) :]
    mean = {key: fmean(each[key] for each in seeds) for key in FORMS}
    return score_table("horse → zebra", [*results, seeds[0] | mean | {"name": "**ganshift, mean**"}])
