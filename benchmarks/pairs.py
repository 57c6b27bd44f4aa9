"""pix2pix's facades, from labels to photos: the default run with `--paired`, and the same run without."""

import os
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from torch import Tensor

from benchmarks.photos import ON_SHEET, SIZE, files_of, judge, read, translated
from benchmarks.setup import WORK, announced, table, train
from ganshift.inference.translator import Translator
from ganshift.media.images import pictures_of
from ganshift.media.sheets import draw_sheet
from ganshift.metrics.distances import cosine_distance
from ganshift.metrics.gap import FULL, gap_scores
from ganshift.runtime.hardware import Hardware

HOME = WORK / "facades"


def halves(split: str) -> tuple[list[Path], list[Path]]:
    """The photos and the labels, as files of their own in CycleGAN's layout."""
    photos, labels = (HOME / "apart" / f"{split}{letter}" for letter in "AB")
    for side, folder in enumerate((photos, labels)):
        if not folder.exists():
            folder.mkdir(parents=True)
            for file in files_of("facades", split):
                with Image.open(file) as both:
                    half = both.crop((side * both.width // 2, 0, (side + 1) * both.width // 2, both.height))
                    half.save(folder / f"{file.stem}.png", compress_level=1)
    return sorted(photos.iterdir()), sorted(labels.iterdir())


def words_of(name: str) -> list[str]:
    """Both hold out `val`, and never see `test`."""
    for split in ("train", "val"):
        halves(split)
    data = [f"{os.environ['PHOTO_SETS']}/facades", "--paired"] if name == "paired" else [str(HOME / "apart")]
    return ["--dataset", *data, "--direction", "BtoA"]


def measure(device: torch.device) -> dict[str, Any]:
    if not Path(os.environ.get("PHOTO_SETS", ""), "facades").is_dir():
        return {}
    runs = {name: train(f"facades {name}", words_of(name)) for name in ("paired", "unpaired")}
    photos, labels = map(read, halves("test"))
    reals = judge().read(read(halves("train")[0][: FULL.reals])).class_tokens
    before, partners = judge().read(labels), judge().read(photos).class_tokens
    results, sheet = {}, {"labels": labels, "photo": photos}
    for name, (model, seconds) in runs.items():
        sheet[name] = outputs = translated(Translator(model.networks, Hardware()), labels, 0)
        after = judge().read(outputs)
        found = {
            "step": model.stored.header["step"],
            "minutes": seconds / 60,
            **_pixel_scores(photos, outputs),
        }
        found["gap_closed"] = gap_scores(reals, before, after).gap_closed
        results[name] = announced(name, found | {"distance": cosine_distance(after.class_tokens, partners)})
    rows = [(name, pictures_of(each[:ON_SHEET])) for name, each in sheet.items()]
    draw_sheet([""] * ON_SHEET, rows, SIZE).save(HOME / "sheet.png")
    return results


def _pixel_scores(photos: Tensor, outputs: Tensor) -> dict[str, float]:
    pairs = list(zip(photos.numpy(), outputs.numpy(), strict=True))
    return {
        "psnr": float(sum(peak_signal_noise_ratio(*each) for each in pairs)) / len(pairs),
        "ssim": float(sum(structural_similarity(*each, channel_axis=2) for each in pairs)) / len(pairs),
    }


def report(results: dict[str, Any]) -> str:
    rows = [
        (
            *(name, f"{each['step']:,}", f"{each['minutes']:.0f}", f"{each['gap_closed']:.0%}"),
            *(f"{each[key]:.2f}" for key in ("distance", "psnr", "ssim")),
        )
        for name, each in results.items()
    ]
    return table(("run", "steps", "minutes", "gap closed", "distance to the partner", "PSNR", "SSIM"), rows)
