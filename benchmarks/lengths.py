"""The run of `photos` with other lengths and widths: FID against CPU time, as a table and a plot."""

from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure

from benchmarks.photos import DATA, SIZE, files_of, folder_of, row, score_table, training_set, whole_run
from benchmarks.setup import demo, train

NEEDS = ("PHOTO_SETS",)
PICTURES = f"{SIZE} px, typical style"
WIDER = "twice the width"
CHANGES = {
    "1,000 steps": ("--steps", 1000),
    "2,000 steps": ("--steps", 2000),
    "16,000 steps": ("--steps", 16000),
    WIDER: ("--set", "model.base_width=32"),
}
PLOT = Path(__file__).parents[1] / "docs" / "images" / "fid.png"
CUT = 45.5


def measure(device: torch.device) -> list[dict[str, Any]]:
    words = "--dataset", training_set(DATA), "--eval_every", 0
    runs = {name: train(f"{DATA}, {name}", *words, *change) for name, change in CHANGES.items()}
    horses, rows = folder_of("horses", files_of(DATA, "testA")), []
    for name, run in (runs | {"the default": whole_run()}).items():
        outputs = demo(run.folder, horses, "B", run.folder / "demo")
        rows.append(row(name, horses, outputs) | {"minutes": run.minutes})
    plot(rows)
    return rows


def plot(rows: list[dict[str, Any]]) -> None:
    figure = Figure((6, 3.2), layout="constrained")
    axes = figure.add_subplot(xlabel="minutes on one core", ylabel="FID", ymargin=0.15)
    axes.axhline(CUT, color="grey", linestyle=":", label="CUT, as published")
    points = {each["name"]: (each["minutes"], each["fid"]) for each in rows}
    wider = points.pop(WIDER)
    axes.plot(*zip(*sorted(points.values()), strict=True), "o-", label="the default width")
    axes.plot(*wider, "s", label=WIDER)
    axes.legend()
    figure.savefig(PLOT)


def report(results: list[dict[str, Any]]) -> str:
    rows = [each | {"name": f"{each['name']}, {each['minutes']:.1f} minutes"} for each in results]
    return score_table("horse → zebra, seed 0", rows)
