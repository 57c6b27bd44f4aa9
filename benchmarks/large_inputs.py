"""The peak memory of `demo` on a huge photo, on long videos and on a large folder, with ffmpeg's included."""

import os
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, run
from typing import Any

import psutil
import torch
from PIL import Image

from benchmarks.setup import MAIN, loader_for, table
from benchmarks.step_time import PUBLISHED
from ganshift.inference.applier import NATIVE_NUMBERS
from ganshift.media.video import probe
from ganshift.misc.errors import import_extra
from ganshift.models.networks import TranslatorNetworks
from ganshift.runtime.hardware import Hardware
from ganshift.storage.model_file import model_header
from ganshift.storage.tensor_file import Stored, write_tensor_file

SMALL = ["--dataset", "portraits", "--attributes", "hat"]


def untrained(words: list[str], path: Path) -> Path:
    loader = loader_for(words, Hardware())
    header = model_header(loader.arch, loader.settings.data, 0)
    write_tensor_file(path, "model", Stored(header, TranslatorNetworks(loader.arch).state_dict()))
    return path


def demo(model: Path, source: Path, *flags: str) -> dict[str, Any]:
    words = ["--pretrained_model", model, "--rgb_demo", source, "--out", f"{source}-{model.stem}", *flags]
    began, peak = time.time(), 0
    process = psutil.Popen([sys.executable, MAIN, "--mode", "demo", *words], stdout=DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            # Until a child has become ffmpeg, it shows its parent's memory as its own.
            coders = [each for each in process.children() if "ffmpeg" in each.name()]
            peak = max(peak, sum(each.memory_info().rss for each in (process, *coders)))
        time.sleep(0.02)
    assert process.returncode == 0
    return {"seconds": time.time() - began, "peak_mb": peak / 1e6}


def measure(device: torch.device) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as name:
        folder, results, hat = Path(name), {}, ("--target", "yes")
        small, large = (
            untrained(SMALL, folder / "small.safetensors"),
            untrained(PUBLISHED, folder / "large.safetensors"),
        )
        picture = Image.effect_mandelbrot((800, 600), (-2, -1, 1, 1), 50).convert("RGB")
        picture.resize((8165, 6124)).save(photo := folder / "photo.jpg")
        results["50 megapixels, published networks"] = demo(large, photo, "--target", "boot")
        results["50 megapixels, 32 px attribute model"] = demo(small, photo, *hat)
        picture.resize((4096, NATIVE_NUMBERS // 16 // 4096)).save(photo := folder / "native.jpg")
        results["`--native` at its limit, the same model"] = demo(small, photo, *hat, "--native")
        for frames in (300, 3000):
            clip = folder / f"{frames}.mp4"
            making = f"-v error -f lavfi -i testsrc=160x120:30 -frames:v {frames} -pix_fmt yuv420p".split()
            run([import_extra("imageio_ffmpeg", "video").get_ffmpeg_exe(), *making, clip], check=True)
            figures, made = demo(small, clip, *hat), probe(Path(f"{clip}-small", "yes", clip.name))
            kept = f"{made.frames:,} in {made.frames / made.rate} s come out"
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
    return table(("input", "seconds", "peak MB"), rows)
