"""Trained models on large photos: the detail that comes back, tiles, speed, and flicker on a slow pan."""

import os
import tempfile
import time
from pathlib import Path
from statistics import fmean, median
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image, ImageOps

import ganshift
from benchmarks import photos
from benchmarks.setup import announced, table
from ganshift.inference import clips, tiles
from ganshift.inference.applier import Applier, unchanged
from ganshift.inference.outputs import Output
from ganshift.inference.rescaling import working_size
from ganshift.inference.translator import Translator
from ganshift.media import video
from ganshift.media.encoding import Metadata, write_result
from ganshift.media.images import find_images, read_image, resize
from ganshift.runtime.hardware import Hardware
from ganshift.storage.model_file import load_model

WAYS = {"photo → Monet": ("monet2photo", "A"), "horse → zebra": ("horse2zebra", "B")}
TWELVE_MEGAPIXELS, TILED, FRAME = (4000, 3000), (1792, 1280), (640, 360)
FRAMES, PAN = 30, 2  # pixels a frame


def values(picture: Any) -> np.ndarray:
    return np.asarray(picture, np.float32)


def detail_scores(model: Any, target: str, photo: Image.Image) -> tuple[float, float, float]:
    """The detail's spread against the input's, their correlation, and the distance from the plain result."""
    size = photo.height, photo.width
    working, result = working_size(size, photos.SIZE), model.translate(photo, target)
    own, found = (values(each) - values(resize(resize(each, working), size)) for each in (photo, result))
    plain = model.translate(resize(photo, working), target)
    shift = np.abs(values(resize(result, working)) - values(plain)).mean()
    return float(found.std() / own.std()), float((own * found).mean() / own.std() / found.std()), float(shift)


def tile_error(model: Any, target: str, photo: Image.Image) -> float:
    """The largest difference from the whole."""
    photo = ImageOps.fit(photo, TILED)
    tiled = values(model.translate(photo, target, native=True))
    with patch.object(tiles, "TILE_NUMBERS", 4 * tiles.TILE_NUMBERS):
        return float(np.abs(tiled - values(model.translate(photo, target, native=True))).max())


def seconds_from_file_to_file(model: Any, target: str, photo: Image.Image, folder: Path) -> float:
    ImageOps.fit(photo, TWELVE_MEGAPIXELS).save(source := folder / "photo.jpg", quality=92)
    times = []
    for _ in range(3):
        began = time.process_time()
        write_result(folder / "result.png", model.translate(source, target), Metadata(), "")
        times.append(time.process_time() - began)
    return median(times)


def flicker(path: Path) -> float:
    """The mean difference between neighbouring frames, once they are aligned again."""
    frames = np.stack([values(each.picture) for each in video.video_frames(path)])
    return float(np.abs(frames[1:, :, :-PAN] - frames[:-1, :, PAN:]).mean())


def write_pan(photo: Image.Image, path: Path) -> None:
    width, height = FRAME
    still, av = ImageOps.fit(photo, (width + PAN * FRAMES, height)), video.pyav()
    with av.open(path, "w") as file:
        stream = file.add_stream("ffv1", 30, width=width, height=height, pix_fmt="bgr0")
        for left in range(0, PAN * FRAMES, PAN):
            file.mux(stream.encode(av.VideoFrame.from_image(still.crop((left, 0, left + width, height)))))
        file.mux(stream.encode(None))


def pan_scores(run: Path, target: str, photo: Image.Image, folder: Path) -> tuple[float, float]:
    """As `demo` writes it, and with each frame translated alone."""
    write_pan(photo, pan := folder / "pan.mkv")
    translator, output = Translator(load_model(run).networks, Hardware()), Output(folder / "pan.mp4", "")
    style = translator.random_style(translator.groups.parse(target), 0, 1)

    def translated() -> float:
        clips.translate_clip(pan, output, style, Applier(translator, None), crop_face=False)
        return flicker(output.path)

    steadied = translated()
    with patch.object(clips, "Steadier", lambda: unchanged):
        return steadied, translated()


def measure(device: torch.device) -> list[dict[str, Any]]:
    if not {"LARGE_PHOTOS", "PHOTO_SETS"} <= os.environ.keys():
        return []
    root, rows = Path(os.environ["LARGE_PHOTOS"]), []
    pictures = [read_image(root / name) for name in find_images(root)]
    for way, (data, target) in WAYS.items():
        photos.train(run := photos.Run(data, seconds=photos.SHORT))
        model = ganshift.load(run.folder)
        scenes = pictures if data == "monet2photo" else list(map(read_image, photos.files_of(data, "testA")))
        with tempfile.TemporaryDirectory() as name:
            pans = [pan_scores(run.folder, target, each, Path(name)) for each in scenes[:4]]
            row = {
                "way": way,
                "detail": [detail_scores(model, target, each) for each in pictures],
                "tiles": tile_error(model, target, scenes[0]),
                "seconds": seconds_from_file_to_file(model, target, pictures[0], Path(name)),
                "flicker": list(map(fmean, zip(*pans, strict=True))),
            }
        rows.append(announced(way, row))
    return rows


def report(results: list[dict[str, Any]]) -> str:
    def cells(row: dict[str, Any]) -> tuple[str, ...]:
        spreads, correlations, shifts = zip(*row["detail"], strict=True)
        return (
            row["way"],
            f"{min(spreads):.2f} to {max(spreads):.2f}",
            f"{min(correlations):.2f}",
            f"{max(shifts):.1f}",
            f"{row['tiles']:.0f}",
            f"{row['seconds']:.1f}",
            "{:.1f} ({:.1f})".format(*row["flicker"]),
        )

    header = (
        "model",
        "detail",
        "least correlation",
        "largest shift",
        "tiles",
        "seconds",
        "flicker (unsteadied)",
    )
    return table(header, list(map(cells, results)))
