"""`python main.py --mode train` with an empty cache on all cores, judged by a classifier of other shoes.

The other shoes come from Debian's package dataset-fashion-mnist.
"""

import os
import tempfile
import time
from itertools import permutations
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from PIL import Image

import ganshift
from benchmarks.setup import WORK, loader_for, run_mode, train
from ganshift.runtime.hardware import Hardware
from ganshift.storage.model_file import load_model
from scripts.make_shoes import DEBIAN_FOLDER, read_shoes

PICTURES = "32 px, random styles"
OTHERS = slice(1000, 3000)  # the package ships the first thousand of each kind
STYLES = 3


def other_shoes() -> Path:
    folder = WORK / "data" / "other-shoes"
    for name, images in read_shoes(DEBIAN_FOLDER, "train").items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number, image in enumerate(images[OTHERS]):
            Image.fromarray(image).save(folder / name / f"{number}.png")
    return folder


def accuracy(run: Path) -> float:
    """Of the held-out shoes, in every direction."""
    others = train("other-shoes", "--dataset", other_shoes(), "--image_size", 32, "--steps", 1)
    classifier, model = load_model(others.folder).classifier, ganshift.load(run)
    assert classifier
    shoes, names, found = loader_for([], Hardware()).dataset.held_out, model.groups["domain"], []
    for source, target in permutations(range(len(names)), 2):
        pixels = shoes.pixels(shoes.having({0: source})).numpy()
        for style in model.styles(names[target], STYLES):
            outputs = torch.tensor(model.translate(pixels, style=style)).expand(-1, -1, -1, 3)
            found += (classifier.read(outputs)[1].argmax(1) == target).tolist()
    return fmean(found)


def measure(device: torch.device) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        run, began = Path(folder, "run"), time.time()
        run_mode("train", "--run_dir", run, "--cache_dir", Path(folder, "cache"), threads=os.cpu_count())
        return {"seconds": time.time() - began, "cores": os.cpu_count(), "accuracy": accuracy(run)}


def report(results: dict[str, Any]) -> str:
    return (
        f"The quick start takes {results['seconds']:.0f} s on {results['cores']} cores. A classifier of "
        f"other shoes takes {results['accuracy']:.1%} of its results for their target.\n"
    )
