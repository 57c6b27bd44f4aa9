"""Default runs on large pictures: FID on crops of 1280x720 frames, and flicker on a slow pan.

PHOTO_SETS names the folder that holds `horse2zebra`, `monet2photo` and `day2night`, in CycleGAN's layout.
"""

import tempfile
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps

import ganshift
from benchmarks.photos import SIZE, files_of, folder_of, whole_run
from benchmarks.setup import announced, demo, scores, span
from ganshift.misc.errors import import_extra

NEEDS = ("PHOTO_SETS",)
PICTURES = "full size, typical style"
PANNED = ("monet2photo", "B", "A"), ("horse2zebra", "A", "B")
SCENES, CROPS = 30, 5
FRAME, FRAMES, PAN, CLIPS = (640, 360), 26, 2, 1  # a pan is in pixels a frame


def cropped(folder: Path) -> Path:
    """The same random squares of each folder's pictures."""
    crops, random = folder_of(f"crops of {folder.name}", {}), np.random.default_rng(0)
    for file in sorted(folder.iterdir()):
        with Image.open(file) as picture:
            for number in range(CROPS):
                left, top = (int(random.integers(side - SIZE + 1)) for side in picture.size)
                picture.crop((left, top, left + SIZE, top + SIZE)).save(crops / f"{file.stem}-{number}.png")
    return crops


def fid_of_crops(run: Path, source: str, target: str) -> dict[str, float]:
    """And its `floor`, which is that of as many crops of other real scenes."""
    tests = files_of("day2night", f"test{target}")
    sources = folder_of("sources", files_of("day2night", f"test{source}"), SCENES)
    others = folder_of("others", dict(list(tests.items())[SCENES:]), SCENES)
    reals = cropped(folder_of("reals", tests, SCENES))
    return {
        name: scores("--real", reals, "--fake", cropped(folder))["scores"]["fid"]
        for name, folder in (("fid", demo(run, sources, target, run / "large")), ("floor", others))
    }


def flicker(frames: list[Any]) -> float:
    """The mean difference between neighbouring frames, once they are aligned again."""
    values = np.array(frames, np.float32)
    return float(np.abs(values[1:, :, :-PAN] - values[:-1, :, PAN:]).mean())


def pan(photo: Image.Image, size: tuple[int, int] = FRAME) -> list[Image.Image]:
    width, height = size
    still = ImageOps.fit(photo, (width + PAN * FRAMES, height))
    return [still.crop((left, 0, left + width, height)) for left in range(0, PAN * FRAMES, PAN)]


def write_clip(path: Path, frames: list[Image.Image], codec: str, pixel_format: str) -> None:
    av = import_extra("av", "video")
    with av.open(path, "w") as file:
        stream = file.add_stream(
            codec, 30, width=frames[0].width, height=frames[0].height, pix_fmt=pixel_format
        )
        for frame in [*map(av.VideoFrame.from_image, frames), None]:
            file.mux(stream.encode(frame))


def as_video(run: Path, target: str, frames: list[Image.Image]) -> list[Image.Image]:
    """Translated by `demo`, from a lossless file."""
    av = import_extra("av", "video")
    with tempfile.TemporaryDirectory() as name:
        write_clip(clip := Path(name, "pan.mkv"), frames, "ffv1", "bgr0")
        with av.open(demo(run, clip, target, Path(name, "out")) / "pan.mp4") as file:
            return [each.to_image() for each in file.decode(video=0)]


def measure(device: torch.device) -> dict[str, Any]:
    run = whole_run("day2night").folder
    results: dict[str, Any] = {"nights": fid_of_crops(run, "A", "B"), "days": fid_of_crops(run, "B", "A")}
    results["flicker"], results["frame_by_frame"] = [], []
    for data, source, target in PANNED:
        run, scenes = whole_run(data).folder, list(files_of(data, f"test{source}").values())[:CLIPS]
        model = ganshift.load(run, device.type)
        pans = [pan(Image.open(each).convert("RGB")) for each in scenes]
        results["flicker"].append(fmean(flicker(as_video(run, target, each)) for each in pans))
        alone = ([model.translate(one, target, work_size=SIZE) for one in each] for each in pans)
        results["frame_by_frame"].append(fmean(map(flicker, alone)))
    return announced("large photos", results)


def report(results: dict[str, Any]) -> str:
    video, alone = (span(results[key], ".1f") for key in ("flicker", "frame_by_frame"))
    nights, days = results["nights"], results["days"]
    return (
        f"On {SCENES * CROPS} crops of {SIZE} px from 1280×720 street scenes, FID is "
        f"{nights['fid']:.0f} for nights made from days, and {days['fid']:.0f} for the way back. With so "
        f"few crops, even real scenes score {nights['floor']:.0f} and {days['floor']:.0f}. "
        f"A slow pan flickers by {video} of 255 as a video, and by {alone} frame by frame.\n"
    )
