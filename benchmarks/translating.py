"""How fast the run of `photos` translates on one core: frames, a video, one photo, and ten times the pixels.

Every time is CPU time. CycleGAN's generator has random weights, which do not change its work.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor, nn

import ganshift
from benchmarks.large_inputs import cost
from benchmarks.large_photos import pan, write_clip
from benchmarks.photos import DATA, files_of, whole_run
from benchmarks.setup import announced, child_seconds, command, timed

NEEDS = ("PHOTO_SETS",)
SIZES = {"256 px": (256, 256), "720p": (1280, 720)}
SMALL, LARGE = (1265, 949), (4000, 3000)
CPU = torch.device("cpu")


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def resnet_9() -> nn.Module:
    """As in section 7.2 of Zhu et al. (2017)."""

    def normed(conv: nn.Conv2d | nn.ConvTranspose2d) -> list[nn.Module]:
        return [conv, nn.InstanceNorm2d(conv.out_channels), nn.ReLU(inplace=True)]

    same = partial(nn.Conv2d, padding="same", padding_mode="reflect")
    layers = normed(same(3, 64, 7))
    for width in (64, 128):
        layers += normed(nn.Conv2d(width, 2 * width, 3, 2, 1))
    layers += [Residual(*normed(same(256, 256, 3)), *normed(same(256, 256, 3))[:2]) for _ in range(9)]
    for width in (128, 64):
        layers += normed(nn.ConvTranspose2d(2 * width, width, 3, 2, 1, 1))
    return nn.Sequential(*layers, same(64, 3, 7), nn.Tanh())


@torch.no_grad()
def frames_a_second(model: Path, photo: Image.Image) -> dict[str, dict[str, float]]:
    """In float32. Ours go from bytes to bytes, and theirs only through the network."""
    ours, theirs, found = ganshift.load(model, "cpu"), resnet_9(), {}
    for name, size in SIZES.items():
        frame = np.asarray(ImageOps.fit(photo, size))
        found[name] = {
            "ganshift": 1 / timed(partial(ours.translate, frame, "B"), CPU, 2, 10),
            "resnet_9": 1 / timed(partial(theirs, torch.rand(1, 3, *size[::-1])), CPU, 1, 1),
        }
    return found


def seconds_of(words: list[str]) -> float:
    before = child_seconds()
    subprocess.run(words, check=True, capture_output=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
    return child_seconds() - before


def measure(device: torch.device) -> dict[str, Any]:
    model, horse = whole_run().folder, next(iter(files_of(DATA, "testA").values()))
    with tempfile.TemporaryDirectory() as name, Image.open(horse) as photo:

        def demo(source: Path) -> float:
            words = "--pretrained_model", model, "--rgb_demo", source, "--target", "B"
            return seconds_of(command("demo", *words, "--out", tempfile.mkdtemp(dir=name)))

        frames, importing = pan(photo, SIZES["720p"]), [sys.executable, "-c", "import torch"]
        write_clip(clip := Path(name, "pan.mp4"), frames, "libx264", "yuv420p")
        results: dict[str, Any] = {"torch": min(seconds_of(importing) for _ in range(3))}
        results["photo"] = min(demo(horse) for _ in range(3))
        results["video_frame"] = (demo(clip) - results["photo"]) / len(frames)
        for key, size in (("small", SMALL), ("large", LARGE)):
            ImageOps.fit(photo, size).save(file := Path(name, f"{key}.jpg"))
            results[key] = cost(model, file, "--target", "B", "--native")
        return announced("translating", results | {"frames": frames_a_second(model, photo)})


def report(results: dict[str, Any]) -> str:
    rates = " and ".join(
        f"{each['ganshift']:.1f} at {name} ({each['ganshift'] / each['resnet_9']:.0f} times as many)"
        for name, each in results["frames"].items()
    )
    small, large = results["small"], results["large"]
    return (
        f"In frames a second, beside CycleGAN's generator, ganshift translates {rates}. At 720p, its "
        "networks see a smaller copy, and CycleGAN's every pixel. A frame of 720p "
        f"video takes {results['video_frame']:.2f} s from file to file. The command for one photo takes "
        f"{results['photo']:.1f} s, of which importing torch takes {results['torch']:.1f}. With `--native`, "
        f"1.2 megapixels take {small['seconds']:.0f} s and {small['peak_mb']:,.0f} MB, and 12 take "
        f"{large['seconds']:.0f} s and {large['peak_mb']:,.0f} MB.\n"
    )
