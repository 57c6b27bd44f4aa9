"""The run of `photos` with other lengths and widths: FID against CPU time, as a table and a plot."""

from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure

from benchmarks.photos import DATA, SIZE, files_of, folder_of, row, score_table, training_set, whole_run
from benchmarks.setup import Run, demo, train
from ganshift.storage.model_file import load_model

NEEDS = ("PHOTO_SETS",)
PICTURES = f"{SIZE} px, typical style"
STEPS_BY_WIDTH = {16: (1000, 2000, 4000, 16000), 32: (1500, 4000, 12000), 64: (3000,)}
PLOT = Path(__file__).parents[1] / "docs" / "images" / "fid.png"
CUT = 45.5


def measure(device: torch.device) -> list[dict[str, Any]]:
    horses = folder_of("horses", files_of(DATA, "testA"))

    def scored(name: str, run: Run) -> dict[str, Any]:
        width = load_model(run.folder).arch.model.base_width
        outputs = demo(run.folder, horses, "B", run.folder / "demo")
        return row(name, horses, outputs) | {"minutes": run.minutes, "width": width}

    rows = [scored("the default", whole_run())]
    for width, lengths in STEPS_BY_WIDTH.items():
        words = "--dataset", training_set(DATA), "--eval_every", 0, "--set", f"model.base_width={width}"
        for steps in lengths:
            name = f"width {width}, {steps:,} steps"
            rows.append(scored(name, train(f"{DATA}, {name}", *words, "--steps", steps)))
    rows.sort(key=itemgetter("width", "minutes"))
    plot(rows)
    return rows


def plot(rows: list[dict[str, Any]]) -> None:
    figure = Figure((6, 3.2), layout="constrained")
    axes = figure.add_subplot(xlabel="minutes on one core", ylabel="FID", ymargin=0.15)
    axes.axhline(CUT, color="grey", linestyle=":", label="CUT, as published")
    for width, own in groupby(rows, itemgetter("width")):
        axes.plot(*zip(*map(itemgetter("minutes", "fid"), own), strict=True), "o-", label=f"width {width}")
    axes.legend()
    figure.savefig(PLOT)


def report(results: list[dict[str, Any]]) -> str:
    rows = [each | {"name": f"{each['name']}, {each['minutes']:.1f} minutes"} for each in results]
    return score_table("horse → zebra, seed 0", rows)
