"""pix2pix's facades, from labels to photos: the default run with `--paired`, and the same run without.

PHOTO_SETS names the folder that holds `facades`.
"""

from pathlib import Path
from typing import Any

import torch
from PIL import Image

from benchmarks.photos import files_of
from benchmarks.setup import WORK, announced, scores, train

NEEDS = ("PHOTO_SETS",)
PICTURES = "256 px, typical style"
RUNS = {"paired": ["--paired"], "unpaired": []}


def halves(held_out: str) -> Path:
    """A data set in CycleGAN's layout that holds out this folder: photos in A, and labels in B."""
    root = WORK / "data" / f"facades-{held_out}"
    for split in ("train", held_out):
        for side, letter in enumerate("AB"):
            (folder := root / f"{split}{letter}").mkdir(parents=True, exist_ok=True)
            for file in files_of("facades", split).values():
                with Image.open(file) as both:
                    half = both.crop((side * both.width // 2, 0, (side + 1) * both.width // 2, both.height))
                    half.save(folder / f"{file.stem}.png", compress_level=1)
    return root


def measure(device: torch.device) -> dict[str, Any]:
    training, test, results = halves("val"), halves("test"), {}
    for name, flags in RUNS.items():
        run = train(f"facades-{name}", "--dataset", training, "--direction", "BtoA", *flags)
        found = scores("--pretrained_model", run.folder, "--dataset_test", test, "--paired")
        results[name] = announced(name, {key: found["scores"][key] for key in ("gap_closed", "psnr", "ssim")})
    return results


def report(results: dict[str, Any]) -> str:
    paired, unpaired = results["paired"], results["unpaired"]
    return (
        f"From labels to photos on pix2pix's facades, `--paired` raises the gap closed from "
        f"{unpaired['gap_closed']:.0%} to {paired['gap_closed']:.0%}, PSNR from {unpaired['psnr']:.1f} to "
        f"{paired['psnr']:.1f}, and SSIM from {unpaired['ssim']:.2f} to {paired['ssim']:.2f}.\n"
    )
