"""The two pictures that every run leaves: its curves, and its samples over time."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ganshift.loggers.sink import Entry
from ganshift.media.images import UnreadableImage, read_image
from ganshift.misc.files import replacing

SCORES = (
    *("gap_closed", "structure_lost", "frechet", "kid", "accuracy", "others_kept", "content_ratio"),
    *("segmenter_miou", "painter_miou"),
)
MOST_FRAMES, WIDEST_FRAME = 40, 1000
FRAME_MILLISECONDS, LAST_FRAME_MILLISECONDS = 400, 2500


def plot_curves(entries: Sequence[Entry], path: Path) -> None:
    """A panel per loss and per main score, with a line for each update or kind of style."""
    from matplotlib.figure import Figure  # it takes a second to import

    panels: dict[str, dict[str, list[tuple[int, float]]]] = {}
    for entry in entries:
        for key, value in entry.values.items():
            line, _, name = key.partition("/")
            if line.split("_")[0] in ("d", "g", "painter", "segmenter") or name in SCORES:
                panels.setdefault(name, {}).setdefault(line, []).append((entry.step, value))
    rows = max(1, math.ceil(len(panels) / 4))
    figure = Figure(figsize=(12, 2.4 * rows))
    figure.subplots_adjust(0.05, 0.18 / rows, 0.98, 1 - 0.14 / rows, wspace=0.25, hspace=0.5)
    for place, name in enumerate(sorted(panels, key=SCORES.__contains__), 1):
        axes = figure.add_subplot(rows, 4, place, title=name, xlabel="step")
        for line, points in panels[name].items():
            axes.plot(*zip(*points, strict=True), label=line, marker="." if len(points) < 30 else "")
        if name in ("frechet", "kid"):  # they start a hundred times higher than they end
            axes.set_yscale("log")
        axes.legend(fontsize="small", loc="best")
    with replacing(path, sync=False) as partial:
        figure.savefig(partial, dpi=90)


def animate_sheets(entries: Sequence[Entry], path: Path) -> None:
    sheets = [entry.sheet for entry in entries if entry.sheet]
    frames = []
    for index in np.linspace(0, len(sheets) - 1, min(len(sheets), MOST_FRAMES)).round().astype(int):
        try:
            frames.append(read_image(sheets[index]))
        except UnreadableImage:
            continue
        frames[-1].thumbnail((WIDEST_FRAME, WIDEST_FRAME))
    if frames:
        durations = [FRAME_MILLISECONDS] * (len(frames) - 1) + [LAST_FRAME_MILLISECONDS]
        with replacing(path, sync=False) as partial:
            frames[0].save(partial, save_all=True, append_images=frames[1:], duration=durations, loop=0)
