"""Runs of ten minutes on three public sets, scored in both directions as in `photos`.

PHOTO_SETS names the folder that holds CycleGAN's `horse2zebra` and `monet2photo`, and U-GAT-IT's
`selfie2anime`.
"""

from typing import Any

import torch

from benchmarks.photos import SIZE, files_of, folder_of, gap_scores, training_set
from benchmarks.setup import Run, announced, demo, table, train

NEEDS = ("PHOTO_SETS",)
PICTURES = f"{SIZE} px, typical style"
SECONDS, SOURCES = 600, 120
RUNS = {
    "horse → zebra": ("horse2zebra", None),
    "the same from 100 photos each": ("horse2zebra", 100),
    "Monet → photo": ("monet2photo", None),
    "selfie → anime": ("selfie2anime", None),
}


def short_run(data: str, most: int | None = None) -> Run:
    return train(f"{data}-{most or 'all'}", "--dataset", training_set(data, most), "--limit_sec", SECONDS)


def one_way(data: str, run: Run, source: str, target: str) -> dict[str, float]:
    sources = folder_of("sources", files_of(data, f"test{source}"), SOURCES)
    return gap_scores(data, target, sources, demo(run.folder, sources, target, run.folder / f"from-{source}"))


def measure(device: torch.device) -> dict[str, Any]:
    results = {}
    for name, (data, most) in RUNS.items():
        run = short_run(data, most)
        ways = [one_way(data, run, "A", "B"), one_way(data, run, "B", "A")]
        results[name] = announced(name, {"step": run.step, "ways": ways})
    return results


def report(results: dict[str, Any]) -> str:
    def cell(ways: list[dict[str, float]], key: str, form: str) -> str:
        return f"{ways[0][key]:{form}} ({ways[1][key]:{form}})"

    rows = [
        (name, cell(run["ways"], "gap_closed", ".0%"), cell(run["ways"], "structure_lost", ".2f"))
        for name, run in results.items()
    ]
    return table(("direction (and back)", "gap closed", "structure lost"), rows)
