"""The default run on horse2zebra, scored on the files that `demo` writes for the test horses.

PHOTO_SETS names the folder that holds `horse2zebra`. CYCLEGAN_OUTPUTS may name a folder of test horses as
CycleGAN translated them, each called `<stem>_fake.png`.
"""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from benchmarks.setup import WORK, Run, announced, demo, scores, table, train

NEEDS = ("PHOTO_SETS",)
SIZE, REALS = 256, 300
PICTURES = f"{SIZE} px"
DATA = "horse2zebra"
SNAPSHOTS = "--save_every", 250, "--set", "run.keep_checkpoints=99"  # for the part `speed`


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


def training_set(data: str, most: int | None = None) -> Path:
    """Without the test folders, which a run would otherwise hold out and look at."""
    name = f"{data}-{most or 'all'}"
    for side in ("trainA", "trainB"):
        folder_of(f"{name}/{side}", files_of(data, side), most)
    return WORK / "data" / name


def whole_run() -> Run:
    return train(DATA, "--dataset", training_set(DATA), *SNAPSHOTS)


def against(real: Path, sources: Path, outputs: Path) -> dict[str, float]:
    return scores("--real", real, "--source", sources, "--fake", outputs, "--image_size", SIZE)["scores"]


def gap_scores(data: str, target: str, sources: Path, outputs: Path) -> dict[str, float]:
    """The gap is to the target's first training images."""
    found = against(folder_of("reals", files_of(data, f"train{target}"), REALS), sources, outputs)
    return {key: found[key] for key in ("gap_closed", "structure_lost")}


def row(name: str, sources: Path, outputs: Path) -> dict[str, Any]:
    """FID and KID are against the test zebras, as published ones are."""
    standard = against(Path(os.environ["PHOTO_SETS"], DATA, "testB"), sources, outputs)
    found = {key: standard[key] for key in ("fid", "kid_x100")} | gap_scores(DATA, "B", sources, outputs)
    return announced(name, {"name": name, "sources": len(list(sources.iterdir())), **found})


def measure(device: torch.device) -> list[dict[str, Any]]:
    run, horses = whole_run(), files_of(DATA, "testA")
    ours = f"ganshift, typical style, {run.minutes:.0f} minutes"
    sources, rows = folder_of("horses", horses), []
    if folder := os.environ.get("CYCLEGAN_OUTPUTS"):
        theirs = {each.name.replace("_fake", ""): each for each in Path(folder).glob("*_fake.png")}
        covered = {name: each for name, each in horses.items() if f"{each.stem}.png" in theirs}
        some = folder_of("covered horses", covered)
        rows = [
            row("the sources", some, some),
            row("CycleGAN", some, folder_of("cyclegan", theirs)),
            row(ours, some, demo(run.folder, some, "B", run.folder / "covered")),
        ]
    return [*rows, row(ours, sources, demo(run.folder, sources, "B", run.folder / "demo"))]


def report(results: list[dict[str, Any]]) -> str:
    header = "horse → zebra", "horses", "FID", "KID × 100", "gap closed", "structure lost"
    forms = {"fid": ".0f", "kid_x100": ".1f", "gap_closed": ".0%", "structure_lost": ".2f"}
    rows = [
        (each["name"], each["sources"], *(format(each[key], form) for key, form in forms.items()))
        for each in results
    ]
    return table(header, rows)
