"""Two runs of `photo_sets` on large photos: the detail that comes back, and flicker on a slow pan.

LARGE_PHOTOS names a folder of photos of 2 to 12 megapixels, such as those of Debian's wallpaper packages.
"""

import os
import tempfile
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps

import ganshift
from benchmarks.photo_sets import short_run
from benchmarks.photos import files_of
from benchmarks.setup import announced, demo, span
from ganshift.misc.errors import import_extra

NEEDS = "LARGE_PHOTOS", "PHOTO_SETS"
PICTURES = "full size, typical style"
WAYS = {"photo → Monet": ("monet2photo", "A"), "horse → zebra": ("horse2zebra", "B")}
WORKING_SIZE, FRAME = 128, (640, 360)
FRAMES, PAN, CLIPS = 30, 2, 4  # a pan is in pixels a frame


def detail(picture: Any) -> np.ndarray:
    """Its difference from a copy that is shrunk to the working size and enlarged again."""
    blurred = ImageOps.cover(picture, (WORKING_SIZE, WORKING_SIZE)).resize(picture.size)
    return np.asarray(picture, np.float32) - np.asarray(blurred)


def correlation(photo: Image.Image, result: Any) -> float:
    own, found = detail(photo), detail(result)
    return float((own * found).mean() / own.std() / found.std())


def flicker(frames: list[Any]) -> float:
    """The mean difference between neighbouring frames, once they are aligned again."""
    values = np.array(frames, np.float32)
    return float(np.abs(values[1:, :, :-PAN] - values[:-1, :, PAN:]).mean())


def pan(photo: Image.Image) -> list[Image.Image]:
    width, height = FRAME
    still = ImageOps.fit(photo, (width + PAN * FRAMES, height))
    return [still.crop((left, 0, left + width, height)) for left in range(0, PAN * FRAMES, PAN)]


def as_video(run: Path, target: str, frames: list[Image.Image]) -> list[Image.Image]:
    """Translated by `demo`, from a lossless file."""
    av = import_extra("av", "video")
    with tempfile.TemporaryDirectory() as name:
        with av.open(clip := Path(name, "pan.mkv"), "w") as file:
            stream = file.add_stream("ffv1", 30, width=FRAME[0], height=FRAME[1], pix_fmt="bgr0")
            for frame in [*map(av.VideoFrame.from_image, frames), None]:
                file.mux(stream.encode(frame))
        with av.open(demo(run, clip, target, Path(name, "out")) / "pan.mp4") as file:
            return [each.to_image() for each in file.decode(video=0)]


def measure(device: torch.device) -> list[dict[str, Any]]:
    photos, rows = sorted(Path(os.environ["LARGE_PHOTOS"]).iterdir()), []
    for way, (data, target) in WAYS.items():
        run = short_run(data).folder
        model = ganshift.load(run, device.type)
        scenes = photos if data == "monet2photo" else list(files_of(data, "testA").values())
        pictures = (Image.open(each).convert("RGB") for each in photos)
        pans = [pan(Image.open(each).convert("RGB")) for each in scenes[:CLIPS]]
        row = {
            "way": way,
            "correlations": [correlation(each, model.translate(each, target)) for each in pictures],
            "flicker": fmean(flicker(as_video(run, target, each)) for each in pans),
            "frame_by_frame": fmean(flicker([model.translate(one, target) for one in each]) for each in pans),
        }
        rows.append(announced(way, row))
    return rows


def report(results: list[dict[str, Any]]) -> str:
    least = min(each for row in results for each in row["correlations"])
    video, alone = (span((row[key] for row in results), ".1f") for key in ("flicker", "frame_by_frame"))
    return (
        f"On photos of several megapixels, a result's fine detail correlates with the input's by at least "
        f"{least:.2f}. A slow pan flickers by {video} of 255 as a video, and by {alone} frame by frame.\n"
    )
