"""pix2pix's facades, from labels to photos: the default run with `--paired`.

PHOTO_SETS names the folder that holds `facades`.
"""

from pathlib import Path
from typing import Any

import torch
from PIL import Image

from benchmarks.photos import files_of
from benchmarks.setup import WORK, scores, train

NEEDS = ("PHOTO_SETS",)
PICTURES = "256 px, typical style"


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
    run = train("facades", "--dataset", halves("val"), "--direction", "BtoA", "--paired", "--eval_every", 0)
    found = scores("--pretrained_model", run.folder, "--dataset_test", halves("test"), "--paired")["scores"]
    return {key: found[key] for key in ("fid", "gap_closed", "psnr", "ssim")}


def report(results: dict[str, Any]) -> str:
    return (
        f"From labels to photos on pix2pix's facades, `--paired` gives an FID of {results['fid']:.0f} and "
        f"closes {results['gap_closed']:.0%} of the gap. PSNR is {results['psnr']:.1f}, and SSIM "
        f"{results['ssim']:.2f}.\n"
    )
