"""Three kinds of flower in one model of ten minutes: how styles differ, and how references are followed.

FLOWERS names a folder with a subfolder for each kind.
"""

import os
from itertools import combinations, permutations
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch

import ganshift
from benchmarks.photo_sets import SECONDS
from benchmarks.setup import read, span, train
from ganshift.misc.run_paths import RunPaths

NEEDS = ("FLOWERS",)
SIZE, SOURCES, STYLES = 128, 24, 4
PICTURES = f"{SIZE} px"


def middle_colour(pixels: np.ndarray) -> np.ndarray:
    """Of the middle half, where the flower usually is. Training's own measure of style would flatter."""
    middle = slice(SIZE // 4, -SIZE // 4)
    return pixels[..., middle, middle, :].mean((-3, -2))


def followed(outputs: np.ndarray, references: np.ndarray) -> float:
    """How often two outputs pair rightly with their two references by colour. Chance is a half."""
    made, asked = middle_colour(outputs), middle_colour(references)
    pairs = combinations(range(len(references)), 2)
    return fmean(((made[a] - made[b]) @ (asked[a] - asked[b]) > 0).mean() for a, b in pairs)


def measure(device: torch.device) -> list[dict[str, Any]]:
    root = Path(os.environ["FLOWERS"])
    run = train("flowers", "--dataset", root, "--limit_sec", SECONDS)
    model, rows = ganshift.load(run.folder, device.type), []
    held_out = [root / each for each in RunPaths(run.folder).held_out.read_text().splitlines()]
    flowers = {
        kind: read([each for each in held_out if each.parent.name == kind][:SOURCES], SIZE)
        for kind in model.groups["domain"]
    }
    for source, target in permutations(flowers, 2):
        pixels, references = flowers[source], flowers[target][:STYLES]
        random = np.array([model.translate(pixels, style=each) for each in model.styles(target, STYLES)], int)
        referred = np.array([model.translate(pixels, target, each) for each in references])
        rows.append(
            {
                "way": f"{source} → {target}",
                "diversity": fmean(np.abs(a - b).mean() for a, b in combinations(random, 2)),
                "followed": followed(referred, references),
            }
        )
    return rows


def report(results: list[dict[str, Any]]) -> str:
    return (
        f"Among three kinds of flower, random styles differ by only "
        f"{span((row['diversity'] for row in results), '.0f')} of 255. Results follow their reference's "
        f"colour in {span((row['followed'] for row in results), '.0%')} of comparisons; chance is 50%.\n"
    )
