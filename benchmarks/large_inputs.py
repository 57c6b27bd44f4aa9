"""The peak memory of `demo` on a huge photo, on long videos and on a large folder."""

import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, run
from typing import Any

import psutil
import torch
from PIL import Image

from benchmarks.setup import announced, command, table, train
from ganshift.misc.errors import import_extra

UNTRAINED = "--steps", 1, "--eval_every", 0
PHOTO = "--dataset", "shoes", "--recipe", "photo", "--image_size", 128, "--set", "data.channels=3"
SMALL = "--dataset", "portraits", "--attributes", "hat"


def cost(model: Path, source: Path, *flags: str) -> dict[str, Any]:
    words = command("demo", "--pretrained_model", model, "--rgb_demo", source, "--out", f"{source}-out")
    peak, spent = 0, 0.0
    process = psutil.Popen([*words, "--overwrite", *flags], stdout=DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak, spent = max(peak, process.memory_info().rss), sum(process.cpu_times()[:2])
        time.sleep(0.02)
    assert process.returncode == 0
    return announced(source.name, {"seconds": spent, "peak_mb": peak / 1e6})


def measure(device: torch.device) -> dict[str, Any]:
    large, small = train("untrained", *PHOTO, *UNTRAINED), train("untrained-small", *SMALL, *UNTRAINED)
    picture = Image.effect_mandelbrot((800, 600), (-2, -1, 1, 1), 50).convert("RGB")
    with tempfile.TemporaryDirectory() as name:
        folder, boot, hat = Path(name), ("--target", "boot"), ("--target", "yes")
        picture.resize((4000, 3000)).save(photo := folder / "photo.jpg")
        picture.resize((12_640, 9480)).save(huge := folder / "huge.jpg")
        making = "-v error -f lavfi -i testsrc=160x120:30 -frames:v 3000 -pix_fmt yuv420p"
        ffmpeg = import_extra("imageio_ffmpeg", "video").get_ffmpeg_exe()
        run([ffmpeg, *making.split(), clip := folder / "clip.mp4"], check=True)
        picture.resize((32, 32)).save(tiny := folder / "tiny.png")
        (images := folder / "images").mkdir()
        for number in range(5000):
            os.link(tiny, images / f"{number}.png")
        return {
            "12 megapixels": cost(large.folder, photo, *boot),
            "120 megapixels": cost(large.folder, huge, *boot),
            "120 megapixels with `--native`": cost(large.folder, huge, *boot, "--native"),
            "3,000 frames of 160×120": cost(small.folder, clip, *hat),
            "5,000 images of 32 px": cost(small.folder, images, *hat),
        }


def report(results: dict[str, Any]) -> str:
    rows = [(name, f"{each['seconds']:.0f}", f"{each['peak_mb']:,.0f}") for name, each in results.items()]
    return table(("input of `demo`", "CPU seconds", "peak MB"), rows)
