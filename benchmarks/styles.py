"""How far styles move the colours of paintings and of nights, in default runs.

PHOTO_SETS names the folder that holds `monet2photo`, and `day2night` in the same layout.
"""

from itertools import combinations
from statistics import fmean
from typing import Any

import numpy as np
import torch

import ganshift
from benchmarks.photos import SIZE, files_of, whole_run
from benchmarks.setup import announced, read

NEEDS = ("PHOTO_SETS",)
PICTURES = f"{SIZE} px"
SOURCES, STYLES, CANDIDATES = 6, 8, 50
WAYS = {"paintings": ("monet2photo", "B", "A"), "nights": ("day2night", "A", "B")}


def measure(device: torch.device) -> dict[str, Any]:
    results = {}
    for name, (data, source, target) in WAYS.items():
        model = ganshift.load(whole_run(data).folder, device.type)
        sources = read(list(files_of(data, f"test{source}").values())[:SOURCES], SIZE)
        candidates = read(list(files_of(data, f"test{target}").values())[:CANDIDATES], SIZE)
        colours = candidates.mean((1, 2))
        cool, *_, warm = np.argsort(colours[:, 0] - colours[:, 2])
        made = [
            np.array(model.translate(sources, target, candidates[each])).mean((0, 1, 2))
            for each in (warm, cool)
        ]
        asked = colours[warm] - colours[cool]
        random = [
            np.array(model.translate(sources, style=each), int) for each in model.styles(target, STYLES)
        ]
        found = {
            "followed": (made[0] - made[1]) @ asked / (asked @ asked),
            "diversity": fmean(np.abs(a - b).mean() for a, b in combinations(random, 2)),
        }
        results[name] = announced(name, found)
    return results


def report(results: dict[str, Any]) -> str:
    followed = " and ".join(f"{each['followed']:.0%} on {name}" for name, each in results.items())
    diversity = " and ".join(f"{each['diversity']:.0f}" for each in results.values())
    return (
        f"Between the warmest and the coolest of {CANDIDATES} references, the results' mean colour moves "
        f"this far, where 100% is as far as the references' does: {followed}. "
        f"Random styles differ by {diversity} of 255.\n"
    )
