"""The peak memory of `demo` on a huge photo, on long videos and on a large folder."""

import os
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from subprocess import DEVNULL, run
from typing import Any

import psutil
import torch
from PIL import Image

from benchmarks.setup import MAIN, announced, loader_for, table
from benchmarks.step_time import PUBLISHED
from ganshift.media.video import video_frames
from ganshift.misc.errors import import_extra
from ganshift.runtime.hardware import Hardware
from ganshift.storage.model_file import model_header
from ganshift.storage.tensor_file import Stored, write_tensor_file

PHOTO = {
    "model.backbone_layout": [[40, 2], [80, 2], [160, 6], [320, 2]],
    "model.base_width": 16,
    "model.full_size_width": 1,
    "model.sub_pixel": True,
}
SMALL = ["--dataset", "portraits", "--attributes", "hat"]


def untrained(words: list[str], path: Path, changes: dict[str, Any] | None = None) -> Path:
    loader = loader_for(words, Hardware())
    arch = replace(loader.arch, model=loader.settings.replace(changes or {}).model)
    header = model_header(arch, loader.settings.data, 0)
    write_tensor_file(path, "model", Stored(header, build_networks(arch).state_dict()))
    return path


def demo(model: Path, source: Path, *flags: str) -> dict[str, Any]:
    words = ["--pretrained_model", model, "--rgb_demo", source, "--out", f"{source}-{model.stem}", *flags]
    peak, spent = 0, 0.0
    process = psutil.Popen([sys.executable, MAIN, "--mode", "demo", *words], stdout=DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak, spent = max(peak, process.memory_info().rss), sum(process.cpu_times()[:2])
        time.sleep(0.02)
    assert process.returncode == 0
    return {"seconds": spent, "peak_mb": peak / 1e6}


def measure(device: torch.device) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as name:
        folder, results, hat = Path(name), {}, ("--target", "yes")
        small = untrained(SMALL, folder / "small.safetensors")
        large = untrained([*PUBLISHED, "--image_size", "128"], folder / "large.safetensors", PHOTO)
        picture = Image.effect_mandelbrot((800, 600), (-2, -1, 1, 1), 50).convert("RGB")
        for size, flags in (((4000, 3000), ()), ((12_640, 9480), ()), ((12_640, 9480), ("--native",))):
            picture.resize(size).save(photo := folder / "photo.jpg")
            title = " ".join(
                [f"{size[0] * size[1] / 1e6:.0f} megapixels", *(f"with `{each}`" for each in flags)]
            )
            results[title] = announced(title, demo(large, photo, "--target", "boot", *flags))
        for frames in (300, 3000):
            clip = folder / f"{frames}.mp4"
            making = f"-v error -f lavfi -i testsrc=160x120:30 -frames:v {frames} -pix_fmt yuv420p".split()
            run([import_extra("imageio_ffmpeg", "video").get_ffmpeg_exe(), *making, clip], check=True)
            figures, made = demo(small, clip, *hat), Path(f"{clip}-small", "yes", clip.name)
            ends = [each.start + each.duration for each in video_frames(made)]
            kept = f"{len(ends):,} in {ends[-1]} s come out"
            results[f"{frames:,} frames of 160×120 in {frames // 30} s; {kept}"] = figures
        picture.resize((32, 32)).save(photo := folder / "tiny.png")
        for count in (500, 5000):
            (images := folder / str(count)).mkdir()
            for number in range(count):
                os.link(photo, images / f"{number}.png")
            results[f"{count:,} images of 32 px"] = demo(small, images, *hat)
        return results


def report(results: dict[str, Any]) -> str:
    rows = [(name, f"{each['seconds']:.0f}", f"{each['peak_mb']:,.0f}") for name, each in results.items()]
    return table(("input", "CPU seconds", "peak MB"), rows)
