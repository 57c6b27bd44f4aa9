"""The default run on other public sets, scored against the target's first test images.

PHOTO_SETS names the folder that holds CycleGAN's `monet2photo`, and U-GAT-IT's `selfie2anime`.
"""

from typing import Any

import torch

from benchmarks.photos import SIZE, against, files_of, folder_of, score_table, whole_run
from benchmarks.setup import announced, demo

NEEDS = ("PHOTO_SETS",)
PICTURES = f"{SIZE} px, typical style"
SOURCES = 120
WAYS = {
    "photo → Monet": ("monet2photo", "B", "A"),
    "Monet → photo": ("monet2photo", "A", "B"),
    "selfie → anime": ("selfie2anime", "A", "B"),
}


def measure(device: torch.device) -> list[dict[str, Any]]:
    rows = []
    for name, (data, source, target) in WAYS.items():
        run, sources = whole_run(data).folder, folder_of("sources", files_of(data, f"test{source}"), SOURCES)
        reals = folder_of("reals", files_of(data, f"test{target}"), SOURCES)
        found = against(reals, sources, demo(run, sources, target, run / f"from-{source}"))
        rows.append(announced(name, {"name": name, "sources": len(list(sources.iterdir())), **found}))
    return rows


def report(results: list[dict[str, Any]]) -> str:
    return score_table("direction", results)
